//! One QUIC connection: its timers, its packets on their way out, and the memory that it holds.

use std::{
    cell::{Cell, RefCell, RefMut},
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use quinn_proto::{ConnectionEvent, ConnectionHandle, Transmit, VarInt};

use super::{
    Endpoint, SendMemory,
    amplification::{AmplificationLimit, ProbeCredit},
};
use crate::runtime::{self, TaskId, Time};

/// The fewest bytes of a packet that are not stream data: its header, its tag, and the header of a STREAM frame.
const PACKET_OVERHEAD: usize = 32;
/// A timer that is due sooner than this while bulk data is being sent is the pacer's. The timer wheel's ticks of a
/// millisecond would cost it a large part of its rate.
const PACING_DELAY: Duration = Duration::from_millis(2);
const BULK: usize = 16 << 10;
/// The wait before another try if the socket's buffer is full.
const SEND_RETRY: Duration = Duration::from_millis(1);

/// A connection, which its driver shares with the tasks of its streams. Dropping it removes it from the endpoint.
pub struct Connection {
    endpoint: &'static Endpoint,
    handle: ConnectionHandle,
    protocol: RefCell<quinn_proto::Connection>,
    pub send_memory: Arc<SendMemory>,
    /// The driver's task, while it is waiting.
    driver: Cell<Option<TaskId>>,
    /// Present until the client's address is validated.
    amplification: Cell<Option<AmplificationLimit>>,
    probe_credit: ProbeCredit,
    /// Packets that the socket had no room for.
    unsent: Cell<Option<Box<Unsent>>>,
    /// The deadline that was last given to the pacing timer.
    paced_until: Cell<Option<Instant>>,
    /// The payload of the datagrams since the driver's last turn, and the count of STREAM frames at that turn.
    arrived: Cell<usize>,
    stream_frames: Cell<u64>,
    unread: Cell<usize>,
}

/// A batch of packets, and its bytes.
struct Unsent(Transmit, Vec<u8>);

impl Connection {
    pub(super) fn new(
        endpoint: &'static Endpoint,
        handle: ConnectionHandle,
        protocol: quinn_proto::Connection,
        amplification: Option<AmplificationLimit>,
        probe_credit: ProbeCredit,
    ) -> Self {
        Self {
            endpoint,
            handle,
            protocol: RefCell::new(protocol),
            send_memory: SendMemory::new(&endpoint.chunks),
            driver: Cell::new(None),
            amplification: Cell::new(amplification),
            probe_credit,
            unsent: Cell::new(None),
            paced_until: Cell::new(None),
            arrived: Cell::new(0),
            stream_frames: Cell::new(0),
            unread: Cell::new(0),
        }
    }

    /// Borrows quinn's state. After a call that may have queued a frame, a stream's task must `wake_driver`.
    #[inline]
    pub fn protocol(&self) -> RefMut<'_, quinn_proto::Connection> {
        self.protocol.borrow_mut()
    }

    /// The driver runs after all ready tasks, so many responses share one send.
    #[inline]
    pub fn wake_driver(&self) {
        self.driver.take().into_iter().for_each(TaskId::wake);
    }

    /// Returns an upper estimate of the stream data that has arrived and not been read. quinn does not report it, so it
    /// is the payload of the datagrams that came with STREAM frames, less what `note_read` has been told.
    pub fn unread(&self) -> usize {
        self.unread.get()
    }

    /// Records that stream data has been read. It allows for the ACKs and frame headers that came with the data, or the
    /// estimate would grow for as long as the connection is used.
    #[inline]
    pub fn note_read(&self, count: usize) {
        self.unread.update(|unread| unread.saturating_sub(count + count / 64 + PACKET_OVERHEAD));
    }

    pub(super) fn receive(&self, event: ConnectionEvent, datagram: &[u8], from: SocketAddr) {
        if !self.probe_credit.admit(datagram.len(), from != self.protocol().remote_address()) {
            return;
        }
        self.amplification.update(|limit| limit.filter(|limit| !limit.is_lifted_by(datagram)));
        self.arrived.update(|arrived| arrived + datagram.len().saturating_sub(PACKET_OVERHEAD));
        self.protocol().handle_event(event);
        self.wake_driver();
    }

    /// Begins a turn of the driver: handles the timers that are due, and the connection's requests to its endpoint.
    pub fn begin_turn(&self) {
        self.driver.set(None);
        let (mut protocol, now) = (self.protocol(), Instant::now());
        if protocol.poll_timeout().is_some_and(|deadline| deadline <= now) {
            protocol.handle_timeout(now);
        }
        while let Some(event) = protocol.poll_endpoint_events() {
            if !event.is_drained()
                && let Some(answer) = self.endpoint.protocol.borrow_mut().handle_event(self.handle, event)
            {
                protocol.handle_event(answer);
            }
        }
        if let arrived @ 1.. = self.arrived.take()
            && let frames = protocol.stats().frame_rx.stream
            && self.stream_frames.replace(frames) != frames
        {
            self.unread.update(|unread| unread + arrived);
        }
    }

    /// Ends a turn of the driver: sends what may be sent, and arranges for the running task to be woken when there is
    /// more to do.
    pub fn end_turn(&self) {
        let now = self.transmit();
        self.driver.set(Some(TaskId::current()));
        let Some(deadline) = self.protocol().poll_timeout() else { return };
        let delay = deadline - now;
        if delay >= PACING_DELAY || self.send_memory.held() < BULK {
            _ = runtime::poll_until(runtime::now() + delay.max(Duration::from_micros(1)));
        } else if self.paced_until.replace(Some(deadline)) != Some(deadline) {
            // `Time` drops the nanoseconds, which must not make the timer early.
            self.endpoint.pacing_timer.wake_at(Time::exact() + delay + Duration::from_micros(2));
        }
    }

    /// Sends CONNECTION_CLOSE, after the frames that are queued. If it is lost, a stateless reset takes its place.
    pub fn close(&self, code: VarInt, reason: &'static str) {
        runtime::unbudgeted(|| self.transmit());
        self.protocol().close(Instant::now(), code, Bytes::from_static(reason.as_bytes()));
        runtime::unbudgeted(|| self.transmit());
    }

    /// Sends packets in GSO batches, as far as congestion control, the socket and the task's budget allow. Returns the
    /// time at which it stopped.
    fn transmit(&self) -> Instant {
        if let Some(unsent) = self.unsent.take()
            && !self.send(&unsent.0, &unsent.1)
        {
            return Instant::now();
        }
        let (mut protocol, mut output) = (self.protocol(), self.endpoint.output.borrow_mut());
        let mut now = Instant::now();
        while runtime::poll_budget().is_ready() {
            let mut datagrams = self.endpoint.socket.max_segments();
            if let Some(limit) = self.amplification.get() {
                let stats = protocol.stats();
                datagrams = datagrams.min(limit.datagrams_left(stats.udp_rx.bytes, stats.udp_tx.bytes));
            }
            output.clear();
            let transmit = (datagrams > 0).then(|| protocol.poll_transmit(now, datagrams, &mut output)).flatten();
            if !transmit.is_some_and(|transmit| self.send(&transmit, &output)) {
                break;
            }
            now = Instant::now();
        }
        now
    }

    /// Returns false if the socket is full. The packets are then kept, and the driver is woken for another try.
    fn send(&self, transmit: &Transmit, bytes: &[u8]) -> bool {
        if self.endpoint.send(transmit, bytes).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.unsent.set(Some(Box::new(Unsent(Transmit { ..*transmit }, bytes.to_vec()))));
            _ = runtime::poll_until(runtime::now() + SEND_RETRY);
            return false;
        }
        runtime::spend(transmit.size);
        true
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.endpoint.remove(self.handle);
    }
}
