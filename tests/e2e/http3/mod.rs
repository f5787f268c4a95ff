//! What is particular to HTTP/3. What it shares with HTTP/1 and HTTP/2 is in `pairs`.

mod alt_svc;
mod certificates;
mod features;
mod flow;
mod framing;
mod handshakes;
mod limits;
mod listeners;
mod reload;
mod serving;

use std::sync::LazyLock;

use crate::harness::{App, Authority, Server, Setup, h3::H3Conn};

static CA: LazyLock<Authority> = LazyLock::new(|| Authority::new("HTTP/3 root"));

const SITE: &str = "[[site]]\nlisten_tls = '$ADDR'\ntls = { cert = 'site.crt', key = 'site.key' }\n";
const OK: &str = "[[site.route]]\npath = '/ok'\nrespond = { status = 200, body = 'ok' }\n";

fn setup() -> Setup {
    Setup::new().identity("site", &CA.issue(&["localhost", "127.0.0.1"]))
}

/// Returns the config of a site with `/ok`. `server` adds keys to `[server]`, and `route` has the keys of a second route.
fn config(server: &str, route: &str) -> String {
    let http3 = if server.contains("http3") { "" } else { "http3 = true" };
    format!("[server]\n{http3}\n{server}\n{SITE}{OK}[[site.route]]\n{route}\n")
}

/// Starts a server whose second route serves the directory `www`.
fn serving_files(setup: Setup, server: &str) -> Server {
    setup.file("www/index.html", "index").start(&config(server, "root = 'www'"))
}

/// Starts a server whose second route goes to `app`.
fn proxying(app: &App, server: &str, route: &str) -> Server {
    setup().var("APP", app.address()).start(&config(server, &format!("proxy = '$APP'\n{route}")))
}

#[track_caller]
fn connect(server: &Server) -> H3Conn {
    CA.client().connect_h3(&server.address(), "localhost")
}
