//! Keeps the workers' TLS ticket keys current.

use ipc::Time;

use super::Daemon;

impl Daemon {
    /// Rotates the TLS ticket keys if that is due, and sends them to the workers that use TLS.
    pub(super) fn rotate_ticket_keys(&mut self) {
        if self.shared.tickets.rotate(Time::exact()) {
            for pid in self.channels.pids(|info| info.ticket_keys) {
                self.channels.send(pid, &self.shared.tickets.message(), Vec::new());
            }
        }
    }
}
