//! The budgets that end a connection whose peer floods it with resets, or with frames that do no work.

use std::time::Duration;

use super::{Connection, Owner, Role};
use crate::proto::h2::ConnectionError;

/// How many streams a client may reset, or make us reset. Each stream that finishes earns one more.
pub(super) const RESET_BURST: u32 = 1000;
/// How many frames that do no work a peer may send. Heads and data in either direction earn more.
pub(super) const OVERHEAD_FRAME_BURST: u32 = 2000;
pub(super) const MAX_OVERHEAD_FRAMES: u32 = 100_000;

impl<O: Owner> Connection<O> {
    /// Charges a reset to the flood budget, because it costs a client almost nothing and may cost us a request to an
    /// upstream. A server's resets are free, since it can reset only the streams that we open.
    pub(super) fn spend_reset(&mut self, now: Duration) -> Result<(), ConnectionError> {
        match self.role == Role::Client || self.resets.spend(now) {
            true => Ok(()),
            false => Err(ConnectionError::excess("it resets its HTTP/2 streams without pause")),
        }
    }

    pub(super) fn spend_overhead_frame(&mut self, now: Duration) -> Result<(), ConnectionError> {
        match self.overhead_frames.spend(now) {
            true => Ok(()),
            false => Err(ConnectionError::excess("it sends HTTP/2 frames that do no work without pause")),
        }
    }

    /// Adds to the budget for frames that do no work. A peer may legitimately answer a useful frame with a PING and two
    /// WINDOW_UPDATEs, and a long frame with more.
    #[inline]
    pub(super) fn earn_overhead_frames(&mut self, payload_len: usize) {
        self.overhead_frames.earn(4 + payload_len as u32 / 256);
    }
}
