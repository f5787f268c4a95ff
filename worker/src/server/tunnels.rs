//! A worker's TCP streams. One has a task while it moves bytes, and is parked with no task, buffer or pipe otherwise.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    mem,
    os::fd::{AsFd, AsRawFd, RawFd},
    pin::pin,
    task::Poll,
};

use futures_lite::future;

use super::{Connections, connections::NEVER};
use crate::{
    front::{Admitted, Connection},
    lifecycle::Phase,
    log::log,
    runtime::{
        self, CountGuard, Event, Time,
        memory::{Account, unless_aborted},
    },
    streams::{Backlogs, End, Tunnel},
};

/// How many slots a sweep looks at in one turn, and how many tunnels it may close in one.
const SLOTS_PER_TURN: usize = 4096;
const CLOSES_PER_TURN: usize = 128;
/// An idle tunnel is closed up to one part in this many of its timeout late, which bounds how often a sweep runs.
const SWEEPS_PER_TIMEOUT: u32 = 16;

/// What a descriptor is to the parked tunnels.
#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Client(Box<Tunnel>),
    /// The backend's side of the tunnel with this client. A stale entry causes only a spurious wake-up.
    Backend(RawFd),
}

/// The TCP streams of a worker. They are in no list by age, since each message would have to reorder it.
pub struct Tunnels {
    /// Indexed by descriptor.
    slots: RefCell<Vec<Slot>>,
    /// The number of tunnels, parked or not.
    count: Cell<usize>,
    /// The number of clients whose backend is being connected to.
    opening: Cell<usize>,
    next_sweep: Cell<Time>,
    sweep_moved: Event,
}

/// Why a tunnel's task stops moving bytes.
enum Next {
    Park,
    HandOver,
    Close(End),
}

impl Tunnels {
    pub fn new() -> Self {
        Self {
            slots: RefCell::default(),
            count: Cell::new(0),
            opening: Cell::new(0),
            next_sweep: Cell::new(NEVER),
            sweep_moved: Event::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.count.get()
    }

    pub fn backend_sockets(&self) -> usize {
        self.count.get() + self.opening.get()
    }

    /// Returns the client's descriptor of each parked tunnel that passes `filter`.
    pub fn select(&self, filter: impl Fn(&Tunnel) -> bool) -> Vec<RawFd> {
        let passes = |slot: &Slot| matches!(slot, Slot::Client(tunnel) if filter(tunnel));
        self.slots.borrow().iter().zip(0..).filter(|(slot, _)| passes(slot)).map(|(_, fd)| fd).collect()
    }

    #[inline]
    fn insert(&self, tunnel: Box<Tunnel>) {
        self.sweep_by(tunnel.session.expiry());
        let [client, backend] = tunnel.sides.each_ref().map(|side| side.io().as_fd().as_raw_fd());
        let mut slots = self.slots.borrow_mut();
        if slots.len() <= client.max(backend) as usize {
            slots.resize_with(client.max(backend) as usize + 1, Slot::default);
        }
        slots[backend as usize] = Slot::Backend(client);
        slots[client as usize] = Slot::Client(tunnel);
    }

    /// Takes out the parked tunnel that has this descriptor on either side.
    #[inline]
    fn remove(&self, fd: RawFd) -> Option<Box<Tunnel>> {
        let mut slots = self.slots.borrow_mut();
        let client = if let Slot::Backend(client) = *slots.get(fd as usize)? { client } else { fd };
        match mem::take(&mut slots[client as usize]) {
            Slot::Client(tunnel) => Some(tunnel),
            other => {
                slots[client as usize] = other;
                None
            }
        }
    }

    #[inline]
    fn sweep_by(&self, time: Time) {
        if time < self.next_sweep.get() {
            self.next_sweep.set(time);
            self.sweep_moved.notify();
        }
    }
}

impl Connections {
    /// Connects an admitted client to a backend of its stream.
    pub async fn open_tunnel(&'static self, connection: Connection, Admitted { mut session, addresses }: Admitted) {
        let _opening = CountGuard::new(&self.tunnels.opening, 1);
        match session.connect(addresses).await {
            Ok(backend) => {
                let tunnel = Tunnel::new(session, connection.listener, connection.stream, backend);
                self.add_tunnel(tunnel, Backlogs::default());
            }
            Err(end) => session.finish(end),
        }
    }

    pub fn add_tunnel(&'static self, tunnel: Box<Tunnel>, backlogs: Backlogs) {
        self.tunnels.count.update(|count| count + 1);
        runtime::start(|| self.relay(tunnel, backlogs));
    }

    /// Starts a task for the tunnel with this descriptor, if it is parked.
    #[inline]
    pub fn wake_tunnel(&'static self, fd: RawFd) {
        if let Some(tunnel) = self.tunnels.remove(fd) {
            runtime::start(|| self.relay(tunnel, Backlogs::default()));
        }
    }

    /// Ends the parked tunnels of an overdue worker, so that each gets its line in the log before the exit.
    pub async fn cut_off_tunnels(&'static self) {
        for batch in self.tunnels.select(|_| true).chunks(CLOSES_PER_TURN) {
            batch.iter().for_each(|&fd| self.wake_tunnel(fd));
            runtime::yield_now().await;
        }
        runtime::yield_now().await;
    }

    /// Closes the parked tunnels that have been silent for `timeouts.tunnel`.
    pub async fn sweep_tunnels(&'static self) {
        let tunnels = &self.tunnels;
        loop {
            tunnels.sweep_moved.wait_until(|| runtime::poll_until(tunnels.next_sweep.get()).is_ready()).await;
            tunnels.next_sweep.set(NEVER);
            let (slots, mut work) = (tunnels.slots.borrow().len(), 0);
            for fd in 0..slots {
                if work >= SLOTS_PER_TURN {
                    runtime::yield_now().await;
                    work = 0;
                }
                work += 1;
                let (expiry, timeout) = match &tunnels.slots.borrow()[fd] {
                    Slot::Client(tunnel) => (tunnel.session.expiry(), tunnel.session.site.settings.timeouts.tunnel),
                    _ => continue,
                };
                if expiry <= runtime::now() {
                    self.wake_tunnel(fd as RawFd);
                    work += SLOTS_PER_TURN / CLOSES_PER_TURN;
                } else {
                    tunnels.sweep_by(expiry.max(runtime::now() + timeout / SWEEPS_PER_TIMEOUT));
                }
            }
        }
    }

    /// Moves a tunnel's bytes until it is idle or ends, and then parks, closes or hands it over.
    async fn relay(&'static self, mut tunnel: Box<Tunnel>, mut backlogs: Backlogs) {
        let account = Account::open(tunnel.sides[0].io());
        let next = {
            let work = poll_fn(|_| self.poll_tunnel(&mut tunnel, &mut backlogs));
            // This is polled, and so costs something, only if the tunnel has to wait. It never completes.
            let watch = async {
                self.worker.lifecycle.watch().await;
                Next::Park
            };
            unless_aborted(pin!(future::or(work, watch))).await
        };
        match next.filter(|_| account.close().is_ok()) {
            Some(Next::Park) if tunnel.park().is_ok() => return self.tunnels.insert(tunnel),
            Some(Next::HandOver) => match tunnel.describe(&mut backlogs) {
                Ok(handed) => self.handover.push_tunnel(*tunnel, handed),
                Err(_) => tunnel.close(End::CutOff).await,
            },
            Some(Next::Close(end)) => {
                drop(backlogs);
                tunnel.close(end).await;
            }
            Some(Next::Park) => tunnel.close(End::CutOff).await,
            None => {
                let client = tunnel.session.subject();
                log!(
                    Warn,
                    request = &client,
                    "closed a stream: it held the most as server.max_buffer_memory was reached"
                );
                tunnel.close(End::CutOff).await;
            }
        }
        self.tunnels.count.update(|count| count - 1);
        self.released.notify();
    }

    #[inline]
    fn poll_tunnel(&self, tunnel: &mut Tunnel, backlogs: &mut Backlogs) -> Poll<Next> {
        let lifecycle = self.worker.lifecycle;
        if lifecycle.is_retired() && lifecycle.phase() == Phase::HandingOver && tunnel.can_move() {
            return Poll::Ready(Next::HandOver);
        }
        Poll::Ready(match (tunnel.poll(backlogs), lifecycle.is_overdue()) {
            (Poll::Ready(Some(end)), _) => Next::Close(end),
            (Poll::Ready(None), true) => Next::Close(End::Stopped),
            (Poll::Ready(None), false) if tunnel.session.expiry() <= runtime::now() => Next::Close(End::Idle),
            (Poll::Ready(None), false) => Next::Park,
            (Poll::Pending, true) => Next::Close(End::CutOff),
            (Poll::Pending, false) => return Poll::Pending,
        })
    }
}
