//! What is particular to HTTP/2, towards clients and upstreams. What it shares with HTTP/1 is in `pairs`.

mod draining;
mod flow;
mod heads;
mod limits;
mod upstreams;

use crate::harness::{App, Server, Setup, h2::H2Conn};

const HELLO: &str = "[[site.route]]\nrespond = { status = 200, body = 'hello' }\n";

fn connect(server: &Server) -> H2Conn {
    H2Conn::client(server.connect(), &[])
}

/// One route to an app that speaks HTTP/2. `more` goes on with the upstream's keys.
fn proxying_h2c(app: &App, more: &str) -> Server {
    let idle = if more.contains("keepalive") { "" } else { "keepalive.idle = '1m'" };
    let config = format!("[[site.route]]\nproxy = 'app'\n[upstream.app]\nservers = 'h2c://$APP'\n{idle}\n{more}");
    Setup::new().var("APP", app.address()).start(&config)
}

fn accept(app: &App) -> H2Conn {
    H2Conn::app(app.accept(), &[])
}
