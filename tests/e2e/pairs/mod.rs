//! One set of scenarios over every pair of client protocol and upstream protocol.

mod scenarios;
mod side;

use std::sync::LazyLock;

use side::Side;

use crate::harness::{
    App, Authority, Identity, Server, Setup, free_address,
    h2::{Duplex, H2Conn},
};

static CA: LazyLock<Authority> = LazyLock::new(|| Authority::new("pairs"));
static IDENTITY: LazyLock<Identity> = LazyLock::new(|| CA.issue(&["localhost", "127.0.0.1"]));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http1,
    Tls,
    H2c,
    H2,
    /// Only clients speak it.
    H3,
}

impl Protocol {
    const FRONTS: [Self; 5] = [Self::Http1, Self::Tls, Self::H2c, Self::H2, Self::H3];
    const BACKS: [Self; 4] = [Self::Http1, Self::Tls, Self::H2c, Self::H2];

    /// The version in the access log.
    fn version(self) -> &'static str {
        match self {
            Self::Http1 | Self::Tls => "HTTP/1.1",
            Self::H2c | Self::H2 => "HTTP/2.0",
            Self::H3 => "HTTP/3.0",
        }
    }

    fn is_h2(self) -> bool {
        matches!(self, Self::H2c | Self::H2)
    }

    /// The protocol's ALPN name, if it runs over TLS.
    fn alpn(self) -> Option<&'static str> {
        match self {
            Self::Http1 | Self::H2c => None,
            Self::Tls => Some("http/1.1"),
            Self::H2 => Some("h2"),
            Self::H3 => Some("h3"),
        }
    }
}

/// A server between a client of one protocol and an app of another.
struct Pair {
    server: Server,
    app: App,
    front: Protocol,
    back: Protocol,
}

impl Pair {
    /// Starts the server and the app. `more` adds keys to the only route.
    fn start(front: Protocol, back: Protocol, more: &str) -> Self {
        let app = App::listen();
        let (scheme, trust) = match back {
            Protocol::Http1 => ("http", ""),
            Protocol::H2c => ("h2c", ""),
            Protocol::Tls | Protocol::H2 | Protocol::H3 => ("https", "tls.ca = 'ca.pem'"),
        };
        let http3 = front == Protocol::H3;
        let setup = Setup::new().identity("site", &IDENTITY).file("ca.pem", CA.pem());
        let server = setup.var("APP", app.address()).var("TLS", free_address()).start(&format!(
            "[server]\nhttp3 = {http3}\n[upstream.app]\nservers = '{scheme}://$APP'\nkeepalive.idle = '1m'\n{trust}
            [[site]]\nlisten = '$ADDR'\nlisten_tls = '$TLS'\nhttps_redirect = false
            tls = {{ cert = 'site.crt', key = 'site.key' }}
            [[site.route]]\nproxy = 'app'\n{more}"
        ));
        Self { server, app, front, back }
    }

    fn connect(&self) -> Side {
        if self.front == Protocol::H3 {
            return Side::over_h3(CA.client().connect_h3(&self.server.fill("$TLS"), "localhost"));
        }
        let stream: Box<dyn Duplex> = match self.front.alpn() {
            Some(name) => Box::new(CA.client().offering(&[name]).connect(&self.server.fill("$TLS"), "localhost")),
            None => Box::new(self.server.connect()),
        };
        Side::new(stream, self.front.is_h2().then_some(H2Conn::client))
    }

    fn accept(&self) -> Side {
        let stream: Box<dyn Duplex> = match self.back.alpn() {
            Some(name) => {
                let mut config = IDENTITY.server_config(None);
                config.alpn_protocols = vec![name.into()];
                Box::new(self.app.accept().accept_tls(&config).unwrap())
            }
            None => Box::new(self.app.accept()),
        };
        Side::new(stream, self.back.is_h2().then_some(H2Conn::app))
    }
}

/// Runs `scenario` on every pair of protocols. A failing test's output ends with the pair that it failed on.
fn for_each_pair(more: &str, scenario: impl Fn(&Pair)) {
    for front in Protocol::FRONTS {
        for back in Protocol::BACKS {
            println!("from {front:?} to {back:?}");
            scenario(&Pair::start(front, back, more));
        }
    }
}
