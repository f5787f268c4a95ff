//! What a connection's driver shares with its streams: the protocol's state, and one buffer for all output.

use std::{
    cell::{Cell, Ref, RefCell, RefMut},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use crate::{
    proto::h2::{self, ErrorCode, Role, StreamError, StreamId},
    runtime::{self, Buffer, Charge, Event, TaskId, Time},
};

/// The most output that DATA may fill, which is what one TLS write takes.
pub(super) const MAX_BATCH: usize = 64 << 10;

pub type Protocol = h2::Connection<StreamTask>;

/// The task that owns a stream. The stream's buffered input is charged to that task's memory account.
#[derive(Default)]
pub struct StreamTask {
    /// `None` until the task first waits.
    id: Option<TaskId>,
    buffered: Charge,
}

impl h2::Owner for StreamTask {
    fn wake(&self) {
        self.id.into_iter().for_each(TaskId::wake);
    }

    fn set_buffered(&mut self, bytes: usize) {
        self.buffered.set(bytes);
    }
}

/// The state of one HTTP/2 connection. It is all that is kept while the connection is idle.
pub struct Session {
    protocol: RefCell<Protocol>,
    pub(super) output: RefCell<Buffer>,
    /// How many bytes have left `output` so far.
    pub(super) sent: Cell<u64>,
    /// How far DATA may fill `output`. The driver lowers it while the socket is full.
    pub(super) batch: Cell<usize>,
    /// The driver's task, while it is waiting.
    pub(super) driver: Cell<Option<TaskId>>,
    /// The longest send timeout that any stream has set.
    pub(super) send_timeout: Cell<Duration>,
    /// When the peer was last seen to take bytes from a full socket.
    pub(super) drained_at: Cell<Time>,
    /// When a stream last made progress in sending, as the sink's `REAL_PROGRESS` defines it.
    pub(super) progressed_at: Cell<Time>,
    /// How many streams are sending a frame that the offload pool reads from a file.
    pub(super) file_reads: Cell<usize>,
    pub(super) file_read_ended: Event,
}

impl Session {
    /// Makes a session, with our connection preface queued in its output.
    pub fn new(role: Role, max_head: usize) -> Rc<Self> {
        let mut output = Buffer::default();
        let protocol = Protocol::new(role, max_head, clock(), output.back(0));
        Rc::new(Self {
            protocol: RefCell::new(protocol),
            output: RefCell::new(output),
            sent: Cell::new(0),
            batch: Cell::new(MAX_BATCH),
            driver: Cell::new(None),
            send_timeout: Cell::default(),
            drained_at: Cell::default(),
            progressed_at: Cell::default(),
            file_reads: Cell::new(0),
            file_read_ended: Event::default(),
        })
    }

    #[inline]
    pub fn protocol(&self) -> Ref<'_, Protocol> {
        self.protocol.borrow()
    }

    /// Borrows the protocol for a call that changes its state but writes nothing.
    #[inline]
    pub fn protocol_mut(&self) -> RefMut<'_, Protocol> {
        self.protocol.borrow_mut()
    }

    /// Runs a call that may append to the output, and wakes the driver to send it. The driver runs after all ready
    /// tasks, so many responses share one write.
    #[inline]
    pub fn write<T>(&self, call: impl FnOnce(&mut Protocol, &mut Vec<u8>) -> T) -> T {
        let mut output = self.output.borrow_mut();
        let result = call(&mut self.protocol_mut(), output.contiguous());
        if output.is_empty() {
            output.shrink()
        } else {
            self.wake_driver()
        }
        result
    }

    /// Whether the output holds about as much as one write takes.
    pub fn is_batch_full(&self) -> bool {
        self.space() < 1 << 10
    }

    /// Returns how many more bytes of DATA frames fit into the output.
    #[inline]
    pub(super) fn space(&self) -> usize {
        self.batch.get().saturating_sub(self.output.borrow().len())
    }

    /// Returns the offset of the next frame, counted from the connection's first byte.
    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.sent.get() + self.output.borrow().len() as u64
    }

    #[inline]
    pub(super) fn wake_driver(&self) {
        self.driver.take().into_iter().for_each(TaskId::wake);
    }
}

/// Returns the current time in the form that the codec takes.
pub(super) fn clock() -> Duration {
    runtime::now() - Time::default()
}

/// The owning handle of a stream. Dropping it resets the stream, unless the stream has closed.
pub struct H2Stream {
    pub(super) session: Rc<Session>,
    pub(super) id: StreamId,
    /// The error code to send if dropping the handle resets the stream.
    pub reset_code: Cell<ErrorCode>,
}

impl H2Stream {
    pub fn new(session: &Rc<Session>, id: StreamId) -> Self {
        Self { session: Rc::clone(session), id, reset_code: Cell::new(ErrorCode::CANCEL) }
    }

    pub fn error(&self) -> Option<StreamError> {
        self.session.protocol_mut().error(self.id)
    }

    /// Waits until the stream is reset, or its connection ends.
    pub fn failed(&self) -> impl Future<Output = StreamError> {
        poll_fn(|_| self.error().map_or_else(|| self.pending(), Poll::Ready))
    }

    /// Waits for the server's next head. Dropping the future loses nothing.
    pub fn response(&self) -> impl Future<Output = Result<crate::message::Response, StreamError>> {
        poll_fn(|_| {
            let next = self.session.protocol_mut().next_response(self.id);
            next.transpose().map_or_else(|| self.pending(), Poll::Ready)
        })
    }

    /// Registers the running task to be woken when the stream changes.
    pub(super) fn pending<T>(&self) -> Poll<T> {
        self.session.protocol_mut().owner(self.id).id = Some(TaskId::current());
        Poll::Pending
    }
}

impl Drop for H2Stream {
    fn drop(&mut self) {
        self.session.write(|protocol, out| protocol.release(self.id, self.reset_code.get(), out));
        // The connection may be idle now, or have room for a stream that waits.
        self.session.wake_driver();
    }
}
