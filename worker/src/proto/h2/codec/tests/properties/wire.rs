//! A connection whose peer sends anything at all.

use std::sync::LazyLock;

use fastrand::Rng;

use super::{
    conversation::{Endpoint, Message, Received},
    endpoint::Ours,
};
use crate::proto::h2::{
    ConnectionError, MAX_STREAMS, PREFACE, Role,
    frame::{self, kind},
};

/// The requests that a client sends. A server sends them as responses, and ignores their `start`.
static MESSAGES: LazyLock<[Message; 4]> = LazyLock::new(|| {
    [("GET /", 5), ("HEAD /", 0), ("POST /", 70_000), ("GET /", 0)].map(|(start, length)| Message {
        start: start.into(),
        body: vec![b'x'; length],
        ..Message::default()
    })
});

/// All that can be seen of a connection from outside.
#[derive(Debug, PartialEq, Eq)]
pub struct Transcript {
    pub received: Received,
    pub sent: Vec<u8>,
    pub failure: Option<ConnectionError>,
}

/// Returns the first bytes that the peer of `role` sends.
pub fn handshake(role: Role) -> Vec<u8> {
    let mut wire = if role == Role::Server { PREFACE.to_vec() } else { Vec::new() };
    frame::write(&mut wire, kind::SETTINGS, 0, 0, &[]);
    wire
}

/// The same bytes have the same effect however they are split.
pub fn does_not_depend_on_splits(role: Role, wire: &[u8], random: &mut Rng) -> Transcript {
    let [whole, split] = [vec![wire], pieces(wire, random)].map(|pieces| {
        let mut ours = start(role);
        pieces.into_iter().for_each(|piece| ours.feed(piece));
        finish(ours, Vec::new())
    });
    assert!(whole == split, "{}", wire.escape_ascii());
    whole
}

/// The owners of streams read, write and give up between the pieces, and a server may begin to drain. The endpoint
/// checks all that it sends.
pub fn holds_while_owners_act(role: Role, wire: &[u8], random: &mut Rng) -> Transcript {
    let (mut ours, mut sent) = (start(role), Vec::new());
    for piece in pieces(wire, random) {
        ours.feed(piece);
        ours.accept();
        assert!(ours.connection.stream_count() <= 2 * MAX_STREAMS);
        let streams = ours.streams();
        for _ in 0..random.usize(..=2 * streams.len().min(8)) {
            let id = streams[random.usize(..streams.len())];
            match random.u8(..16) {
                0 => ours.cancel(id),
                1..8 => ours.read(id),
                _ => ours.write(id, 1 << random.u8(..18)),
            }
        }
        match random.u8(..32) {
            0 => ours.connection.set_short_of_memory(random.bool()),
            1 if role == Role::Server => ours.connection.announce_shutdown(&mut sent),
            _ => sent.append(&mut ours.take_output()),
        }
    }
    finish(ours, sent)
}

fn start(role: Role) -> Ours<'static> {
    let mut ours = Ours::new(role, &*MESSAGES);
    if role == Role::Client {
        [1, 3, 5, 7].into_iter().for_each(|id| ours.open(id));
    }
    ours
}

/// Lets every owner do what it can, and then release its stream.
fn finish(mut ours: Ours<'_>, mut sent: Vec<u8>) -> Transcript {
    ours.accept();
    for id in ours.streams() {
        for _ in 0..3 {
            ours.read(id);
            ours.write(id, 1000);
        }
        ours.cancel(id);
    }
    assert_eq!(ours.connection.stream_count(), 0);
    sent.append(&mut ours.take_output());
    Transcript { received: ours.received().clone(), sent, failure: ours.failure }
}

fn pieces<'a>(mut wire: &'a [u8], random: &mut Rng) -> Vec<&'a [u8]> {
    let longest = [1, 4, 30, 300][random.usize(..4)].max(wire.len() / 100);
    std::iter::from_fn(|| wire.split_off(..random.usize(1..=longest).min(wire.len())).filter(|it| !it.is_empty()))
        .collect()
}
