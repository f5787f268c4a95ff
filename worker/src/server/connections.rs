//! All of a worker's client connections. Busy ones have a task, and idle ones are parked in the idle list.

use std::{
    cell::{Cell, RefCell},
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
    pin::pin,
    time::Duration,
};

use futures_lite::future;
use nix::sys::resource::{Resource, getrlimit};

use super::{datagrams::Datagrams, handover::Handover, idle_list::IdleList, tunnels::Tunnels};
use crate::{
    context::Worker,
    front::{self, Connection, Next, QuicRegistry},
    log::log,
    net::{self, Demand},
    runtime::{
        self, Buffer, CountGuard, Event, Time,
        memory::{Account, unless_aborted},
    },
};

/// How many parked connections are woken or closed before other tasks get their turn.
const BATCH: usize = 512;
/// The idle time after which a connection may be closed to make room. A more recently used connection may have its next
/// request in flight, which a close would lose.
pub const MIN_IDLE: Duration = Duration::from_millis(250);
/// How long a request waits for a descriptor. If `max_connections` lets client sockets take the descriptors that
/// requests need, none may ever come free, so the wait is short.
const DESCRIPTOR_TIMEOUT: Duration = Duration::from_secs(60);
const OVERBOOKED_TIMEOUT: Duration = Duration::from_secs(1);
pub const NEVER: Time = Time::from_micros(u64::MAX);

/// All client connections of a worker, busy and parked.
pub struct Connections {
    pub worker: &'static Worker,
    pub max: usize,
    /// How many connections the limit on open files has room for, which is the default of `max`.
    pub capacity: usize,
    pub idle_list: RefCell<IdleList>,
    pub tunnels: Tunnels,
    pub datagrams: Datagrams,
    pub quic: QuicRegistry,
    /// How many connections have a task. A QUIC connection always has one.
    busy: Cell<usize>,
    acceptors: Cell<usize>,
    /// No parked connection expires before this.
    next_expiry: Cell<Time>,
    expiry_moved: Event,
    pub handover: Handover,
    /// The addresses of the listeners that a reload has removed, and that close with this worker.
    pub abandoned: RefCell<Vec<String>>,
    /// Notified when a connection ends or becomes idle.
    pub released: Event,
}

impl Connections {
    pub fn start(worker: &'static Worker) -> io::Result<&'static Self> {
        let server = &worker.prepared.config.server;
        // The remaining descriptors are for upstreams, files and logs.
        let open_files = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
        let capacity = open_files - (open_files / 8).max(24).min(open_files / 2);
        let connections: &Self = Box::leak(Box::new(Self {
            worker,
            max: server.max_connections.unwrap_or(capacity),
            capacity,
            idle_list: RefCell::new(IdleList::new(server)),
            tunnels: Tunnels::new(),
            datagrams: Datagrams::default(),
            quic: QuicRegistry::default(),
            busy: Cell::new(0),
            acceptors: Cell::new(0),
            next_expiry: Cell::new(NEVER),
            expiry_moved: Event::default(),
            handover: Handover::default(),
            abandoned: RefCell::default(),
            released: Event::default(),
        }));
        worker.descriptors.set_timeout(DESCRIPTOR_TIMEOUT);
        worker.descriptors.set_max_extra(open_files / 2);
        runtime::spawn(connections.free_descriptors());
        runtime::spawn(connections.wake_readable());
        runtime::spawn(connections.close_expired());
        runtime::spawn(connections.sweep_tunnels());
        Ok(connections)
    }

    pub fn count(&self) -> usize {
        self.busy.get() + self.idle_list.borrow().len() + self.handover.len() + self.tunnels.len()
    }

    /// Returns the number of connections in each state, for the metrics.
    pub fn by_state(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let idle_list = self.idle_list.borrow();
        let (handshakes, idle_quic) = (self.quic.handshakes(), self.quic.idle());
        let http = [
            ("new", idle_list.unserved() + handshakes),
            ("active", self.busy.get() - handshakes - idle_quic),
            ("idle", idle_list.len() - idle_list.unserved() + idle_quic),
        ];
        let has_streams = self.worker.prepared.config.listeners.iter().any(|listener| listener.has_streams);
        http.into_iter().chain(has_streams.then(|| ("stream", self.tunnels.len())))
    }

    pub fn is_full(&self) -> bool {
        self.count() + self.backend_sockets().saturating_sub(self.capacity.saturating_sub(self.max)) >= self.max
    }

    /// Returns how many sockets to backends the streams hold, or are about to. They last as long as their clients do, so
    /// they take from `capacity` too.
    pub fn backend_sockets(&self) -> usize {
        self.tunnels.backend_sockets() + self.datagrams.len()
    }

    /// Whether no connection is left, and no listener is open.
    pub fn is_drained(&self) -> bool {
        self.count() + self.acceptors.get() == 0
    }

    /// Keeps the worker from exiting while a listener is open.
    pub fn hold_exit(&'static self) -> impl Drop {
        CountGuard::new(&self.acceptors, 1).notifying(&self.released)
    }

    /// Counts a connection that a task owns, until the guard is dropped.
    pub fn count_as_busy(&'static self) -> CountGuard<'static> {
        CountGuard::new(&self.busy, 1).notifying(&self.released)
    }

    /// Whether no new worker takes this listener over.
    pub fn is_abandoned(&self, listener: &conf::Listener) -> bool {
        let abandoned = self.abandoned.borrow();
        !abandoned.is_empty() && abandoned.contains(&listener.name())
    }

    /// Serves a connection until it is idle or ends, and then parks it or hands it over. `input` is what an older
    /// worker has read from it.
    pub async fn serve(&'static self, mut connection: Box<Connection>, input: Buffer) {
        let _busy = self.count_as_busy();
        let account = Account::open(connection.stream.io());
        let next = unless_aborted(pin!(front::serve(self.worker, &mut connection, input))).await;
        if account.close().is_err() {
            return connection.abort_for_memory();
        }
        match next {
            Some(Next::Idle) => self.park(connection),
            Some(Next::HandOver(input)) => Box::pin(self.hand_over(*connection, input)).await,
            Some(Next::Stream(admitted)) => Box::pin(self.open_tunnel(*connection, *admitted)).await,
            Some(Next::Close) | None => {}
        }
    }

    /// Serves a new connection, unless its client is past `server.max_client_connections`.
    pub async fn admit_and_serve(&'static self, mut connection: Box<Connection>) {
        if let Some(client) = connection.counted_address() {
            let _busy = self.count_as_busy();
            let Ok(permit) = self.worker.client_limit.admit(client).await else { return };
            connection.permit = permit;
        }
        self.serve(connection, Buffer::default()).await;
    }

    pub fn park(&self, connection: Box<Connection>) {
        if self.idle_list.borrow().has_expired(&connection, runtime::now()) || connection.stream.io().park().is_err() {
            return;
        }
        if self.worker.lifecycle.is_retired() && self.moves_while_idle(&connection) {
            self.handover.add_parked(connection.stream.io().as_fd().as_raw_fd());
        }
        let expiry = self.idle_list.borrow_mut().insert(connection);
        self.expire_by(expiry);
    }

    /// Frees descriptors after they have run out. Returns whether a connection was closed.
    pub fn make_room(&self) -> bool {
        self.worker.release_descriptors();
        self.close_longest_idle(MIN_IDLE)
    }

    /// Makes room under `max` by closing the connection that has been idle longest, over TCP or QUIC. Returns whether one
    /// had been idle for long enough.
    pub fn evict_idle(&self) -> bool {
        let over_tcp = self.idle_list.borrow().longest_idle_since().unwrap_or(NEVER);
        match self.quic.longest_idle_since() {
            Some(over_quic) if over_quic < over_tcp => self.quic.evict_longest_idle(MIN_IDLE),
            _ => self.close_longest_idle(MIN_IDLE),
        }
    }

    /// Closes the longest idle TCP connection if it has been idle for `at_least`. Returns whether it did.
    pub fn close_longest_idle(&self, at_least: Duration) -> bool {
        let mut idle_list = self.idle_list.borrow_mut();
        let is_due = idle_list.longest_idle_since().is_some_and(|since| since + at_least <= runtime::now());
        is_due && idle_list.pop_longest_idle().map(|connection| connection.dismiss()).is_some()
    }

    /// Starts a task for each parked HTTP/2 connection, so that it can send GOAWAY. A draining worker calls this.
    pub async fn wake_http2(&'static self) {
        let parked = self.idle_list.borrow().select(Connection::is_http2);
        for batch in parked.chunks(BATCH) {
            batch.iter().for_each(|&fd| self.wake(fd));
            runtime::yield_now().await;
        }
    }

    /// Schedules the next check for expired connections no later than `expiry`.
    pub fn expire_by(&self, expiry: Time) {
        if expiry < self.next_expiry.get() {
            self.next_expiry.set(expiry);
            self.expiry_moved.notify();
        }
    }

    /// Starts a task for a connection or a tunnel, if it is still parked.
    #[inline]
    fn wake(&'static self, fd: RawFd) {
        let connection = self.idle_list.borrow_mut().remove(fd);
        match connection {
            Some(connection) => runtime::start(|| self.serve(connection, Buffer::default())),
            None => self.wake_tunnel(fd),
        }
    }

    async fn wake_readable(&'static self) {
        loop {
            for _ in 0..BATCH {
                self.wake(runtime::next_readable().await);
            }
            runtime::yield_now().await;
        }
    }

    async fn close_expired(&'static self) {
        loop {
            let expiry = self.next_expiry.get();
            let moved = self.expiry_moved.wait_until(|| self.next_expiry.get() != expiry);
            future::or(runtime::sleep_until(expiry), moved).await;
            let pop = || self.idle_list.borrow_mut().pop_expired(runtime::now());
            // An HTTP/2 connection needs a task, which sees that it has expired, sends GOAWAY and lingers.
            for connection in std::iter::from_fn(pop).take(BATCH).filter(|connection| connection.is_http2()) {
                runtime::start(|| self.serve(connection, Buffer::default()));
            }
            self.next_expiry.set(self.idle_list.borrow().next_expiry().unwrap_or(NEVER));
            self.released.notify();
            runtime::yield_now().await;
        }
    }

    /// Answers the demands of requests that wait for a descriptor.
    async fn free_descriptors(&self) {
        loop {
            let Demand { needed, waited } = self.worker.descriptors.next_demand().await;
            let is_overbooked = self.max > self.capacity && self.count() > self.capacity;
            self.worker.descriptors.set_timeout(if is_overbooked { OVERBOOKED_TIMEOUT } else { DESCRIPTOR_TIMEOUT });
            self.worker.release_descriptors();
            // Other requests usually end soon, so a client loses its idle connection only for a request that has waited.
            for _ in (0..needed).take_while(|_| waited >= MIN_IDLE && !net::has_descriptors(needed)) {
                log!(Warn, "requests wait for descriptors, and idle connections close; raise the limit on open files");
                if !self.close_longest_idle(MIN_IDLE) {
                    break;
                }
            }
        }
    }
}
