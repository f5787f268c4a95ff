//! TCP and UDP streams.

mod limits;
mod observing;
mod passthrough;
mod reload;
mod tcp;
mod tls;
mod udp;
mod upstreams;

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpListener,
    sync::LazyLock,
};

use crate::harness::{App, Authority, Conn, Server, Setup, noise, wait_until};

static CA: LazyLock<Authority> = LazyLock::new(|| Authority::new("test root"));

/// A stream from `$ADDR` to `$APP`. The caller may append its keys.
const STREAM: &str = "[[stream]]\nlisten = '$ADDR'\nproxy = '$APP'\n";

#[track_caller]
fn relaying(app: &App, more: &str) -> Server {
    Setup::new().var("APP", app.address()).start(&format!("{STREAM}{more}"))
}

/// Opens a stream, and returns the client's end and the app's once a byte has passed each way.
#[track_caller]
fn open(server: &Server, app: &App) -> (Conn, Conn) {
    let (mut client, mut backend) = (server.connect(), app.accept());
    ping(&mut client, &mut backend);
    (client, backend)
}

#[track_caller]
fn ping<A: Read + Write, B: Read + Write>(client: &mut Conn<A>, backend: &mut Conn<B>) {
    client.send("ping");
    backend.expect("ping");
    backend.send("pong!");
    client.expect("pong!");
}

/// Reads to the end. Returns the bytes, and whether the end was a reset.
#[track_caller]
fn read_all(conn: &mut Conn) -> (Vec<u8>, bool) {
    let mut bytes = Vec::new();
    let error = conn.read_to_end(&mut bytes).err();
    assert!(error.as_ref().is_none_or(|error| error.kind() == ErrorKind::ConnectionReset), "{error:?}");
    (bytes, error.is_some())
}

/// Sends from the backend to a client that does not read, until the worker can pass on no more.
fn stall(server: &Server, backend: &Conn) {
    let (socket, mut last) = (backend.stream(), Vec::new());
    wait_until("the stream to stall", || {
        let sent = (0..1024).map_while(|_| socket.send_with_flags(&[0; 1 << 16], libc::MSG_DONTWAIT).ok()).count();
        let row = status_row(server, "STREAM", &server.address());
        std::mem::replace(&mut last, row) == last && sent == 0
    });
}

/// Opens many streams that start with `first` and carry bulk data, and checks what they hold once they are idle.
fn assert_idle_cost(keys: &str, first: &[u8]) {
    const COUNT: usize = 2000;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Setup::new().var("APP", listener.local_addr().unwrap()).start(&format!("{STREAM}{keys}"));
    let bulk = noise(40_000);
    let used = |_| {
        let mut client = server.connect();
        client.send(first);
        let mut backend = Conn::over(listener.accept().unwrap().0);
        backend.expect(first);
        for _ in 0..2 {
            backend.send(&bulk);
            client.read_bytes(bulk.len());
        }
        (client, backend)
    };
    let _warm: Vec<_> = (0..50).map(used).collect();
    server.sync_workers();
    let worker = server.worker();
    let pipes = || worker.descriptors().iter().filter(|it| it.to_string_lossy().starts_with("pipe:")).count();
    let (before, spare_pipes) = (worker.heap(), pipes());
    let _idle: Vec<_> = (0..COUNT).map(used).collect();
    let each = worker.heap().saturating_sub(before) / COUNT;
    println!("an idle stream with {keys:?} takes {each} bytes");
    assert!(each <= 512, "{each} bytes");
    assert!(spare_pipes > 0 && pipes() == spare_pipes);
}

/// Returns the columns after the name in the row of `turnpike status` that starts with `name`, below `heading`.
#[track_caller]
fn status_row(server: &Server, heading: &str, name: &str) -> Vec<String> {
    let status = server.cli(&["status"]).stdout;
    let mut rows = status.lines().skip_while(|line| !line.contains(heading));
    let row = rows.find_map(|line| line.strip_prefix(name)).unwrap_or_else(|| panic!("no {name} in {status}"));
    row.split_whitespace().map(String::from).collect()
}
