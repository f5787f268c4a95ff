//! The harness of the end-to-end tests: the real binary in a temporary directory, raw HTTP/1 and HTTP/2 connections
//! that act as client or app, and a scriptable backend.
//!
//! ```ignore
//! let app = App::listen();
//! let server = Setup::new().var("APP", app.address()).start("[[site.route]]\nproxy = '$APP'");
//! let mut client = server.connect();
//! client.send_request("GET /a", &["Accept: */*"], "");
//! let mut upstream = app.accept();
//! assert_eq!(upstream.read_request().target, "/a");
//! upstream.send(reply(200, &[], "hello"));
//! assert_eq!(client.read_response().text(), "hello");
//! ```

mod app;
mod certs;
mod conn;
mod crowd;
mod fastcgi;
pub mod h2;
pub mod h3;
mod load;
mod message;
mod port;
mod process;
pub mod quic;
mod recipe;
mod server;
mod timeout;
mod tls;
mod uwsgi;
mod wordpress;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use app::App;
pub use conn::Conn;
pub use crowd::Crowd;
pub use fastcgi::Cgi;
pub use load::Load;
pub use message::{Message, basic, chunk, reply, request};
pub use nix::sys::signal::Signal;
pub use port::{free_address, free_port};
pub use process::{Group, Process, raise_descriptor_limit, wait_gone};
pub use recipe::Recipe;
pub use server::{BINARY, Outcome, Server, Setup};
pub use timeout::assert_header_timeout;
pub use tls::{Authority, Identity, TlsClient, TlsConn};
pub use wordpress::WordPress;

/// The timeout of every wait in a test. Only a failing test waits this long, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A line of a password file: the user `ann` with the password `secret`.
pub const ANN: &str = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";

/// Polls until `probe` yields a value, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Returns pseudo-random, incompressible bytes, which are the same for the same length.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
