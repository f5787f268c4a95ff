//! A client and a server that keep to the protocol, and whose steps a script puts in any order.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::blocks::List;
use crate::proto::h2::StreamId;

const MAX_EXCHANGES: usize = 12;
/// Body sizes near the limits of frames and windows.
const BODY_SIZES: [usize; 12] = [0, 0, 0, 1, 9, 300, 1000, 16_375, 16_384, 65_536, 70_000, 600_000];
const PIECE_SIZES: [usize; 8] = [1, 8, 10, 100, 1000, 20_000, usize::MAX, usize::MAX];
const WINDOW_SIZES: [u32; 6] = [0, 1, 100, 16_384, 65_535, 100_000];
const NAMES: [&str; 6] = ["accept", "authorization", "cache-control", "user-agent", "x-a", "x-b"];
const PRIORITIES: [&str; 4] = ["u=0", "u=3", "u=5, i", "i"];
/// What an endpoint may add to a head, and the conversation does not compare.
const ADDED: [&[u8]; 4] = [b"content-length", b"date", b"host", b"te"];

/// A request or a response, or as much of one as has come.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    /// The method and target, or the status.
    pub start: String,
    pub fields: List,
    pub body: Vec<u8>,
    pub trailers: List,
    pub is_whole: bool,
}

impl Message {
    pub fn has_body(&self) -> bool {
        !self.body.is_empty() || !self.trailers.is_empty()
    }

    /// Returns the `Content-Length` to declare. Half of all messages have one.
    pub fn declared_length(&self) -> Option<u64> {
        self.fields.len().is_multiple_of(2).then_some(self.body.len() as u64)
    }

    pub fn random(start: String, random: &mut Rng) -> Self {
        let mut body = vec![0; BODY_SIZES[random.usize(..BODY_SIZES.len())]];
        body.iter_mut().step_by(251).for_each(|byte| *byte = random.u8(..));
        let (mut fields, trailers) = (random_list(6, random), random_list(2, random));
        fields.extend(PRIORITIES.get(random.usize(..8)).map(|&value| (b"priority".into(), value.into())));
        if random.u8(..16) == 0 {
            // This field is long enough to need a CONTINUATION frame.
            fields.push((b"x-long".into(), vec![b'~'; 17_000]));
        }
        Self { start, fields, body, trailers, is_whole: true }
    }
}

fn random_list(bound: usize, random: &mut Rng) -> List {
    let field = |random: &mut Rng| {
        let value = ["a", "Bc"][random.usize(..2)].repeat([0, 1, 5, 70, 400][random.usize(..5)]);
        (NAMES[random.usize(..NAMES.len())].into(), value.into())
    };
    (0..random.usize(..bound)).map(|_| field(random)).collect()
}

/// Only the order of fields of one name matters.
pub fn sorted(list: &List) -> List {
    let mut list: List = list.iter().filter(|(name, _)| !ADDED.contains(&&name[..])).cloned().collect();
    list.sort_by(|a, b| a.0.cmp(&b.0));
    list
}

pub type Received = BTreeMap<StreamId, Message>;

/// One side of a conversation. It panics on a connection error, and ignores a step that does not apply to a stream.
pub trait Endpoint {
    fn receive(&mut self, bytes: &[u8]);
    fn take_output(&mut self) -> Vec<u8>;
    /// Sends the head of the next request.
    fn open(&mut self, id: StreamId);
    /// Sends the next part of a message, with a limited number of body bytes.
    fn write(&mut self, id: StreamId, most: usize);
    fn read(&mut self, id: StreamId);
    fn cancel(&mut self, id: StreamId);
    /// Announces a SETTINGS_INITIAL_WINDOW_SIZE, or with `None`, one that lets every stream finish.
    fn set_window(&mut self, size: Option<u32>);
    fn received(&self) -> &Received;
}

/// The requests and their responses, which depend on `seed` alone.
pub fn exchanges(seed: u64) -> [Vec<Message>; 2] {
    let mut random = Rng::with_seed(seed);
    let count = random.usize(1..=MAX_EXCHANGES);
    let requests = (0..count).map(|index| Message::random(format!("POST /{index}?q"), &mut random)).collect();
    [requests, (0..count).map(|_| Message::random("200".into(), &mut random)).collect()]
}

/// Takes a step for each two bytes of `script`, and then lets both sides run. Each exchange that neither has cancelled
/// must arrive whole, and the others as far as they go. Returns how many bytes of bodies have arrived.
pub fn delivers_all(mut sides: [&mut dyn Endpoint; 2], messages: &[Vec<Message>; 2], script: &[u8]) -> usize {
    let ids: Vec<StreamId> = (1..).step_by(2).take(messages[0].len()).collect();
    let (mut unopened, mut cancelled, mut in_flight) = (ids.iter(), Vec::new(), [Vec::new(), Vec::new()]);
    for &[step, argument] in script.as_chunks().0 {
        let (side, argument) = (usize::from(step & 1), usize::from(argument));
        let (id, size) = (ids[(argument >> 3) % ids.len()], PIECE_SIZES[argument & 7]);
        match step >> 1 & 31 {
            0..4 => unopened.next().into_iter().for_each(|&id| sides[0].open(id)),
            4..14 => sides[side].write(id, size),
            14..19 => sides[side].read(id),
            19..30 => _ = transfer(&mut sides, side, &mut in_flight[side], size),
            30 => sides[side].set_window(Some(WINDOW_SIZES[argument % WINDOW_SIZES.len()])),
            _ => {
                sides[side].cancel(id);
                cancelled.push(id);
            }
        }
    }

    unopened.for_each(|&id| sides[0].open(id));
    let (mut rounds, mut quiet_rounds) = (0, 0);
    while quiet_rounds < 4 {
        // A side may have to wait for the acknowledgement of its last SETTINGS before it can send more.
        if rounds < 4 {
            sides.iter_mut().for_each(|side| side.set_window(None));
        }
        (rounds, quiet_rounds) = (rounds + 1, quiet_rounds + 1);
        for (side, in_flight) in in_flight.iter_mut().enumerate() {
            for &id in &ids {
                sides[side].read(id);
                sides[side].write(id, usize::MAX);
            }
            if transfer(&mut sides, side, in_flight, usize::MAX) > 0 {
                quiet_rounds = 0;
            }
        }
    }

    let mut total = 0;
    for (receiver, messages) in sides.iter().rev().zip(messages) {
        for (id, sent) in ids.iter().zip(messages) {
            let got = receiver.received().get(id).filter(|got| !got.start.is_empty());
            assert!(got.is_some_and(|got| got.is_whole) || cancelled.contains(id), "stream {id} does not finish");
            let Some(got) = got else { continue };
            assert_eq!((&got.start, sorted(&got.fields)), (&sent.start, sorted(&sent.fields)));
            assert!(sent.body.starts_with(&got.body), "the body of stream {id} differs");
            if got.is_whole {
                assert_eq!((got.body.len(), sorted(&got.trailers)), (sent.body.len(), sorted(&sent.trailers)));
            }
            total += got.body.len();
        }
    }
    total
}

/// Moves a limited number of bytes from one side to the other, and returns their count.
fn transfer(sides: &mut [&mut dyn Endpoint; 2], from: usize, in_flight: &mut Vec<u8>, most: usize) -> usize {
    in_flight.append(&mut sides[from].take_output());
    let count = in_flight.len().min(most);
    sides[1 - from].receive(in_flight.drain(..count).as_slice());
    count
}
