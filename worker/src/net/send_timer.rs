//! The timeout of a write, which tells a slow peer from a stalled one.
//!
//! Epoll reports room on a TCP socket only when a third of its send buffer has drained, and that buffer grows to
//! megabytes. A peer that reads slowly can thus make progress for a long time with no event. So a write that has to
//! wait asks the kernel now and then how much is still queued (SIOCOUTQ in tcp(7) and unix(7)).

use std::{
    future::poll_fn,
    io,
    os::fd::AsFd,
    task::{Poll, ready},
    time::Duration,
};

use crate::{
    runtime::{self, Interest, Io, Time},
    sys,
};

/// The queue is sampled this often in one timeout, so a stall is noticed at most an eighth of the timeout late.
const SAMPLES: u32 = 8;

/// Times one wait for a socket to take more. It starts at its first poll. Replace it after each write that succeeds.
#[derive(Debug, Default)]
pub struct SendTimer {
    /// When the next sample is due. Zero until the timer starts.
    next_sample: Time,
    /// The length of the send queue at the last sample.
    queued: u32,
    /// The samples since the peer was last seen to make progress, including that sample.
    samples: u32,
}

impl SendTimer {
    /// Returns `TimedOut` once the peer has taken nothing for `timeout`. A wait that is shorter than an eighth of the
    /// timeout makes no system call.
    pub fn poll(&mut self, socket: &Io, timeout: Duration) -> Poll<io::Error> {
        while self.samples <= SAMPLES {
            ready!(self.poll_sample(socket, timeout));
        }
        Poll::Ready(io::ErrorKind::TimedOut.into())
    }

    /// Takes the next sample when it is due, and returns whether the peer may have taken something since the last.
    pub fn poll_sample(&mut self, socket: &Io, timeout: Duration) -> Poll<bool> {
        if self.next_sample == Time::default() {
            self.next_sample = runtime::now() + timeout / SAMPLES;
        }
        ready!(runtime::poll_until(self.next_sample));
        self.next_sample = Time::default();
        let queued = sys::socket::unacknowledged(socket.as_fd()).map_or(0, i32::unsigned_abs);
        // The first sample has nothing to be compared with, so the peer gets the benefit of the doubt.
        let progressed = queued < self.queued || self.samples == 0 && queued > 0;
        self.queued = queued;
        self.samples = if progressed { 1 } else { self.samples + 1 };
        Poll::Ready(progressed)
    }

    /// Whether the last sample found the send queue empty.
    pub fn is_drained(&self) -> bool {
        self.samples > 0 && self.queued == 0
    }

    /// Passes on the result of a write, and turns a wait for a stalled peer into `TimedOut`.
    #[inline]
    pub fn watch<T>(&mut self, socket: &Io, timeout: Duration, write: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if write.is_ready() { write } else { self.poll(socket, timeout).map(Err) }
    }
}

/// Polls `write` until it is ready, or until the peer has taken nothing for `timeout`.
pub fn timed_write<T>(
    socket: &Io,
    timeout: Duration,
    mut write: impl FnMut() -> Poll<io::Result<T>>,
) -> impl Future<Output = io::Result<T>> {
    let mut timer = SendTimer::default();
    poll_fn(move |_| timer.watch(socket, timeout, write()))
}

/// Waits until the socket has room, or until the peer has taken nothing for `timeout`.
pub fn writable(socket: &Io, timeout: Duration) -> impl Future<Output = io::Result<()>> {
    timed_write(socket, timeout, || socket.poll(Interest::Write))
}
