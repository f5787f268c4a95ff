//! TCP and UDP streams to backends that echo, and are never killed. So only a killed worker excuses a failure.

use std::{
    io::{Read, Write},
    net::UdpSocket,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, Scope},
    time::Instant,
};

use crate::{
    clients::{PAUSE, handshake},
    harness::{App, Authority, Conn, PATIENCE, Setup, TlsClient, free_address, h2::Duplex},
    ledger::{self, ConnectionId, Transport},
    transfer::{BodyCheck, Transfer},
};

/// The name of the stream whose TLS ends at the server.
pub const TERMINATED: &str = "ended.example.com";
const PASSED_THROUGH: &str = "passed.test";
const MAX_STEPS: usize = 100;

pub const CONFIG: &str = "
    [[stream]]
    listen = '$STREAM'
    proxy = '$ECHO'
    [[stream]]
    listen = '$TLS'
    hosts = 'ended.example.com'
    tls = 'auto'
    proxy = '$ECHO'
    [[stream]]
    listen = '$TLS'
    hosts = 'passed.test'
    proxy = '$ECHO_OVER_TLS'
    [[stream]]
    listen = '$STREAM'
    udp = true
    proxy = '$UDP_ECHO'
    timeouts.tunnel = '10s'
";

/// The backends of the streams, and the addresses to reach them by.
pub struct Streams {
    plain: String,
    secure: String,
    /// The clients that trust the server's certificates, and the backend's.
    server_tls: TlsClient,
    backend_tls: TlsClient,
    _apps: [App; 2],
}

impl Streams {
    /// Starts the backends, and defines the variables of [`CONFIG`].
    pub fn start(setup: Setup, authority: &Authority, server_tls: &TlsClient) -> (Self, Setup) {
        let config = authority.issue(&[PASSED_THROUGH]).server_config(None);
        let apps = [
            App::listen().script(echo),
            App::listen().script(move |conn| conn.accept_tls(&config).into_iter().for_each(echo)),
        ];
        let (udp, plain) = (UdpSocket::bind("127.0.0.1:0").unwrap(), free_address());
        let setup = setup.var("STREAM", &plain).var("UDP_ECHO", udp.local_addr().unwrap());
        let setup = setup.var("ECHO", apps[0].address()).var("ECHO_OVER_TLS", apps[1].address());
        thread::spawn(move || echo_with_port(&udp));
        let (server_tls, backend_tls) = (server_tls.clone(), authority.client());
        (Self { plain, secure: setup.fill("$TLS"), server_tls, backend_tls, _apps: apps }, setup)
    }

    pub fn spawn_clients<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, done: &'scope AtomicBool) {
        for kind in ["plain", TERMINATED, PASSED_THROUGH, "udp"] {
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    let steps = (0..fastrand::usize(1..MAX_STEPS)).take_while(|_| !done.load(Relaxed));
                    let lengths = steps.map(|_| {
                        thread::sleep(PAUSE);
                        fastrand::usize(1..if fastrand::bool() { 200 } else { 60_000 })
                    });
                    let messages = lengths.map(|length| Transfer::through("stream", length).upload);
                    ledger::must_succeed(kind, || {
                        if kind == "udp" { self.flow(messages) } else { self.session(kind, messages) }
                    });
                }
            });
        }
    }

    fn session(&self, name: &str, messages: impl Iterator<Item = &'static [u8]>) {
        let (address, opened) = (if name == "plain" { &self.plain } else { &self.secure }, Instant::now());
        let conn = Conn::open(address);
        let own = conn.stream().local_addr().unwrap().as_socket().unwrap().port();
        let transport = Transport::Tcp((address.rsplit_once(':').unwrap().1.parse().unwrap(), own));
        let connection = ConnectionId { transport, opened };
        ledger::exchange(connection, &[], ledger::TUNNEL, || {
            let mut conn = Conn::over(match name {
                "plain" => Box::new(conn) as Box<dyn Duplex>,
                TERMINATED => Box::new(handshake(&self.server_tls, conn, name)),
                _ => Box::new(self.backend_tls.secure(conn, name).unwrap()),
            });
            for message in messages {
                conn.send(message);
                BodyCheck::new(name, message).piece(&conn.read_bytes(message.len()));
                ledger::count("TCP stream messages", 1);
            }
        });
    }

    /// Checks each echo, and that the backend sees one source port throughout.
    fn flow(&self, messages: impl Iterator<Item = &'static [u8]>) {
        let (socket, opened) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Instant::now());
        socket.connect(&self.plain).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
        let (mut buffer, mut port) = (vec![0; 1 << 16], None);
        for message in messages {
            socket.send(message).unwrap();
            let length = socket.recv(&mut buffer);
            let source = [buffer[0], buffer[1]];
            match length {
                Ok(length) if *port.get_or_insert(source) == source => {
                    let mut check = BodyCheck::new("a flow", message);
                    check.piece(&buffer[2..length]);
                    check.end();
                    ledger::count("UDP datagrams", 1);
                }
                outcome => {
                    assert!(!ledger::workers_killed_since(opened).is_empty(), "a flow was lost: {outcome:?}");
                    return ledger::count("UDP flows lost with a worker", 1);
                }
            }
        }
    }
}

fn echo(mut conn: Conn<impl Read + Write>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = conn.read(&mut buffer)
        && conn.try_send(&buffer[..count]).is_ok()
    {}
}

/// Answers each datagram with its source port and its bytes.
fn echo_with_port(socket: &UdpSocket) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok((length, from)) = socket.recv_from(&mut buffer[2..]) {
        buffer[..2].copy_from_slice(&from.port().to_be_bytes());
        socket.send_to(&buffer[..2 + length], from).unwrap();
    }
}
