//! Reaps the master's children, and frees what it has kept for a worker that has exited.

use ipc::Time;

use super::Daemon;
use crate::{
    child,
    supervisor::{Event, Pid},
};

impl Daemon {
    /// Reaps every child that has exited. As a container's PID 1, the master also inherits unrelated orphans.
    pub(super) fn reap(&mut self) {
        while let Some((pid, how)) = child::reap() {
            match self.dry_run.as_mut().and_then(|dry_run| dry_run.exited(pid, &how)) {
                Some(Ok(())) => self.exec_pending = true,
                Some(failure) => self.handle_event(Event::DryRunEnded(failure)),
                None if self.certificates.helper.on_exit(pid, &how, &mut self.log) => {}
                None if self.cache.helper.on_exit(pid, &how, &mut self.log) => {}
                None => drop(self.exited.insert(pid, how)),
            }
        }
        for (pid, how) in self.exited.clone() {
            while self.should_read(pid) && self.read_worker(pid) {}
            if self.should_read(pid) || !self.channels.contains(pid) {
                self.forget_worker(pid);
                self.handle_event(Event::Exited(pid, how));
            }
        }
    }

    fn forget_worker(&mut self, pid: Pid) {
        self.exited.remove(&pid);
        self.channels.remove(pid);
        self.handover.forget(pid);
        self.stats.stop_waiting_for(pid);
        self.shared.metrics.forget(pid);
        self.shared.permits.forget(pid, self.supervisor.serving().count(), Time::exact());
    }
}
