//! Tracks the body that one stream sends: how much of its length is left, and how long flow control has stalled it.

use std::{cell::Cell, time::Duration};

use crate::{
    message::{TransferError, TransferResult},
    runtime::Time,
};

/// The bytes that a stalled stream must send to restart its send timeout. Otherwise a peer could keep the stream alive
/// by opening its window one byte at a time.
const REAL_PROGRESS: usize = 1 << 10;

/// The state that the sinks of HTTP/2 and HTTP/3 have in common.
#[derive(Default)]
pub struct SendProgress {
    /// How much of the declared length is still to be sent.
    pub left: Option<u64>,
    timeout: Duration,
    /// When the sink began to wait with no real progress, and how many bytes it has sent since.
    stall: Option<(Time, usize)>,
}

impl SendProgress {
    /// Sets the stream's send timeout. Raises the connection's to match, since that is the longest of its streams'.
    #[inline]
    pub fn set_timeout(&mut self, timeout: Duration, of_connection: &Cell<Duration>) {
        self.timeout = timeout;
        of_connection.update(|longest| longest.max(timeout));
    }

    /// Counts the next piece against the declared length. The time since the last piece does not count as a stall.
    #[inline]
    pub fn begin_piece(&mut self, length: u64) -> TransferResult {
        if let Some(left) = &mut self.left {
            *left = left
                .checked_sub(length)
                .ok_or_else(|| TransferError::malformed("the body is longer than its length"))?;
        }
        self.stall = None;
        Ok(())
    }

    /// Fails if a part of the declared length is missing.
    #[inline]
    pub fn check_complete(&self) -> TransferResult {
        match self.left {
            Some(1..) => Err(TransferError::malformed("the body is shorter than its length")),
            _ => Ok(()),
        }
    }

    /// Notes that the stream has to wait, and returns when it times out. Time before `excused_until` does not count.
    pub fn stall_deadline(&mut self, now: Time, excused_until: Time) -> Time {
        self.stall.get_or_insert((now, 0)).0.max(excused_until) + self.timeout
    }

    /// Counts bytes that flow control has let through. Returns whether the stream is no longer stalled.
    #[inline]
    pub fn note_sent(&mut self, count: usize) -> bool {
        match &mut self.stall {
            Some((_, sent)) if *sent + count < REAL_PROGRESS => *sent += count,
            _ => self.stall = None,
        }
        self.stall.is_none()
    }
}
