//! Connects the table of permits to the workers' channels.

use ipc::{PermitRequest, Time, ToWorker};

use super::Daemon;
use crate::supervisor::Pid;

impl Daemon {
    pub(super) fn on_permit_requests(&mut self, pid: Pid, requests: &[PermitRequest]) {
        let (workers, now) = (self.supervisor.serving().count(), Time::exact());
        requests.iter().for_each(|request| self.shared.permits.request(pid, request, workers, now));
    }

    /// Ends the recalls that have timed out, and sends each worker one message with all its grants and recalls.
    pub(super) fn send_permits(&mut self) {
        self.shared.permits.expire(self.supervisor.serving().count(), Time::exact());
        for (pid, update) in self.shared.permits.take_updates() {
            self.channels.send(pid, &ToWorker::Permits(update), Vec::new());
        }
    }
}
