//! What a connection's driver shares with its streams.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use foldhash::HashMap;
use quinn_proto::StreamId;

use super::{ConnectionError, ErrorCode, scheduler::Scheduler};
use crate::{
    message::{Fault, TransferError},
    proto::{
        mux::{Budget, Priority},
        quic,
    },
    runtime::{self, TaskId, Time},
};

const RESET_BURST: u32 = 1000;
const OVERHEAD_FRAME_BURST: u32 = 2000;
/// Each request earns this many frames that do no work, such as greasing and priority updates.
const OVERHEAD_FRAMES_PER_REQUEST: u32 = 16;

/// The state of one HTTP/3 connection.
pub struct Session {
    pub quic: Rc<quic::Connection>,
    pub(super) max_head: usize,
    /// How many `H3Stream`s exist. A stream that is reset counts until its handler has ended.
    pub(super) streams: Cell<usize>,
    /// How many of those have no complete head yet.
    pub(super) partial_heads: Cell<usize>,
    /// The tasks that wait for a change of their stream.
    pub(super) waiting: RefCell<HashMap<StreamId, TaskId>>,
    /// The priorities from PRIORITY_UPDATE frames that their streams have not taken yet.
    pub(super) priority_updates: RefCell<Vec<(u64, Priority)>>,
    pub(super) scheduler: RefCell<Scheduler>,
    /// The longest send timeout that any stream has set.
    pub(super) send_timeout: Cell<Duration>,
    /// When the client last acknowledged a chunk, or had nothing to acknowledge.
    pub(super) progressed_at: Cell<Time>,
    /// What a stream's task has found, for the driver to close the connection with.
    pub(super) violation: Cell<Option<ConnectionError>>,
    pub(super) is_closed: Cell<bool>,
    resets: RefCell<Budget>,
    overhead_frames: RefCell<Budget>,
}

impl Session {
    pub fn new(quic: Rc<quic::Connection>, max_head: usize, send_timeout: Duration) -> Rc<Self> {
        let budget = |burst| RefCell::new(Budget::new(burst, burst, runtime::now().into()));
        Rc::new(Self {
            quic,
            max_head,
            streams: Cell::new(0),
            partial_heads: Cell::new(0),
            waiting: RefCell::default(),
            priority_updates: RefCell::default(),
            scheduler: RefCell::default(),
            send_timeout: Cell::new(send_timeout),
            progressed_at: Cell::new(runtime::now()),
            violation: Cell::new(None),
            is_closed: Cell::new(false),
            resets: budget(RESET_BURST),
            overhead_frames: budget(OVERHEAD_FRAME_BURST),
        })
    }

    /// Asks the driver to close the connection.
    #[cold]
    pub fn fail(&self, error: ConnectionError) {
        self.violation.update(|first| first.or(Some(error)));
        self.quic.wake_driver();
    }

    pub(super) fn note_overhead_frame(&self) {
        if !self.overhead_frames.borrow_mut().spend(runtime::now().into()) {
            self.fail(ErrorCode::EXCESSIVE_LOAD.because("it sent too many frames that do no work"));
        }
    }

    pub(super) fn earn_overhead_frames(&self, count: u32) {
        self.overhead_frames.borrow_mut().earn(count);
    }

    pub(super) fn wake(&self, id: StreamId) {
        self.waiting.borrow_mut().remove(&id).into_iter().for_each(TaskId::wake);
    }

    /// Returns the size of the send buffer, and the congestion window.
    #[inline]
    pub(super) fn send_state(&self) -> (usize, usize) {
        (self.quic.send_memory.held(), self.quic.protocol().congestion_state().window().min(1 << 30) as usize)
    }
}

/// The owning handle of a request stream. Dropping it resets the directions that have not ended.
pub struct H3Stream {
    pub session: Rc<Session>,
    pub(super) id: StreamId,
    /// The error code to send if dropping the handle resets the stream.
    pub reset_code: Cell<ErrorCode>,
    pub(super) has_sent_end: Cell<bool>,
    pub(super) has_received_end: Cell<bool>,
    /// Whether the client has reset its direction.
    pub(super) is_reset: Cell<bool>,
}

impl H3Stream {
    pub(super) fn new(session: &Rc<Session>, id: StreamId) -> Self {
        session.streams.update(|count| count + 1);
        session.earn_overhead_frames(OVERHEAD_FRAMES_PER_REQUEST);
        let (has_sent_end, has_received_end, is_reset) = Default::default();
        let reset_code = Cell::new(ErrorCode::REQUEST_REJECTED);
        Self { session: Rc::clone(session), id, reset_code, has_sent_end, has_received_end, is_reset }
    }

    /// Whether the client has cancelled the request, or the connection has ended.
    pub fn is_cancelled(&self) -> bool {
        let mut protocol = self.session.quic.protocol();
        if !self.has_received_end.get() && matches!(protocol.recv_stream(self.id).received_reset(), Ok(Some(_))) {
            self.is_reset.set(true);
        }
        // quinn forgets a stream that we have finished, or reset in answer to STOP_SENDING.
        let is_stopped =
            protocol.send_stream(self.id).stopped().map_or(!self.has_sent_end.get(), |code| code.is_some());
        is_stopped || self.is_reset.get() || self.session.is_closed.get()
    }

    /// Waits until `is_cancelled` holds.
    pub fn cancelled(&self) -> impl Future<Output = ()> {
        poll_fn(|_| if self.is_cancelled() { Poll::Ready(()) } else { self.pending() })
    }

    /// Registers the running task to be woken when the stream changes.
    pub(super) fn pending<T>(&self) -> Poll<T> {
        self.session.waiting.borrow_mut().insert(self.id, TaskId::current());
        Poll::Pending
    }

    /// Returns the error for a stream that cannot be read or written any more.
    pub(super) fn error(&self) -> TransferError {
        match self.session.is_closed.get() {
            true => TransferError::new(Fault::Reset, "the connection has closed"),
            false => TransferError::new(Fault::Other, "the client has cancelled the request"),
        }
    }

    /// Discards what has arrived, and tells the client to send no more.
    #[cold]
    fn stop_receiving(&self) {
        let mut protocol = self.session.quic.protocol();
        let mut stream = protocol.recv_stream(self.id);
        if let Ok(mut chunks) = stream.read(false) {
            while let Ok(Some(chunk)) = chunks.next(usize::MAX) {
                self.session.quic.note_read(chunk.bytes.len());
            }
        }
        _ = stream.stop(self.reset_code.get().into());
    }
}

impl Drop for H3Stream {
    fn drop(&mut self) {
        let session = &*self.session;
        if self.has_sent_end.get() {
            session.resets.borrow_mut().earn(1);
        } else {
            let is_by_client = self.is_cancelled() || self.reset_code.get() != ErrorCode::INTERNAL_ERROR;
            if is_by_client && !session.resets.borrow_mut().spend(runtime::now().into()) {
                session.fail(ErrorCode::EXCESSIVE_LOAD.because("it cancelled too many requests"));
            }
            _ = session.quic.protocol().send_stream(self.id).reset(self.reset_code.get().into());
        }
        if !self.has_received_end.get() {
            self.stop_receiving();
        }
        session.waiting.borrow_mut().remove(&self.id);
        session.scheduler.borrow_mut().remove(self.id);
        session.streams.update(|count| count - 1);
        session.quic.wake_driver();
    }
}
