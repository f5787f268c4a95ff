//! Whole connections, in both roles.

use std::time::Duration;

use fastrand::Rng;

use super::properties::{
    conversation::{Endpoint, Message, delivers_all, exchanges},
    endpoint::Ours,
    frames,
    wire::*,
};
use crate::proto::h2::{
    ErrorCode, MAX_STREAMS, Role, StreamId,
    frame::{self, Frame, flag::*, kind::*},
};

const GET: &[u8] = b"\x82\x87\x84\x41\x01a";
const POST: &[u8] = b"\x83\x87\x84\x01\x01a";
const OK: &[u8] = b"\x88";
const CANCEL: &[u8] = b"\0\0\0\x08";

fn frame(kind: u8, flags: u8, stream: StreamId, payload: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    frame::write(&mut wire, kind, flags, stream, payload);
    wire
}

/// Generates mostly valid frames, on streams that are mostly open, and sometimes corrupts one byte.
fn random_wire(role: Role, random: &mut Rng) -> Vec<u8> {
    let mut wire = handshake(role);
    let heads: &[&[u8]] = if role == Role::Server { &[GET, POST] } else { &[OK, OK, b"\x08\x03103"] };
    let extras: [&[u8]; 5] =
        [b"", b"\x0f\x0d\x014", b"\x40\x01x\x01y\xbe", b"\x00\x08priority\x03u=1", b"\x00\x01X\x00"];
    for newest in (1..=7).step_by(2) {
        let block = [heads[random.usize(..heads.len())], extras[random.usize(..extras.len())]].concat();
        let (first, second) = block.split_at(random.usize(..=block.len()));
        wire.extend(frame(HEADERS, random.u8(..4) / 3 * END_STREAM, newest, first));
        wire.extend(frame(CONTINUATION, END_HEADERS, newest, second));
        for _ in 0..random.usize(..5) {
            let (id, number) = (random.u32(..=newest) | 1, [0_u32, 1, 3, 70_000][random.usize(..4)].to_be_bytes());
            wire.extend(match random.u8(..12) {
                0..3 => frame(DATA, random.u8(..2), id, b"data"),
                3 => frame(DATA, PADDED, id, b"\x02ab\0\0"),
                4 => frame(HEADERS, END_HEADERS | END_STREAM, id, b"\x00\x01t\x011"),
                5 => frame(RST_STREAM, 0, id, CANCEL),
                6 => frame(WINDOW_UPDATE, 0, id, &number),
                7 => frame(WINDOW_UPDATE, 0, 0, &[0, 0, 1, 0]),
                8 | 9 => frame(SETTINGS, 0, 0, &[&[0, [1, 4][random.usize(..2)]], &number[..]].concat()),
                10 => frame(PING, random.u8(..2), 0, b"draining"),
                _ => frame(GOAWAY, 0, 0, &[id.to_be_bytes(), [0; 4]].concat()),
            });
        }
    }
    if random.u8(..4) == 0 {
        let at = random.usize(..wire.len());
        wire[at] ^= 1 << random.u8(..8);
    }
    wire
}

fn server(messages: &[Message]) -> Ours<'_> {
    let mut server = Ours::new(Role::Server, messages);
    server.receive(&handshake(Role::Server));
    server
}

#[test]
fn frames_have_the_same_effect_however_they_are_split_and_whatever_the_owners_do() {
    let mut random = Rng::with_seed(1);
    for role in [Role::Server, Role::Client] {
        let (mut whole, mut failed) = (0, 0);
        for _ in 0..1000 {
            let wire = random_wire(role, &mut random);
            let transcript = does_not_depend_on_splits(role, &wire, &mut random);
            whole += transcript.received.values().filter(|message| message.is_whole).count();
            failed += usize::from(transcript.failure.is_some());
            holds_while_owners_act(role, &wire, &mut random);
        }
        assert!(whole > 200 && (50..800).contains(&failed), "{role:?}: {whole} messages, {failed} errors");
    }
}

#[test]
fn in_any_order_of_steps_no_window_is_overdrawn_and_every_stream_finishes() {
    let mut delivered = 0;
    for seed in 0..150 {
        let (messages @ [requests, responses], mut random) = (&exchanges(seed), Rng::with_seed(seed));
        let script: Vec<_> = (0..random.usize(..2000)).map(|_| random.u8(..)).collect();
        let (mut client, mut server) = (Ours::new(Role::Client, requests), Ours::new(Role::Server, responses));
        delivered += delivers_all([&mut client, &mut server], messages, &script);
    }
    assert!(delivered > 10 << 20, "{delivered} bytes");
}

#[test]
fn bytes_that_nobody_reads_are_credited_to_the_connection() {
    let messages = [Message::default()];
    let mut server = server(&messages);
    // Each kind alone adds up to more than the connection's window.
    for id in (1..600).step_by(2) {
        let padded = frame(DATA, PADDED, id, &[255; 256]).repeat(60);
        let data = frame(DATA, 0, id, &[0; 16_000]);
        server.receive(&[frame(HEADERS, END_HEADERS, id, POST), padded, data.clone()].concat());
        server.read(id);
        server.receive(&data);
        server.cancel(id);
        server.receive(&data);
        server.take_output();
    }
}

#[test]
fn a_stream_that_has_been_reset_counts_until_its_owner_releases_it() {
    let messages = [Message::default()];
    let mut server = server(&messages);
    let open_and_reset = |id| [frame(HEADERS, END_HEADERS, id, POST), frame(RST_STREAM, 0, id, CANCEL)].concat();
    (1..).step_by(2).take(2 * MAX_STREAMS + 1).for_each(|id| server.receive(&open_and_reset(id)));
    let last = frames(&server.take_output()).last().map(|(frame, _)| format!("{frame:?}"));
    assert_eq!(last, Some(format!("{:?}", Frame::Reset { stream: 513, code: ErrorCode::REFUSED_STREAM })));

    server.cancel(1);
    server.receive(&open_and_reset(515));
    assert_eq!(server.streams().last(), Some(&515));
}

#[test]
fn time_earns_a_hundred_pings_a_second() {
    for (gap, lasts) in [(11, true), (4, false)] {
        let messages = [Message::default()];
        let mut server = server(&messages);
        for _ in 0..10_000 {
            server.now += Duration::from_millis(gap);
            server.feed(&frame(PING, 0, 0, &[0; 8]));
        }
        assert_eq!(server.failure.map(|error| error.code), (!lasts).then_some(ErrorCode::ENHANCE_YOUR_CALM));
    }
}

/// A server that reads nothing until its own output has left would otherwise wait for us while we wait for it.
#[test]
fn a_client_goes_on_reading_while_the_heads_of_its_requests_wait() {
    let fields = vec![(b"cookie".into(), vec![b'~'; 12_000])];
    let messages = [Message { start: "GET /".into(), fields, ..Message::default() }];
    let mut client = Ours::new(Role::Client, &messages);
    (1..).step_by(2).take(MAX_STREAMS).for_each(|id| client.open(id));
    client.receive(&[handshake(Role::Client), frame(HEADERS, END_HEADERS | END_STREAM, 1, OK)].concat());
    client.read(1);
    assert!(client.received()[&1].is_whole);
}
