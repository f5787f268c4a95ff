//! What is particular to HTTP/2, towards clients and upstreams. What it shares with HTTP/1 is in `pairs`.

mod draining;
mod floods;
mod flow;
mod heads;
mod heavy_use;
mod limits;
mod priorities;
mod upstreams;

use std::{thread, time::Duration};

use crate::harness::{App, Server, Setup, h2::H2Conn};

const HELLO: &str = "[[site.route]]\nrespond = { status = 200, body = 'hello' }\n";
const OK: &str = "[[site.route]]\npath = '/ok'\nrespond = 200\n";

fn connect(server: &Server) -> H2Conn {
    H2Conn::client(server.connect(), &[])
}

/// Starts a server with one route to an app that speaks HTTP/2. `more` adds keys to the upstream.
fn proxying_h2c(app: &App, more: &str) -> Server {
    let idle = if more.contains("keepalive") { "" } else { "keepalive.idle = '1m'" };
    let config = format!("[[site.route]]\nproxy = 'app'\n[upstream.app]\nservers = 'h2c://$APP'\n{idle}\n{more}");
    Setup::new().var("APP", app.address()).start(&config)
}

fn accept(app: &App) -> H2Conn {
    H2Conn::app(app.accept(), &[])
}

/// Starts a server with `/ok` for the normal client, and `/` for the app. `more` adds keys to the app's route.
fn serving(app: &App, more: &str) -> Server {
    Setup::new().var("APP", app.address()).start(&format!("{OK}[[site.route]]\npath = '/'\nproxy = '$APP'\n{more}"))
}

/// Runs `offence` while a normal client keeps requesting `/ok`. The same worker must serve that client throughout, and
/// grow by less than `mebibytes`.
#[track_caller]
fn beside_a_normal_client(server: &Server, mebibytes: usize, offence: impl FnOnce() + Send) {
    let (worker, mut client) = (server.worker(), connect(server));
    assert_eq!(client.get("/ok").status, 200);
    let before = worker.peak_rss();
    thread::scope(|scope| {
        let offender = scope.spawn(offence);
        while !offender.is_finished() {
            thread::sleep(Duration::from_millis(10));
            assert_eq!(client.get("/ok").status, 200);
        }
    });
    assert_eq!(client.get("/ok").status, 200);
    let grown = worker.peak_rss().saturating_sub(before);
    assert!(grown < mebibytes << 20, "the worker has grown by {grown} bytes");
}
