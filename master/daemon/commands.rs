//! Dispatches the commands that arrive on the control socket.

use super::{Daemon, stats::Requester};
use crate::{control::Request, supervisor::Event};

impl Daemon {
    /// Starts the work for a command. Whatever finishes that work must answer it through `self.clients`.
    pub(super) fn on_command(&mut self, request: Request) {
        match request {
            Request::Job(job) => self.handle_event(Event::Requested(job)),
            Request::Purge(purges) => self.cache.queue_purge(purges),
            Request::Stop => self.handle_event(Event::Stop),
            Request::RenewCertificate(name) => self.certificates.request_renewal(name),
            Request::Status => self.stats.request(Requester::ControlSocket),
            Request::Drain { .. } | Request::Undrain { .. } => self.begin_drain_command(request),
        }
    }

    /// Starts again the commands that an upgrade has interrupted. The supervisor's own survive in its saved state.
    pub(super) fn resume_commands(&mut self) {
        let pending = self.clients.pending().filter(|request| !matches!(request, Request::Job(_) | Request::Stop));
        for request in pending.cloned().collect::<Vec<_>>() {
            self.on_command(request);
        }
    }
}
