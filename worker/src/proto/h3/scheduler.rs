//! Decides which response may next add to a connection's send buffer, by the priorities of RFC 9218.
//!
//! QUIC keeps each byte until it is acknowledged. The buffer is held to what congestion control can use, so that memory
//! stays bounded and an urgent response waits behind little.

use quinn_proto::StreamId;

use crate::{
    proto::{mux::Priority, quic::CHUNK},
    runtime::memory::{self, Pressure},
};

/// The smallest chunk, unless the body's piece is smaller.
const MIN_CHUNK: usize = 4 << 10;
/// Chunks are of the smallest size once those that flow control holds back add up to this.
const MAX_BLOCKED: usize = 256 << 10;

/// A stream's place in the queue. The lowest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    urgency: u8,
    incremental: bool,
    /// The stream's id if responses go one by one, and the time of its last chunk if they take turns.
    order: u64,
}

/// The queue of one connection's streams that wait for room.
#[derive(Default)]
pub struct Scheduler {
    waiting: Vec<(Rank, StreamId)>,
    turns: u64,
    /// The memory of the chunks that wait for a flow-control window. They must not take the room of other streams.
    pub blocked: usize,
}

impl Scheduler {
    /// Returns the rank for a stream's next chunk.
    #[inline]
    pub fn rank(&mut self, id: StreamId, Priority { urgency, incremental }: Priority) -> Rank {
        self.turns += 1;
        Rank { urgency, incremental, order: if incremental { self.turns } else { id.index() } }
    }

    /// Returns the size of the chunk that a stream may add now. If it may add none, the stream joins the queue. `held` is
    /// the size of the buffer, and `window` the congestion window.
    #[inline]
    pub fn admit(&mut self, id: StreamId, rank: Rank, held: usize, window: usize) -> Option<usize> {
        self.remove(id);
        if !self.has_room(held, window) || self.waiting.iter().any(|(other, _)| *other < rank) {
            self.waiting.push((rank, id));
            return None;
        }
        let is_short = self.blocked >= MAX_BLOCKED || memory::pressure() >= Pressure::OverHalf;
        Some(if is_short { MIN_CHUNK } else { window.clamp(MIN_CHUNK, CHUNK) })
    }

    /// Takes the first stream off the queue, if there is room for it.
    pub fn next(&mut self, held: usize, window: usize) -> Option<StreamId> {
        let (_, id) = *self.waiting.iter().min().filter(|_| self.has_room(held, window))?;
        self.remove(id);
        Some(id)
    }

    #[inline]
    pub fn remove(&mut self, id: StreamId) {
        self.waiting.retain(|(_, other)| *other != id);
    }

    /// The buffer holds three windows, since a lost packet pins all that follows it for two more round trips.
    #[inline]
    fn has_room(&self, held: usize, window: usize) -> bool {
        let most = match memory::pressure() {
            Pressure::Low => 8 << 20,
            Pressure::OverQuarter => 1 << 20,
            Pressure::OverHalf => 128 << 10,
            Pressure::NearLimit => 32 << 10,
        };
        held.saturating_sub(self.blocked) < (3 * window + CHUNK).min(most)
    }
}

/// Returns the priority by which quinn orders the bytes that are in the buffer. The highest goes first, and that of a
/// request with no signal is quinn's default.
pub fn transport_priority(Priority { urgency, incremental }: Priority) -> i32 {
    7 - 2 * i32::from(urgency) - i32::from(incremental)
}
