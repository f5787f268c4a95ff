//! Clients of every protocol, plain and over TLS. They pace themselves and never retry.

use std::{
    io::Read,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use crate::{
    apps::{check_h2_body, in_chunks},
    harness::{
        Conn, TlsClient,
        h2::{Duplex, Event, H2Conn},
    },
    ledger::{self, ConnectionId},
    transfer::{BodyCheck, Origin, Transfer},
};

const PAUSE: Duration = Duration::from_millis(20);
/// The maximum number of steps on one connection.
const MAX_STEPS: usize = 80;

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
}

fn visit(endpoints: &Endpoints, tls: Option<&TlsClient>, client: Client, done: &AtomicBool) {
    let (address, opened) = (if tls.is_some() { &endpoints.secure } else { &endpoints.plain }, Instant::now());
    let conn = Conn::open(address);
    let own = conn.stream().local_addr().unwrap().as_socket().unwrap().port();
    let connection = ConnectionId { ports: (address.rsplit_once(':').unwrap().1.parse().unwrap(), own), opened };
    let stream = ledger::exchange(connection, &[], "a handshake", || match tls {
        Some(tls) => Box::new(tls.secure(conn, "localhost").unwrap()) as Stream,
        None => Box::new(conn),
    });
    let mut steps = 0..fastrand::usize(..MAX_STEPS);
    let mut should_continue = || {
        thread::sleep(PAUSE);
        steps.next().is_some() && !done.load(Relaxed)
    };
    stream.into_iter().for_each(|stream| client(stream, connection, &mut should_continue));
}

fn h1(stream: Stream, connection: ConnectionId, should_continue: &mut dyn FnMut() -> bool) {
    let mut conn = Conn::over(stream);
    while should_continue() {
        let transfer = Transfer::random();
        let stays = ledger::exchange(connection, &[transfer.origin], &format!("HTTP/1 {}", transfer.line()), || {
            match transfer.upload.is_empty() || fastrand::bool() {
                true => conn.send_request(&transfer.line(), &[], transfer.upload),
                false => {
                    conn.send_request(&transfer.line(), &["Transfer-Encoding: chunked"], in_chunks(transfer.upload))
                }
            }
            let mut response = conn.read_head();
            assert_eq!(response.status, 200);
            // One client in a hundred disconnects in the middle of a response.
            if fastrand::u8(..100) == 0 {
                return false;
            }
            let mut check = BodyCheck::new(&transfer.target, transfer.download);
            conn.stream_body(&mut response, |piece| check.piece(piece));
            check.end();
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
            let streams =
                transfers.each_ref().map(|transfer| conn.open(&transfer.line(), &[], transfer.upload.is_empty()));
            for (transfer, stream) in transfers.iter().zip(streams).filter(|(transfer, _)| !transfer.upload.is_empty())
            {
                conn.send_data(stream, transfer.upload, true);
            }
            for (transfer, stream) in transfers.iter().zip(streams) {
                let (response, ended) = conn.read_head(stream);
                assert_eq!(response.status, 200);
                let check = BodyCheck::new(&transfer.target, transfer.download);
                assert!(check_h2_body(&mut conn, stream, ended, check), "the stream was reset");
            }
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
        }
    });
}
