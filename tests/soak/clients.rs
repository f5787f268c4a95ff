//! Clients of every protocol, plain and over TLS. They pace themselves and never retry.

use std::{
    io::Read,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use rustls::{HandshakeKind, client::Resumption};

use crate::{
    app_process::{check_h2_body, in_chunks},
    harness::{
        Conn, PATIENCE, TlsClient, TlsConn,
        h2::{Duplex, Event, H2Conn},
        h3::{self, H3Conn},
    },
    ledger::{self, ConnectionId, Transport},
    transfer::{BodyCheck, Origin, Transfer},
};

pub const PAUSE: Duration = Duration::from_millis(40);
/// The maximum number of steps on one connection.
const MAX_STEPS: usize = 60;

type Stream = Box<dyn Duplex>;
/// A client of one protocol. It uses a connection until that fails or the last argument returns false.
type Client = fn(Stream, ConnectionId, &mut dyn FnMut() -> bool);

/// The server's addresses, and the TLS config to reach it.
pub struct Endpoints {
    pub plain: String,
    pub secure: String,
    pub tls: TlsClient,
}

pub fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, endpoints: &'scope Endpoints, done: &'scope AtomicBool) {
    let clients: [(Client, _); 4] = [(h1, "http/1.1"), (h1, "http/1.1"), (h2, "h2"), (tunnel, "http/1.1")];
    for (client, protocol) in clients {
        for tls in [None, Some(endpoints.tls.clone().offering(&[protocol]))] {
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    ledger::must_succeed("a client", || visit(endpoints, tls.as_ref(), client, done));
                    thread::sleep(PAUSE);
                }
            });
        }
    }
    for _ in 0..2 {
        scope.spawn(move || {
            while !done.load(Relaxed) {
                ledger::must_succeed("a client", || h3(endpoints, done));
                thread::sleep(PAUSE);
            }
        });
    }
}

fn visit(endpoints: &Endpoints, tls: Option<&TlsClient>, client: Client, done: &AtomicBool) {
    let (address, opened) = (if tls.is_some() { &endpoints.secure } else { &endpoints.plain }, Instant::now());
    let conn = Conn::open(address);
    let own = conn.stream().local_addr().unwrap().as_socket().unwrap().port();
    let connection =
        ConnectionId { transport: Transport::Tcp((address.rsplit_once(':').unwrap().1.parse().unwrap(), own)), opened };
    let stream = ledger::exchange(connection, &[], "a handshake", || match tls {
        Some(tls) => Box::new(handshake(tls, conn, "localhost")) as Stream,
        None => Box::new(conn),
    });
    let mut steps = 0..fastrand::usize(..MAX_STEPS);
    let mut should_continue = || {
        thread::sleep(PAUSE);
        steps.next().is_some() && !done.load(Relaxed)
    };
    stream.into_iter().for_each(|stream| client(stream, connection, &mut should_continue));
}

/// Makes a TLS handshake. Half of them try to resume a session, and the rest verify the certificate and its dates.
pub fn handshake(tls: &TlsClient, conn: Conn, name: &str) -> TlsConn {
    let mut tls = tls.clone();
    if fastrand::bool() {
        tls.0.resumption = Resumption::disabled();
    }
    let conn = tls.secure(conn, name).unwrap();
    match conn.stream().conn.handshake_kind() {
        Some(HandshakeKind::Resumed) => ledger::count("resumed handshakes", 1),
        _ => ledger::saw_certificate(name, &conn.stream().conn.peer_certificates().unwrap()[0]),
    }
    conn
}

fn h1(stream: Stream, connection: ConnectionId, should_continue: &mut dyn FnMut() -> bool) {
    let mut conn = Conn::over(stream);
    while should_continue() {
        let transfer = Transfer::random();
        let stays = ledger::exchange(connection, &[transfer.origin], &format!("HTTP/1 {}", transfer.line()), || {
            let (line, user) = (transfer.line(), transfer.credential());
            match transfer.upload.is_empty() || fastrand::bool() {
                true => conn.send_request(&line, &[&user], transfer.upload),
                false => conn.send_request(&line, &[&user, "Transfer-Encoding: chunked"], in_chunks(transfer.upload)),
            }
            let mut response = conn.read_head();
            let mut check = transfer.check_head(&response);
            // One client in a hundred disconnects in the middle of a response.
            if fastrand::u8(..100) == 0 {
                return false;
            }
            conn.stream_body(&mut response, |piece| check.piece(piece));
            check.end();
            ledger::count("HTTP/1.1 responses", 1);
            response.header("connection") != Some("close")
        });
        if stays != Some(true) {
            return;
        }
    }
}

fn h2(stream: Stream, connection: ConnectionId, should_continue: &mut dyn FnMut() -> bool) {
    let Some(mut conn) = ledger::exchange(connection, &[], "a preface", || H2Conn::client(stream, &[])) else { return };
    while should_continue() && !conn.unread().iter().any(|(_, event)| matches!(event, Event::GoAway(..))) {
        let transfers = [Transfer::random(), Transfer::random()];
        let what = format!("HTTP/2 {} and {}", transfers[0].line(), transfers[1].line());
        let outcome = ledger::exchange(connection, &[transfers[0].origin, transfers[1].origin], &what, || {
            let streams = transfers
                .each_ref()
                .map(|transfer| conn.open(&transfer.line(), &[&transfer.credential()], transfer.upload.is_empty()));
            for (transfer, stream) in transfers.iter().zip(streams).filter(|(transfer, _)| !transfer.upload.is_empty())
            {
                conn.send_data(stream, transfer.upload, true);
            }
            for (transfer, stream) in transfers.iter().zip(streams) {
                let (response, ended) = conn.read_head(stream);
                assert!(
                    check_h2_body(&mut conn, stream, ended, transfer.check_head(&response)),
                    "the stream was reset"
                );
                ledger::count("HTTP/2 responses", 1);
            }
        });
        if outcome.is_none() {
            return;
        }
    }
}

/// Uses one QUIC connection, and now and then moves it to a new port.
fn h3(endpoints: &Endpoints, done: &AtomicBool) {
    let connection = ConnectionId { transport: Transport::Quic, opened: Instant::now() };
    // A client that only waits learns of a killed worker by its next PING. A handshake with one can only time out.
    let config = endpoints.tls.quic(|transport| {
        transport.keep_alive_interval(Some(Duration::from_secs(1)));
        transport.max_idle_timeout(Some((PATIENCE * 5 / 6).try_into().unwrap()));
    });
    let connect = || H3Conn::connect(&config, &endpoints.secure, "localhost").unwrap();
    let Some(mut conn) = ledger::exchange(connection, &[], "a QUIC handshake", connect) else { return };
    for step in 0..fastrand::usize(..MAX_STEPS) {
        thread::sleep(PAUSE);
        if done.load(Relaxed) || conn.goaway(false).is_some() {
            return;
        }
        if step % 20 == 19 {
            conn.quic().rebind("127.0.0.1");
        }
        let transfer = Transfer::random();
        let outcome = ledger::exchange(connection, &[transfer.origin], &format!("HTTP/3 {}", transfer.line()), || {
            let stream = conn.open(&transfer.line(), &[&transfer.credential()], transfer.upload.is_empty());
            if !transfer.upload.is_empty() {
                conn.send_data(stream, transfer.upload, true);
            }
            let mut check = transfer.check_head(&conn.read_head(stream));
            loop {
                match conn.event(stream) {
                    h3::Event::Data(piece) => check.piece(&piece),
                    h3::Event::End => break check.end(),
                    other => panic!("read {other:?} in a body"),
                }
            }
            ledger::count("HTTP/3 responses", 1);
        });
        if outcome.is_none() {
            return;
        }
    }
}

/// Uses a tunnel, which counts as one request in flight for as long as it lasts.
fn tunnel(stream: Stream, connection: ConnectionId, should_continue: &mut dyn FnMut() -> bool) {
    let (mut conn, mut buffer) = (Conn::over(stream), vec![0; 32 << 10]);
    ledger::exchange(connection, &[Origin::H1App], ledger::TUNNEL, || {
        assert_eq!(conn.ask("GET /tunnel", &["Connection: upgrade", "Upgrade: echo"], "").status, 101);
        while should_continue() {
            let message = Transfer::through("tunnel", fastrand::usize(1..buffer.len())).upload;
            conn.send(message);
            let echo = &mut buffer[..message.len()];
            conn.read_exact(echo).expect("the tunnel has ended");
            BodyCheck::new("a tunnel", message).piece(echo);
            ledger::count("tunnel messages", 1);
        }
    });
}
