//! Reads the sockets of UDP streams, and at a reload passes their flows on. See [`FlowMessage`] for the protocol.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io, iter,
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use futures_lite::{FutureExt, future};
use ipc::{FlowMessage, ToMaster};

use super::Connections;
use crate::{
    lifecycle::Phase,
    log::log,
    net::UdpListener,
    runtime::{self, Event},
    streams::{End, FlowTable},
};

/// The most flows in one message, and the most that are closed in one turn.
const BATCH: usize = 200;
/// How long a new worker leaves a socket unread for an old one that may have crashed.
const FLOWS_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);
const ERROR_PAUSE: Duration = Duration::from_millis(25);

/// The UDP sockets of a worker.
#[derive(Default)]
pub struct Datagrams {
    sockets: RefCell<Vec<&'static Socket>>,
    /// The sockets whose flows are still with an older worker.
    awaited: RefCell<Vec<u64>>,
    changed: Event,
}

/// One UDP socket, with the state of its handover.
struct Socket {
    table: FlowTable,
    /// Whether the new worker has yet to confirm a batch.
    is_unconfirmed: Cell<bool>,
}

impl Datagrams {
    /// Returns the number of flows.
    pub fn len(&self) -> usize {
        self.sockets.borrow().iter().map(|socket| socket.table.len()).sum()
    }

    fn find(&self, id: u64) -> Option<&'static Socket> {
        self.sockets.borrow().iter().copied().find(|socket| socket.table.socket.id == id)
    }
}

impl Connections {
    /// Starts to serve a UDP socket. `sharers` is the number of such sockets in this worker.
    pub fn serve_udp(
        &'static self,
        socket: OwnedFd,
        listener: &'static conf::Listener,
        sharers: usize,
    ) -> io::Result<()> {
        let site = listener.hosts.only().map(|index| &self.worker.prepared.config.sites[index]);
        let Some((site, stream)) = site.and_then(|site| Some((site, site.stream.as_deref()?))) else { return Ok(()) };
        // A sender can be forged, so flows leave half of the descriptors to connections.
        let max_flows = stream.udp.map_or(0, |udp| udp.max_flows).min(self.capacity / 2 / sharers).max(1);
        let table = FlowTable::new(self.worker, site, UdpListener::new(socket)?, max_flows);
        let socket: &Socket = Box::leak(Box::new(Socket { table, is_unconfirmed: Cell::new(false) }));
        self.datagrams.sockets.borrow_mut().push(socket);
        let (lifecycle, cluster) = (self.worker.lifecycle, self.worker.upstreams.all[stream.upstream].cluster);
        // The reload ends only when the flows have moved, so that the next one finds them all in one worker.
        let holds = (self.hold_exit(), lifecycle.hold());
        runtime::spawn(async move {
            let relay = async {
                let has_flows = || !self.datagrams.awaited.borrow().contains(&socket.table.socket.id);
                self.datagrams.changed.wait_until(has_flows).or(runtime::sleep(FLOWS_TIMEOUT)).await;
                cluster.wait_for_names(&site.settings.timeouts, |server| !server.config.backup).await;
                relay(&socket.table, listener).await;
            };
            future::or(lifecycle.draining(), relay).await;
            match lifecycle.phase() {
                Phase::HandingOver if self.is_abandoned(listener) => close_flows(&socket.table, End::Removed).await,
                Phase::HandingOver => self.hand_over_flows(socket).await,
                _ => close_flows(&socket.table, End::Stopped).await,
            }
            drop(holds);
        });
        Ok(())
    }

    pub fn on_flow_message(&self, message: FlowMessage, descriptors: Vec<OwnedFd>) {
        let datagrams = &self.datagrams;
        match message {
            FlowMessage::Await(sockets) => *datagrams.awaited.borrow_mut() = sockets,
            FlowMessage::Batch { socket: id, flows, is_last } => {
                if let Some(socket) = datagrams.find(id) {
                    flows.into_iter().zip(descriptors).for_each(|(flow, backend)| socket.table.adopt(flow, backend));
                }
                datagrams.awaited.borrow_mut().retain(|&awaited| !is_last || awaited != id);
                self.worker.master.send(&ToMaster::Flows(FlowMessage::Adopted(id)));
            }
            FlowMessage::Adopted(id) => datagrams.find(id).into_iter().for_each(|it| it.is_unconfirmed.set(false)),
        }
        datagrams.changed.notify();
    }

    async fn hand_over_flows(&self, socket: &Socket) {
        loop {
            let batch = iter::from_fn(|| socket.table.take_oldest()).take(BATCH);
            let (flows, (descriptors, _sessions)): (Vec<_>, (Vec<_>, Vec<_>)) =
                batch.map(|(flow, backend, session)| (flow, (Rc::new(backend), session))).unzip();
            let is_last = socket.table.len() == 0;
            let message = FlowMessage::Batch { socket: socket.table.socket.id, flows, is_last };
            self.worker.master.send_with(&ToMaster::Flows(message), descriptors);
            socket.is_unconfirmed.set(true);
            self.datagrams
                .changed
                .wait_until(|| !socket.is_unconfirmed.get())
                .or(runtime::sleep(CONFIRM_TIMEOUT))
                .await;
            if is_last || socket.is_unconfirmed.get() {
                return close_flows(&socket.table, End::Stopped).await;
            }
        }
    }
}

async fn relay(table: &'static FlowTable, listener: &conf::Listener) {
    loop {
        if let Err(error) = poll_fn(|_| table.poll_relay()).await {
            log!(Warn, "cannot receive on {}: {error}", listener.name());
            runtime::sleep(ERROR_PAUSE).await;
        }
    }
}

async fn close_flows(table: &FlowTable, end: End) {
    while (0..BATCH).all(|_| table.close_oldest(end)) {
        runtime::yield_now().await;
    }
}
