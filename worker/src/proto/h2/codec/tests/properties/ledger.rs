//! An independent model of flow control, computed only from the frames on the wire.

use std::collections::{HashMap, HashSet};

use super::frames;
use crate::proto::h2::{
    PREFACE, StreamId,
    frame::{Frame, setting},
};

const DEFAULT_WINDOW: i64 = 65_535;

/// The flow-control windows of all streams, for DATA in one direction.
#[derive(Default)]
struct Windows {
    initial: Option<i64>,
    /// For each stream, the sum of its WINDOW_UPDATEs minus its DATA. Stream 0 is the connection.
    balance: HashMap<StreamId, i64>,
}

impl Windows {
    fn get(&self, stream: StreamId) -> i64 {
        self.initial.filter(|_| stream != 0).unwrap_or(DEFAULT_WINDOW) + self.balance.get(&stream).unwrap_or(&0)
    }

    /// Applies a frame from the side that sends the DATA.
    fn debit(&mut self, frame: Frame<'_>) {
        if let Frame::Data { stream, flow_len, .. } = frame {
            [0, stream].into_iter().for_each(|id| *self.balance.entry(id).or_default() -= i64::from(flow_len));
        }
    }

    /// Applies a frame from the side that receives the DATA.
    fn credit(&mut self, frame: Frame<'_>) {
        match frame {
            Frame::WindowUpdate { stream, increment } => {
                *self.balance.entry(stream).or_default() += i64::from(increment);
            }
            Frame::Settings(settings) => {
                for &[high, low, value @ ..] in settings {
                    if u16::from_be_bytes([high, low]) == setting::INITIAL_WINDOW_SIZE {
                        self.initial = Some(u32::from_be_bytes(value).into());
                    }
                }
            }
            _ => {}
        }
    }
}

/// Tracks the flow control of both directions, to check what the connection sends.
#[derive(Default)]
pub struct Ledger {
    outgoing: Windows,
    incoming: Windows,
    /// The connection's window as our handshake has announced it.
    full_window: Option<i64>,
    /// The streams on which we have sent END_STREAM or RST_STREAM.
    ended: HashSet<StreamId>,
}

impl Ledger {
    /// Takes the bytes that the connection has processed.
    pub fn received(&mut self, wire: &[u8]) {
        for (frame, _) in frames(wire.strip_prefix(PREFACE).unwrap_or(wire)) {
            self.incoming.debit(frame);
            self.outgoing.credit(frame);
        }
    }

    /// Checks the bytes that the connection has written.
    pub fn sent(&mut self, wire: &[u8]) {
        let mut rest = wire.strip_prefix(PREFACE).unwrap_or(wire);
        for (frame, bytes) in frames(rest) {
            rest = &rest[bytes.len()..];
            self.outgoing.debit(frame);
            self.incoming.credit(frame);
            if let Frame::Data { stream, flow_len: 1.., .. } = frame {
                assert!(self.outgoing.get(0) >= 0 && self.outgoing.get(stream) >= 0, "a window is overdrawn");
            }
            match frame {
                Frame::Data { stream, ends_stream, .. } | Frame::Headers { stream, ends_stream, .. } => {
                    assert!(!self.ended.contains(&stream), "stream {stream} goes on after its end");
                    self.ended.extend(ends_stream.then_some(stream));
                }
                Frame::Reset { stream, .. } => _ = self.ended.insert(stream),
                Frame::WindowUpdate { stream, increment } => {
                    let window = self.incoming.get(stream);
                    let full = if stream == 0 { self.full_window.or(Some(window)) } else { self.incoming.initial };
                    assert!(increment > 0 && Some(window) <= full, "more is credited than was received");
                    self.full_window = self.full_window.or(full);
                }
                _ => {}
            }
        }
        assert!(rest.is_empty(), "the output holds a frame that is not valid");
    }

    /// Asserts that a connection with no stream has returned its credit. It may owe half of its window, since credit is
    /// batched.
    pub fn assert_all_is_credited(&self) {
        assert!(Some(2 * self.incoming.get(0)) > self.full_window, "the connection's window has shrunk");
    }
}
