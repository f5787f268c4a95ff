//! Moves bytes between a connection's socket and its session.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    task::{Poll, ready},
    time::Duration,
};

use super::session::{MAX_BATCH, Session, clock};
use crate::{
    net::{SendTimer, Stream},
    proto::h2::{ConnectionError, ErrorCode, Pause, StreamError},
    runtime::{self, Buffer, Charge, TaskId, Time},
};

/// The most bytes that a driver writes in one turn of the loop. The task budget cannot limit that, because the driver
/// and its streams wake each other, and get a new budget each time.
const SENT_PER_TURN: usize = 1 << 20;
/// The step by which the batch size grows. Queued bytes cannot be overtaken by an urgent response, so on a connection
/// with priorities a full socket drops the batch size to zero.
const MIN_BATCH: usize = 16 << 10;
const MAX_GATHER: Duration = Duration::from_micros(250);
/// A broken socket ends its input at once, so this only bounds the unforeseen.
const RECEIVE_REST_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a connection cannot go on.
#[derive(Debug)]
pub enum Disconnect {
    /// The peer has closed.
    Closed,
    Violation(ConnectionError),
    /// The peer has taken nothing for the send timeout.
    Stalled,
    Failed(io::Error),
}

/// Runs the socket I/O of one connection. Each poll of its task must call `receive`, then `send`, and then `wait`
/// before it returns `Pending`.
pub struct Driver<'a> {
    session: &'a Session,
    socket: &'a Stream,
    input: Buffer,
    pause: Pause,
    partial_block: Charge,
    /// The turn of the last read that brought bytes.
    read_at: Time,
    /// The turn of the last write, and how much was written in it.
    sent_at: Time,
    sent_in_turn: usize,
    /// Since when the socket has been full.
    blocked_since: Option<Time>,
    /// The turn since which output has waited for more.
    gathering_since: Option<Time>,
    sampler: SendTimer,
    /// The send timeout that applies until a stream has set one.
    default_timeout: Duration,
}

impl<'a> Driver<'a> {
    /// Creates a driver. `input` is what has already been read from the socket.
    pub fn new(session: &'a Session, socket: &'a Stream, input: Buffer, default_timeout: Duration) -> Self {
        Self {
            session,
            socket,
            input,
            pause: Pause::NeedsInput,
            partial_block: Charge::default(),
            read_at: Time::default(),
            sent_at: Time::default(),
            sent_in_turn: 0,
            blocked_since: None,
            gathering_since: None,
            sampler: SendTimer::default(),
            default_timeout,
        }
    }

    /// Returns when bytes last arrived from the peer.
    pub fn read_at(&self) -> Time {
        self.read_at
    }

    /// Returns when the incomplete head began to arrive, if there is one.
    pub fn partial_head_since(&self) -> Option<Time> {
        Some(Time::default() + self.session.protocol().partial_head_since(&self.input)?)
    }

    /// Whether no input or output is pending, so that the driver can be dropped and created again later.
    pub fn is_quiescent(&self) -> bool {
        self.input.is_empty()
            && self.session.protocol().partial_block_size() == 0
            && self.session.output.borrow().is_empty()
            && !self.socket.holds_output()
            && !self.socket.may_have_input()
    }

    /// Reads and processes frames. It reads only once in a turn, so that streams can take their bytes before more
    /// arrive.
    pub fn receive(&mut self) -> Result<(), Disconnect> {
        self.session.driver.set(None);
        if self.pause == Pause::NeedsInput {
            let read = match self.read_at == runtime::now() && self.socket.may_have_input() {
                true => runtime::poll_next_turn(),
                false => self.socket.poll_read(&mut self.input),
            };
            match read {
                Poll::Ready(Ok(1..)) => self.read_at = runtime::now(),
                Poll::Ready(Ok(0)) => return Err(Disconnect::Closed),
                Poll::Ready(Err(error)) => return Err(Disconnect::Failed(error)),
                Poll::Pending => {}
            }
        }
        if self.input.is_empty() {
            return Ok(());
        }
        let mut rest = &*self.input;
        let pause = self.session.write(|protocol, out| protocol.receive(&mut rest, clock(), out));
        self.input.consume(self.input.len() - rest.len());
        self.input.shrink();
        self.partial_block.set(self.session.protocol().partial_block_size());
        self.pause = pause.map_err(Disconnect::Violation)?;
        Ok(())
    }

    /// Returns whether the output should wait for the next turn, in which the task is then polled again.
    ///
    /// An app answers the streams of a page within microseconds of each other, and one write for each costs more than
    /// all else. So while other streams are in flight, output waits for as long as `MAX_GATHER`. The loop never sleeps
    /// meanwhile, so it waits only if the worker finds other work at once.
    pub fn gathers(&mut self) -> bool {
        let session = self.session;
        let has_room = !session.output.borrow().is_empty() && !session.is_batch_full() && self.blocked_since.is_none();
        let gathers = has_room
            && session.protocol().stream_count() > 0
            && (self.gathering_since.is_none() || runtime::had_events())
            && Time::exact() < *self.gathering_since.get_or_insert(runtime::now()) + MAX_GATHER;
        if gathers {
            let _ = runtime::poll_next_turn::<()>();
        } else {
            self.gathering_since = None;
        }
        gathers
    }

    /// Writes as much of the output as the socket takes. Returns `Ready` once all is written.
    pub fn send(&mut self) -> Poll<Result<(), Disconnect>> {
        let (session, now) = (self.session, runtime::now());
        if self.sent_at != now {
            (self.sent_at, self.sent_in_turn) = (now, 0);
        }
        let mut output = session.output.borrow_mut();
        while !output.is_empty() || self.socket.holds_output() {
            if self.sent_in_turn >= SENT_PER_TURN {
                return runtime::poll_next_turn();
            }
            let written = match self.socket.holds_output() {
                true => self.socket.poll_push().map_ok(|()| 0),
                false => self.socket.poll_write(&[IoSlice::new(&output)], false),
            };
            let Poll::Ready(count) = written.map_err(Disconnect::Failed)? else {
                output.shrink();
                return self.poll_stall().map(Err);
            };
            output.consume(count);
            session.sent.update(|sent| sent + count as u64);
            self.sent_in_turn += count;
            if self.blocked_since.take().is_some() {
                session.drained_at.set(now);
            }
        }
        session.batch.update(|batch| MAX_BATCH.min(batch + MIN_BATCH));
        output.shrink();
        Poll::Ready(Ok(()))
    }

    /// Wakes the streams that can send, and arranges for the driver's task to be woken when there is more to do.
    pub fn wait(&mut self) {
        let (session, task) = (self.session, TaskId::current());
        session.driver.set(Some(task));
        let has_waiting_streams = session.protocol().has_waiting_streams();
        if has_waiting_streams || self.blocked_since.is_some() {
            // The kernel's queue may drain for a long time with no event, and no stream must time out meanwhile.
            while let Poll::Ready(has_drained) = self.sampler.poll_sample(self.socket.io(), self.timeout()) {
                if has_drained {
                    session.drained_at.set(runtime::now());
                }
            }
        } else {
            self.sampler = SendTimer::default();
        }
        let space = session.space();
        if session.protocol_mut().schedule(space) {
            task.wake();
        }
        let has_more = match self.pause {
            Pause::NeedsInput => self.socket.poll_readable().is_ready(),
            Pause::AtCapacity(until) if runtime::poll_until(Time::default() + until).is_ready() => true,
            pause => session.protocol().can_resume(pause, session.output.borrow().len()),
        };
        if has_more {
            let _ = runtime::poll_next_turn::<()>();
        }
    }

    /// Ends the connection: fails its streams, and sends GOAWAY with `code` if the socket has room for it.
    pub fn close(&mut self, code: Option<ErrorCode>, error: StreamError) {
        self.session.driver.set(None);
        self.session.protocol_mut().fail(error);
        if let Some(code) = code {
            self.session.write(|protocol, out| protocol.go_away(code, out));
            self.sent_in_turn = 0;
            let _ = runtime::unbudgeted(|| self.send());
        }
        *self.session.output.borrow_mut() = Buffer::default();
        self.input = Buffer::default();
    }

    /// Processes what the peer sent before a write failed. That may complete responses.
    pub fn receive_rest(&mut self) -> impl Future<Output = ()> {
        let deadline = runtime::now() + RECEIVE_REST_TIMEOUT;
        poll_fn(move |_| {
            self.session.sent.update(|sent| sent + self.session.output.take().len() as u64);
            if self.receive().is_err() {
                return Poll::Ready(());
            }
            self.wait();
            runtime::poll_until(deadline)
        })
    }

    /// Waits until the owners of all streams have released them.
    pub fn streams_released(&self) -> impl Future<Output = ()> {
        poll_fn(|_| {
            self.session.driver.set(Some(TaskId::current()));
            if self.session.protocol().stream_count() == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    fn poll_stall(&mut self) -> Poll<Disconnect> {
        let since = *self.blocked_since.get_or_insert(runtime::now());
        if self.session.protocol().has_priorities() {
            self.session.batch.set(0);
        }
        ready!(runtime::poll_until(since.max(self.session.drained_at.get()) + self.timeout()));
        Poll::Ready(Disconnect::Stalled)
    }

    fn timeout(&self) -> Duration {
        Some(self.session.send_timeout.get()).filter(|timeout| !timeout.is_zero()).unwrap_or(self.default_timeout)
    }
}
