//! One direction of a TCP stream. A short message costs one `recv` and one `send`, and bulk data is spliced.

use std::{
    io::{self, IoSlice},
    task::{Poll, ready},
    time::Duration,
};

use crate::{
    net::{Pipe, SendTimer, Stream},
    runtime::{Buffer, Interest},
};

/// A read of this size turns splicing on, and a splice below `STOP_SPLICING` turns it off. Splicing spares two copies,
/// but costs a third call to learn that the socket is empty.
const START_SPLICING: usize = 16 << 10;
const STOP_SPLICING: usize = 2 << 10;

/// What is kept of one direction while its stream is parked.
#[derive(Default)]
pub struct Pump {
    /// Whether the sender's close has been read.
    pub is_closed: bool,
    splices: bool,
}

/// The bytes that have been read, and that the receiver has not taken yet. Only a stream that has a task holds any.
#[derive(Default)]
pub struct Backlog {
    pub buffer: Buffer,
    pipe: Option<Pipe>,
    timer: SendTimer,
}

/// Why a direction has stopped, with nothing left in its backlog.
pub enum Pause {
    /// The sender has no more for now, or its close has been passed on earlier.
    Drained,
    /// The sender has just closed. The caller passes that on. Under TLS, it may have sent no close_notify.
    Closed { is_truncated: bool },
}

/// Which end of a direction has failed.
pub enum PumpError {
    Sender,
    Receiver(io::Error),
    /// The receiver has taken nothing for the timeout.
    Stalled,
}

impl Pump {
    /// Moves bytes until `from` has no more, and adds their count to `moved`. Returns `Pending` only if the task is
    /// needed: `to` is full, or the turn's budget is spent.
    #[inline]
    pub fn poll(
        &mut self,
        (from, to): (&Stream, &Stream),
        backlog: &mut Backlog,
        timeout: Duration,
        moved: &mut u64,
    ) -> Poll<Result<Pause, PumpError>> {
        loop {
            match backlog.poll_send(to) {
                Poll::Ready(sent) => sent.map_err(PumpError::Receiver)?,
                Poll::Pending => {
                    backlog.buffer.shrink();
                    return backlog.timer.poll(to.io(), timeout).map(|_| Err(PumpError::Stalled));
                }
            }
            if self.is_closed || !from.may_have_input() {
                return Poll::Ready(Ok(Pause::Drained));
            }
            let is_truncated = match self.poll_read(from, to, backlog) {
                Poll::Pending if from.io().is(Interest::Read) => return Poll::Pending,
                Poll::Pending => return Poll::Ready(Ok(Pause::Drained)),
                Poll::Ready(Ok(0)) => false,
                Poll::Ready(Ok(count)) => {
                    *moved += count as u64;
                    continue;
                }
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => true,
                Poll::Ready(Err(_)) => return Poll::Ready(Err(PumpError::Sender)),
            };
            self.is_closed = true;
            return Poll::Ready(Ok(Pause::Closed { is_truncated }));
        }
    }

    #[inline]
    fn poll_read(&mut self, from: &Stream, to: &Stream, backlog: &mut Backlog) -> Poll<io::Result<usize>> {
        if self.splices
            && let (Some(socket), Some(_)) = (from.plain(), to.plain())
            && !socket.is(Interest::Urgent)
            && let Some(pipe) = ready!(Pipe::poll_fill(socket, u64::MAX))?
            // A splice also returns nothing at an urgent mark that epoll has yet to report, so a read confirms the end.
            && let count @ 1.. = pipe.len()
        {
            (self.splices, backlog.pipe) = (count >= STOP_SPLICING, Some(pipe));
            return Poll::Ready(Ok(count));
        }
        let count = ready!(from.poll_read(&mut backlog.buffer))?;
        self.splices = count >= START_SPLICING;
        Poll::Ready(Ok(count))
    }
}

impl Backlog {
    /// Takes all bytes out, for a handover.
    pub fn take_bytes(&mut self) -> io::Result<Vec<u8>> {
        self.pipe.as_mut().map_or_else(|| Ok(self.buffer.to_vec()), Pipe::take_bytes)
    }

    #[inline]
    fn poll_send(&mut self, to: &Stream) -> Poll<io::Result<()>> {
        loop {
            if !self.buffer.is_empty() {
                let sent = ready!(to.poll_write(&[IoSlice::new(&self.buffer)], false))?;
                self.buffer.consume(sent);
            } else if let Some(pipe) = &mut self.pipe {
                ready!(pipe.poll_send(to.io()))?;
                self.pipe.take_if(|pipe| pipe.len() == 0);
            } else if to.holds_output() {
                ready!(to.poll_push())?;
            } else {
                return Poll::Ready(Ok(()));
            }
            self.timer = SendTimer::default();
        }
    }
}
