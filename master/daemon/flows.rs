//! Passes UDP flows from an old worker to the new one that reads the same listening socket.

use std::os::fd::OwnedFd;

use ipc::{FlowMessage, ToWorker};

use super::Daemon;
use crate::{listeners::Listeners, supervisor::Pid};

impl Daemon {
    /// Returns the message that makes a new worker wait for the flows of those UDP sockets in `next` that older workers
    /// are reading.
    pub(super) fn await_flows(&self, next: &Listeners) -> Option<ToWorker> {
        let in_use = |&socket: &u64| self.reader_of(socket).is_some();
        let sockets: Vec<_> = next.udp_sockets().map(|(socket, _)| socket).filter(in_use).collect();
        (!sockets.is_empty()).then_some(ToWorker::Flows(FlowMessage::Await(sockets)))
    }

    pub(super) fn relay_flows(&mut self, from: Pid, message: FlowMessage, descriptors: Vec<OwnedFd>) {
        match message {
            FlowMessage::Batch { socket, .. } => match self.reader_of(socket).filter(|&pid| pid != from) {
                Some(pid) => self.channels.send(pid, &ToWorker::Flows(message), descriptors),
                None => self.channels.send(from, &ToWorker::Flows(FlowMessage::Adopted(socket)), Vec::new()),
            },
            FlowMessage::Adopted(_) => self.channels.broadcast(from, &ToWorker::Flows(message)),
            FlowMessage::Await(_) => {}
        }
    }

    /// Returns the serving worker that has a UDP socket.
    fn reader_of(&self, socket: u64) -> Option<Pid> {
        let (_, slot) = self.sockets.listeners.udp_sockets().find(|&(id, _)| id == socket)?;
        self.supervisor.serving().find(|worker| worker.slot == slot).map(|worker| worker.pid)
    }
}
