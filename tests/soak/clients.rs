//! Clients of every protocol, plain and over TLS. They pace themselves and never retry.

use std::{
    io::Read,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use crate::{
    apps::{check_h2_body, in_chunks},
    errand::{Check, Errand, Origin},
    harness::{
        Conn, TlsClient,
        h2::{Duplex, Event, H2Conn},
    },
    ledger::{self, Line},
};

const PAUSE: Duration = Duration::from_millis(20);
/// The most steps on one connection.
const MAX_STEPS: usize = 80;

type Stream = Box<dyn Duplex>;
/// Uses a connection for as long as it can, and the last argument says so.
type Talk = fn(Stream, Line, &mut dyn FnMut() -> bool);

/// Where the server listens.
pub struct Doors {
    pub plain: String,
    pub secure: String,
    pub tls: TlsClient,
}

pub fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, doors: &'scope Doors, done: &'scope AtomicBool) {
    let talks: [(Talk, _); 4] = [(h1, "http/1.1"), (h1, "http/1.1"), (h2, "h2"), (tunnel, "http/1.1")];
    for (talk, protocol) in talks {
        for tls in [None, Some(doors.tls.clone().offering(&[protocol]))] {
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    ledger::must_succeed("a client", || visit(doors, tls.as_ref(), talk, done));
                    thread::sleep(PAUSE);
                }
            });
        }
    }
}

fn visit(doors: &Doors, tls: Option<&TlsClient>, talk: Talk, done: &AtomicBool) {
    let (address, opened) = (if tls.is_some() { &doors.secure } else { &doors.plain }, Instant::now());
    let conn = Conn::open(address);
    let own = conn.stream().local_addr().unwrap().as_socket().unwrap().port();
    let line = Line { ports: (address.rsplit_once(':').unwrap().1.parse().unwrap(), own), opened };
    let stream = ledger::exchange(line, &[], "a handshake", || match tls {
        Some(tls) => Box::new(tls.secure(conn, "localhost").unwrap()) as Stream,
        None => Box::new(conn),
    });
    let mut steps = 0..fastrand::usize(..MAX_STEPS);
    let mut goes_on = || {
        thread::sleep(PAUSE);
        steps.next().is_some() && !done.load(Relaxed)
    };
    stream.into_iter().for_each(|stream| talk(stream, line, &mut goes_on));
}

fn h1(stream: Stream, line: Line, goes_on: &mut dyn FnMut() -> bool) {
    let mut conn = Conn::over(stream);
    while goes_on() {
        let errand = Errand::random();
        let stays = ledger::exchange(line, &[errand.origin], &format!("HTTP/1 {}", errand.line()), || {
            match errand.upload.is_empty() || fastrand::bool() {
                true => conn.send_request(&errand.line(), &[], errand.upload),
                false => conn.send_request(&errand.line(), &["Transfer-Encoding: chunked"], in_chunks(errand.upload)),
            }
            let mut response = conn.read_head();
            assert_eq!(response.status, 200);
            // Some leave in the middle of a response.
            if fastrand::u8(..100) == 0 {
                return false;
            }
            let mut check = Check::new(&errand.target, errand.download);
            conn.stream_body(&mut response, |piece| check.piece(piece));
            check.end();
            response.header("connection") != Some("close")
        });
        if stays != Some(true) {
            return;
        }
    }
}

fn h2(stream: Stream, line: Line, goes_on: &mut dyn FnMut() -> bool) {
    let Some(mut conn) = ledger::exchange(line, &[], "a preface", || H2Conn::client(stream, &[])) else { return };
    while goes_on() && !conn.unread().iter().any(|(_, event)| matches!(event, Event::GoAway(..))) {
        let errands = [Errand::random(), Errand::random()];
        let what = format!("HTTP/2 {} and {}", errands[0].line(), errands[1].line());
        let outcome = ledger::exchange(line, &[errands[0].origin, errands[1].origin], &what, || {
            let streams = errands.each_ref().map(|errand| conn.open(&errand.line(), &[], errand.upload.is_empty()));
            for (errand, stream) in errands.iter().zip(streams).filter(|(errand, _)| !errand.upload.is_empty()) {
                conn.send_data(stream, errand.upload, true);
            }
            for (errand, stream) in errands.iter().zip(streams) {
                let (response, ended) = conn.read_head(stream);
                assert_eq!(response.status, 200);
                let check = Check::new(&errand.target, errand.download);
                assert!(check_h2_body(&mut conn, stream, ended, check), "the stream was reset");
            }
        });
        if outcome.is_none() {
            return;
        }
    }
}

/// A tunnel is one request, in flight for as long as it lasts.
fn tunnel(stream: Stream, line: Line, goes_on: &mut dyn FnMut() -> bool) {
    let (mut conn, mut buffer) = (Conn::over(stream), vec![0; 32 << 10]);
    ledger::exchange(line, &[Origin::H1App], ledger::TUNNEL, || {
        assert_eq!(conn.ask("GET /tunnel", &["Connection: upgrade", "Upgrade: echo"], "").status, 101);
        while goes_on() {
            let message = Errand::through("tunnel", fastrand::usize(1..buffer.len())).upload;
            conn.send(message);
            let echo = &mut buffer[..message.len()];
            conn.read_exact(echo).expect("the tunnel has ended");
            Check::new("a tunnel", message).piece(echo);
        }
    });
}
