//! The UDP flows of one listening socket, by client address, with a cap on their number.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use conf::Site;
use hashlink::LinkedHashMap;
use ipc::HandedFlow;

use super::{End, Session, flow::Flow};
use crate::{
    context::Worker,
    log::log,
    net::{MAX_DATAGRAM, UdpConnection, UdpListener, UdpPath},
    runtime::{self, TaskId},
};

/// At the cap, a flow that has been idle for this long makes room for a new one. So forged senders can neither keep
/// new clients out for a whole timeout, nor push out a flow that is in use.
const MIN_IDLE: Duration = Duration::from_secs(1);

/// A listening socket and its flows.
pub struct FlowTable {
    worker: &'static Worker,
    site: &'static Site,
    pub socket: UdpListener,
    max_flows: usize,
    /// Least recently used first.
    flows: RefCell<LinkedHashMap<UdpPath, Flow>>,
    /// Holds one datagram between its receipt and its sending, which never waits.
    scratch: RefCell<Box<[u8]>>,
}

impl FlowTable {
    pub fn new(worker: &'static Worker, site: &'static Site, socket: UdpListener, max_flows: usize) -> Self {
        let scratch = RefCell::new(vec![0; MAX_DATAGRAM].into());
        Self { worker, site, socket, max_flows, flows: RefCell::default(), scratch }
    }

    pub fn len(&self) -> usize {
        self.flows.borrow().len()
    }

    /// Relays one datagram from a client.
    pub fn poll_relay(self: &Rc<Self>) -> Poll<io::Result<()>> {
        let mut scratch = self.scratch.borrow_mut();
        let (length, path) = ready!(self.socket.poll_receive(&mut scratch))?;
        let datagram = &scratch[..length];
        // The guards are asked each time, since a list in a file may have changed.
        let is_allowed = Session::is_allowed(self.site, path.client.ip());
        let sent = self.flows.borrow_mut().to_back(&path).map(|flow| match is_allowed {
            true => flow.send(datagram),
            false => Err(End::Denied),
        });
        match sent {
            Some(Ok(())) => {}
            Some(Err(end @ (End::UpstreamReset | End::Removed))) => {
                self.close(path, end);
                self.open(path, datagram, is_allowed);
            }
            Some(Err(end)) => self.close(path, end),
            None => self.open(path, datagram, is_allowed),
        }
        Poll::Ready(Ok(()))
    }

    fn open(self: &Rc<Self>, path: UdpPath, datagram: &[u8], is_allowed: bool) {
        let session = Session::begin(self.worker, self.site, Some(path.client), None);
        if !is_allowed {
            session.finish(End::Denied);
        } else if !self.make_room() {
            let (client, max) = (session.subject(), self.max_flows);
            log!(
                Warn,
                request = &client,
                "dropped a datagram: {max} flows are in use (max_flows, or the limit on open files)"
            );
            session.finish(End::Full);
        } else if let Some(flow) = Flow::open(session, &self.socket, path, datagram) {
            self.insert(path, flow);
        }
    }

    /// Returns whether one more flow fits. It may close the longest idle one for that.
    fn make_room(&self) -> bool {
        if self.len() < self.max_flows {
            return true;
        }
        let oldest = self.flows.borrow().front().map(|(&path, flow)| (path, flow.session.active));
        let idle = oldest.filter(|&(_, active)| active + MIN_IDLE <= runtime::now());
        idle.map(|(path, _)| self.close(path, End::Evicted)).is_some()
    }

    /// Adds a flow, and starts the task that relays its backend's datagrams.
    fn insert(self: &Rc<Self>, path: UdpPath, flow: Flow) {
        self.flows.borrow_mut().insert(path, flow);
        let table = Rc::downgrade(self);
        runtime::spawn(poll_fn(move |_| table.upgrade().map_or(Poll::Ready(()), |table| table.poll_flow(path))));
    }

    /// Relays the datagrams of one flow's backend. Only that flow's task may call it.
    fn poll_flow(&self, path: UdpPath) -> Poll<()> {
        let (mut flows, task) = (self.flows.borrow_mut(), TaskId::current());
        // The flow may have ended, and a new one with a task of its own may have its path.
        let Some(flow) = flows.get_mut(&path).filter(|flow| flow.task.is_none_or(|owner| owner == task)) else {
            return Poll::Ready(());
        };
        flow.task = Some(task);
        let active = flow.session.active;
        let end = flow.poll(&self.socket, path, &mut self.scratch.borrow_mut());
        if flow.session.active != active {
            flows.to_back(&path);
        }
        drop(flows);
        end.map(|end| self.close(path, end))
    }

    fn close(&self, path: UdpPath, end: End) {
        let flow = self.flows.borrow_mut().remove(&path);
        if let Some(flow) = flow {
            flow.task.into_iter().for_each(TaskId::wake);
            flow.session.finish(end);
        }
    }

    /// Closes the longest idle flow. Returns whether there was one.
    pub fn close_oldest(&self, end: End) -> bool {
        let oldest = self.flows.borrow().front().map(|(&path, _)| path);
        oldest.map(|path| self.close(path, end)).is_some()
    }

    /// Removes the longest idle flow for a handover. It counts against its backend until the session is dropped.
    pub fn take_oldest(&self) -> Option<(HandedFlow, OwnedFd, Session)> {
        let (UdpPath { client, local }, flow) = self.flows.borrow_mut().pop_front()?;
        flow.task.into_iter().for_each(TaskId::wake);
        let handed = HandedFlow { client, local, owed: flow.owed, session: flow.session.describe() };
        Some((handed, flow.socket.into_fd(), flow.session))
    }

    /// Continues a flow of an older worker. It ends if its backend has left the upstream, since a flow that is never
    /// idle would otherwise stay there for good.
    pub fn adopt(self: &Rc<Self>, HandedFlow { client, local, owed, session }: HandedFlow, socket: OwnedFd) {
        let (path, session) =
            (UdpPath { client, local }, Session::resume(self.worker, self.site, Some(client), &session));
        if !Session::is_allowed(self.site, client.ip()) {
            session.finish(End::Denied);
        } else if session.server().is_none() || self.flows.borrow().contains_key(&path) {
            session.finish(End::Removed);
        } else if let Ok(socket) = UdpConnection::new(socket) {
            if self.len() >= self.max_flows {
                self.close_oldest(End::Evicted);
            }
            self.insert(path, Flow::resume(session, &self.socket, path, socket, owed));
        } else {
            session.finish(End::Full);
        }
    }
}
