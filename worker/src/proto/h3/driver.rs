//! Runs a connection: passes QUIC's events on to the streams, reads and writes the control streams, and sends.

use std::{mem, rc::Rc, time::Duration};

use quinn_proto::{Dir, Event, ReadError, StreamEvent, StreamId};

use super::{
    ConnectionError, ControlEvent, ControlStreams, ErrorCode, H3Stream, Session,
    control_sender::{ControlSender, NO_CONTROL_STREAM},
    response,
};
use crate::{
    proto::quic::MAX_STREAMS,
    runtime::{self, Charge, TaskId},
};

/// The most handlers that run at once, those of cancelled requests included.
const MAX_HANDLERS: usize = 2 * MAX_STREAMS;

/// Why a connection cannot go on.
pub enum Disconnect {
    /// The client has closed it or gone silent, or has broken QUIC's or TLS's rules.
    Lost(quinn_proto::ConnectionError),
    /// The client has broken HTTP/3's rules, or a limit.
    Violation(ConnectionError),
    /// The client has acknowledged nothing for the send timeout.
    Stalled,
}

impl From<ConnectionError> for Disconnect {
    fn from(error: ConnectionError) -> Self {
        Self::Violation(error)
    }
}

/// The part of a connection's state that only its own task uses.
pub struct Driver {
    pub session: Rc<Session>,
    incoming_control: ControlStreams,
    control: ControlSender,
    /// The id that the next request will have.
    next_request: u64,
    awaits_ack: bool,
    charge: Charge,
}

impl Driver {
    pub fn new(session: Rc<Session>) -> Self {
        let (incoming_control, control, charge) = Default::default();
        Self { session, incoming_control, control, next_request: 0, awaits_ack: false, charge }
    }

    /// Whether the handshake is complete.
    pub fn is_established(&self) -> bool {
        self.control.is_open()
    }

    /// Whether a request has ever arrived.
    pub fn has_been_used(&self) -> bool {
        self.next_request > 0
    }

    /// Whether a handler is running.
    pub fn has_handlers(&self) -> bool {
        self.session.streams.get() > 0
    }

    /// Whether a request has begun whose head is not complete.
    pub fn has_partial_head(&self) -> bool {
        self.session.partial_heads.get() > 0
    }

    /// Whether no handler is running, and the client has acknowledged all responses.
    pub fn is_idle(&self) -> bool {
        !self.has_handlers() && self.session.quic.protocol().streams().send_streams() <= 1
    }

    /// Whether the client has acknowledged all that was written to our control stream.
    pub fn is_goaway_acknowledged(&self) -> bool {
        self.control.is_acknowledged()
    }

    /// Begins a turn: handles what has happened since the last one.
    pub fn receive(&mut self) -> Result<(), Disconnect> {
        self.session.quic.begin_turn();
        loop {
            let event = self.session.quic.protocol().poll();
            match event {
                None => return self.session.violation.get().map_or(Ok(()), |error| Err(error.into())),
                Some(Event::Connected) => self.control.open(&self.session)?,
                Some(Event::ConnectionLost { reason }) => return Err(Disconnect::Lost(reason)),
                Some(Event::Stream(event)) => self.on_stream_event(event)?,
                Some(_) => {}
            }
        }
    }

    /// Returns the next request stream. Dropping it unread rejects the request, so that the client may send it again.
    pub fn accept(&mut self) -> Option<H3Stream> {
        if self.session.streams.get() >= MAX_HANDLERS || self.session.violation.get().is_some() {
            return None;
        }
        let id = self.session.quic.protocol().streams().accept(Dir::Bi)?;
        self.next_request = u64::from(id) + 4;
        Some(H3Stream::new(&self.session, id))
    }

    /// Sends a GOAWAY that still allows every request.
    pub fn announce_shutdown(&mut self) {
        self.control.send_goaway(&self.session, response::MAX_REQUEST_ID);
    }

    /// Sends the final GOAWAY. The caller must reject all requests that it accepts later.
    pub fn go_away(&mut self) {
        self.control.send_goaway(&self.session, self.next_request);
    }

    /// Ends a turn: sends, lets the next response into the buffer, and arranges for the running task to be woken.
    pub fn send(&mut self, max_unread: usize) -> Result<(), Disconnect> {
        let session = &*self.session;
        session.violation.get().map_or(Ok(()), Err)?;
        session.quic.end_turn();
        let (held, window) = session.send_state();
        let next = session.scheduler.borrow_mut().next(held, window);
        if let Some(id) = next {
            session.wake(id);
            // That stream may not take its turn, and then the one after it must.
            TaskId::current().wake();
        }
        self.charge.set(held + session.quic.unread().min(max_unread));
        self.check_stall(held)
    }

    /// Frees the tables that only requests need.
    pub fn shrink(&mut self) {
        if self.session.waiting.borrow().capacity() > 8 {
            self.session.waiting.take();
        }
    }

    /// Closes the connection, and fails all its streams.
    pub fn close(&mut self, ConnectionError { code, reason }: ConnectionError) {
        self.session.quic.close(code.into(), reason);
        self.session.is_closed.set(true);
        // The buffers go with the last handler, in this turn. No other connection must be aborted for them meanwhile.
        self.charge.set(0);
        self.session.waiting.take().into_values().for_each(TaskId::wake);
    }

    /// Whether all handlers of a closed connection have ended. If not, the running task is woken when one does.
    pub fn poll_handlers(&mut self) -> bool {
        self.session.quic.begin_turn();
        self.session.quic.end_turn();
        !self.has_handlers()
    }

    fn check_stall(&mut self, held: usize) -> Result<(), Disconnect> {
        let session = &*self.session;
        let awaits_ack = held > session.scheduler.borrow().blocked || !self.has_handlers() && !self.is_idle();
        if !mem::replace(&mut self.awaits_ack, awaits_ack) | session.quic.send_memory.take_progress() {
            session.progressed_at.set(runtime::now());
        }
        let timeout = session.send_timeout.get().max(Duration::from_secs(1));
        match awaits_ack && runtime::poll_until(session.progressed_at.get() + timeout).is_ready() {
            true => Err(Disconnect::Stalled),
            false => Ok(()),
        }
    }

    fn on_stream_event(&mut self, event: StreamEvent) -> Result<(), ConnectionError> {
        match event {
            StreamEvent::Opened { dir: Dir::Uni } => loop {
                let Some(id) = self.session.quic.protocol().streams().accept(Dir::Uni) else { break };
                self.read_control(id)?;
            },
            StreamEvent::Readable { id } if id.dir() == Dir::Uni => self.read_control(id)?,
            StreamEvent::Writable { id } if id.dir() == Dir::Uni => self.control.flush(&self.session),
            StreamEvent::Stopped { id, .. } if id.dir() == Dir::Uni => return Err(NO_CONTROL_STREAM),
            StreamEvent::Readable { id } | StreamEvent::Writable { id } => self.session.wake(id),
            StreamEvent::Stopped { id, .. } => {
                // quinn frees a stream only after `accept` has returned it. The owner of one that waits will reset it.
                if u64::from(id) < self.next_request {
                    _ = self.session.quic.protocol().send_stream(id).reset(ErrorCode::REQUEST_CANCELLED.into());
                }
                self.session.wake(id);
            }
            _ => {}
        }
        Ok(())
    }

    fn read_control(&mut self, id: StreamId) -> Result<(), ConnectionError> {
        let session = &*self.session;
        loop {
            let next = session.quic.protocol().recv_stream(id).read(true).map(|mut chunks| chunks.next(usize::MAX));
            let chunk = match next {
                Ok(Ok(Some(chunk))) => chunk.bytes,
                Ok(Err(ReadError::Blocked)) | Err(_) => return Ok(()),
                Ok(Ok(None) | Err(ReadError::Reset(_))) => {
                    session.note_overhead_frame();
                    return self.incoming_control.close(id.into());
                }
            };
            session.quic.note_read(chunk.len());
            let mut input = &chunk[..];
            while let Some(event) = self.incoming_control.decode(id.into(), &mut input)? {
                session.note_overhead_frame();
                session.violation.get().map_or(Ok(()), Err)?;
                match event {
                    ControlEvent::Overhead => {}
                    ControlEvent::Priority(stream, priority) => {
                        let mut updates = session.priority_updates.borrow_mut();
                        if updates.len() == MAX_STREAMS {
                            updates.remove(0);
                        }
                        updates.push((stream, priority));
                        session.wake(StreamId::new(quinn_proto::Side::Client, Dir::Bi, stream / 4));
                    }
                    ControlEvent::UnknownStream => {
                        _ = session.quic.protocol().recv_stream(id).stop(ErrorCode::STREAM_CREATION_ERROR.into());
                        return self.incoming_control.close(id.into());
                    }
                }
            }
        }
    }
}
