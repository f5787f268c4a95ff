//! Reads the sockets of UDP streams, and at a reload passes their flows on. See [`FlowMessage`] for the protocol.

use std::{cell::RefCell, future::poll_fn, io, iter, os::fd::OwnedFd, rc::Rc, time::Duration};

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
    tables: RefCell<Vec<Rc<FlowTable>>>,
    /// The sockets whose flows are still with an older worker.
    awaited: RefCell<Vec<u64>>,
    /// The sockets whose last batch of flows the new worker has yet to confirm.
    unconfirmed: RefCell<Vec<u64>>,
    changed: Event,
}

impl Datagrams {
    /// Returns the number of flows.
    pub fn len(&self) -> usize {
        self.tables.borrow().iter().map(|table| table.len()).sum()
    }

    /// Closes a socket that has no flows left. An old worker may live on for long, and must not keep a removed port bound.
    fn close(&self, table: Rc<FlowTable>) {
        self.tables.borrow_mut().retain(|other| !Rc::ptr_eq(other, &table));
        Rc::into_inner(table).into_iter().for_each(|table| table.socket.close());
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
        let table = Rc::new(FlowTable::new(self.worker, site, UdpListener::new(socket)?, max_flows));
        self.datagrams.tables.borrow_mut().push(Rc::clone(&table));
        let (lifecycle, cluster) = (self.worker.lifecycle, self.worker.upstreams.all[stream.upstream].cluster);
        // The reload ends only when the flows have moved, so that the next one finds them all in one worker.
        let holds = (self.hold_exit(), lifecycle.hold());
        runtime::spawn(async move {
            let relay = async {
                let has_flows = || !self.datagrams.awaited.borrow().contains(&table.socket.id);
                self.datagrams.changed.wait_until(has_flows).or(runtime::sleep(FLOWS_TIMEOUT)).await;
                cluster.wait_for_names(&site.settings.timeouts, |server| !server.config.backup).await;
                relay(&table, listener).await;
            };
            future::or(lifecycle.draining(), relay).await;
            match lifecycle.phase() {
                Phase::HandingOver if self.is_abandoned(listener) => close_flows(&table, End::Removed).await,
                Phase::HandingOver => self.hand_over_flows(&table).await,
                _ => close_flows(&table, End::Stopped).await,
            }
            self.datagrams.close(table);
            drop(holds);
        });
        Ok(())
    }

    pub fn on_flow_message(&self, message: FlowMessage, descriptors: Vec<OwnedFd>) {
        let datagrams = &self.datagrams;
        match message {
            FlowMessage::Await(sockets) => *datagrams.awaited.borrow_mut() = sockets,
            FlowMessage::Batch { socket: id, flows, is_last } => {
                if let Some(table) = datagrams.tables.borrow().iter().find(|table| table.socket.id == id) {
                    flows.into_iter().zip(descriptors).for_each(|(flow, backend)| table.adopt(flow, backend));
                }
                datagrams.awaited.borrow_mut().retain(|&awaited| !is_last || awaited != id);
                self.worker.master.send(&ToMaster::Flows(FlowMessage::Adopted(id)));
            }
            FlowMessage::Adopted(id) => datagrams.unconfirmed.borrow_mut().retain(|&other| other != id),
        }
        datagrams.changed.notify();
    }

    async fn hand_over_flows(&self, table: &FlowTable) {
        let (datagrams, socket) = (&self.datagrams, table.socket.id);
        let is_confirmed = || !datagrams.unconfirmed.borrow().contains(&socket);
        loop {
            let batch = iter::from_fn(|| table.take_oldest()).take(BATCH);
            let (flows, (descriptors, _sessions)): (Vec<_>, (Vec<_>, Vec<_>)) =
                batch.map(|(flow, backend, session)| (flow, (Rc::new(backend), session))).unzip();
            let is_last = table.len() == 0;
            let message = FlowMessage::Batch { socket, flows, is_last };
            self.worker.master.send_with(&ToMaster::Flows(message), descriptors);
            datagrams.unconfirmed.borrow_mut().push(socket);
            datagrams.changed.wait_until(is_confirmed).or(runtime::sleep(CONFIRM_TIMEOUT)).await;
            if is_last || !is_confirmed() {
                return close_flows(table, End::Stopped).await;
            }
        }
    }
}

async fn relay(table: &Rc<FlowTable>, listener: &conf::Listener) {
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
