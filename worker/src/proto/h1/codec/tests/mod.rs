//! Seeded properties of the whole codec, over streams of sound, doubtful and damaged messages.

mod properties;

use fastrand::Rng;
use properties::*;

use super::lenient::{self, Sender};
use crate::message::Field;

/// The limit on a head. It is low, so that some heads exceed it.
const LIMIT: usize = 160;
const ROUNDS: usize = 10_000;

const REQUEST_LINES: &[&str] = &[
    "GET / HTTP/1.1",
    "POST /a/../b%2Fc//d?x=/../y HTTP/1.1",
    "PUT /é HTTP/1.1",
    "PURGE http://other:81?q HTTP/1.1",
    "OPTIONS * HTTP/1.1",
    "POST /./ HTTP/1.0",
    "GET  /a#b  HTTP/1.2 ",
];
const STATUS_LINES: &[&str] =
    &["HTTP/1.1 200 OK", "HTTP/1.1 200", "HTTP/1.0 404 ", "HTTP/1.1 103 E", "HTTP/1.1 304 N", "HTTP/1.2  200OK"];
const FIELDS: &[&str] = &[
    "A: 1",
    "a:2",
    "Empty:",
    "Padded: \t b c \t",
    "Text: é",
    "Connection: close, A",
    "Connection: Host, Content-Length, Transfer-Encoding",
    "Upgrade: websocket",
    "Connection: upgrade",
    "Odd[]: 1",
    "Cookie: a=\x01",
    "Content-Length: 3",
];
/// Pairs of framing fields and a body.
const BODIES: &[(&str, &str)] = &[
    ("No: body", ""),
    ("Content-Length: 0", ""),
    ("content-length: 03, 3", "abc"),
    ("Content-Length: 27", "GET / HTTP/1.1\r\nHost: b\r\n\r\n"),
    ("Transfer-Encoding: chunked", "0\r\n\r\n"),
    ("Transfer-Encoding: chunked", "1B\r\nGET / HTTP/1.1\r\nHost: b\r\n\r\n\r\n0\r\n\r\n"),
    ("transfer-encoding:CHUNKED ", "1;a=b\r\nx\r\n05\r\n0\r\n\r\n\r\n0\r\nSum: 1\r\nContent-Length: 9\r\n\r\n"),
];

/// Generates a few messages, and then changes, adds or drops some bytes.
fn stream(random: &mut Rng, first_lines: &[&str]) -> Vec<u8> {
    let mut wire = Vec::new();
    for _ in 0..random.usize(1..4) {
        let &(framing, body) = random.choice(BODIES).unwrap();
        let mut lines = vec![*random.choice(first_lines).unwrap(), "Host: a", framing];
        lines.extend((0..random.usize(..4)).map(|_| *random.choice(FIELDS).unwrap()));
        random.shuffle(&mut lines[1..]);
        let line_end = if random.u8(..8) == 0 { "\n" } else { "\r\n" };
        wire.extend([&lines.join(line_end), line_end, line_end, body].concat().bytes());
    }
    for _ in 0..random.usize(..3) {
        let (at, byte) = (random.usize(..wire.len()), *random.choice(b"\r\n\r\n \t\0:;,%./01f\xff").unwrap());
        match random.u8(..3) {
            0 => wire[at] = byte,
            1 => wire.insert(at, byte),
            _ => drop(wire.remove(at)),
        }
    }
    wire
}

/// Checks a property on many streams, and asserts that they held many messages.
fn check(seed: u64, first_lines: &[&str], property: impl Fn(&[u8], &mut Rng) -> usize) {
    let mut random = Rng::with_seed(seed);
    let counts: Vec<_> = (0..ROUNDS).map(|_| property(&stream(&mut random, first_lines), &mut random)).collect();
    let (taken, pipelined) = (counts.iter().sum::<usize>(), counts.iter().filter(|&&count| count > 1).count());
    assert!(taken > ROUNDS / 2 && pipelined > ROUNDS / 10, "{taken} messages, and {pipelined} streams with several");
}

#[test]
fn a_stream_gives_the_same_requests_however_it_is_split() {
    check(4, REQUEST_LINES, |wire, random| requests_do_not_depend_on_splits(wire, LIMIT, random));
}

#[test]
fn a_stream_gives_the_same_responses_however_it_is_split() {
    check(5, STATUS_LINES, |wire, random| responses_do_not_depend_on_splits(wire, LIMIT, random));
}

#[test]
fn what_is_forwarded_parses_back_to_exactly_the_requests_that_were_understood() {
    check(6, REQUEST_LINES, |wire, _| forwarded_requests_parse_back(wire, LIMIT));
}

#[test]
fn what_is_passed_back_parses_to_exactly_the_responses_that_were_understood() {
    check(7, STATUS_LINES, |wire, _| forwarded_responses_parse_back(wire, LIMIT));
}

#[test]
fn the_fast_parser_reads_what_the_general_one_does() {
    let mut random = Rng::with_seed(9);
    for first_lines in [REQUEST_LINES, STATUS_LINES] {
        let compared: usize = (0..ROUNDS).map(|_| parsers_agree(&stream(&mut random, first_lines))).sum();
        assert!(compared > ROUNDS / 2, "{compared}");
    }
}

#[test]
fn the_lenient_reading_of_a_sound_head_is_that_of_httparse() {
    let (mut random, mut compared) = (Rng::with_seed(8), 0);
    for _ in 0..ROUNDS {
        let wire = stream(&mut random, &["First: line"]);
        let mut lines = [httparse::EMPTY_HEADER; 16];
        let Ok(httparse::Status::Complete((length, lines))) = httparse::parse_headers(&wire, &mut lines) else {
            continue;
        };
        for sender in [Sender::Client, Sender::App] {
            let mut rest = &wire[..];
            assert_eq!(
                lenient::fields(&mut rest, sender),
                Ok(Some(lines.iter().map(|line| Field::new(line.name.as_bytes(), line.value)).collect())),
                "{}",
                wire.escape_ascii()
            );
            assert_eq!(rest, &wire[length..]);
        }
        compared += 1;
    }
    assert!(compared > ROUNDS / 3, "{compared}");
}

#[test]
fn the_streams_hold_sized_bodies_chunks_and_trailers() {
    let mut random = Rng::with_seed(4);
    let requests = (0..1000).flat_map(|_| Reader::at_once(&stream(&mut random, REQUEST_LINES), LIMIT).requests());
    let (mut sized, mut chunked, mut with_trailers) = (0, 0, 0);
    for (request, body) in requests.filter(|(_, body)| !body.bytes.is_empty()) {
        *(if request.length.is_some() { &mut sized } else { &mut chunked }) += 1;
        with_trailers += body.trailers.named("Sum").count();
    }
    assert!(sized.min(chunked).min(with_trailers) > 30, "{sized} {chunked} {with_trailers}");
}
