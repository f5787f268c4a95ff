//! Both ends of an upgrade: the state that the old binary passes on, and how the new one resumes from it.

use anyhow::Result;
use ipc::Time;

use super::{Daemon, cache::ResponseCache, certificates::Certificates};
use crate::{
    child::WorkerChannels,
    control::ControlClients,
    inherited_fds::InheritedFds,
    listeners::QuicSockets,
    shared::SharedState,
    sockets::Sockets,
    supervisor::{Event, Supervisor},
    upgrade::UpgradeState,
};

/// Takes over the server from the binary before an upgrade, and runs it until it stops.
pub fn take_over(state: UpgradeState) -> Result<()> {
    let mut daemon = Daemon {
        supervisor: Supervisor::restore(state.supervisor, Time::exact()),
        sockets: Sockets::restore(state.sockets)?,
        quic: QuicSockets::restore(state.quic)?,
        channels: WorkerChannels::restore(state.channels)?,
        clients: ControlClients::restore(state.clients)?,
        shared: state.shared,
        cache: ResponseCache::new(state.cache_helper),
        certificates: Certificates::new(state.certificate_helper),
        ..Daemon::new(state.source, state.binary)?
    };
    // This prepares the config, which the commands need.
    daemon.handle_event(Event::Tick);
    daemon.resume_commands();
    daemon.run()
}

impl Daemon {
    /// Returns the state to pass to the new binary at an upgrade, and the descriptors that it refers to.
    pub(super) fn state(&self) -> (UpgradeState<&SharedState>, InheritedFds<'_>) {
        let mut fds = InheritedFds::default();
        let state = UpgradeState {
            source: self.source.clone(),
            binary: self.binary.clone(),
            supervisor: self.supervisor.save(),
            sockets: self.sockets.save(&mut fds),
            quic: self.quic.save(&mut fds),
            channels: self.channels.save(&mut fds),
            clients: self.clients.save(&mut fds),
            certificate_helper: self.certificates.helper.pid(),
            cache_helper: self.cache.helper.pid(),
            shared: &self.shared,
        };
        (state, fds)
    }

    /// Lets an upgrade go on after its dry run, once no connection or message is on its way through the master.
    pub(super) fn exec_if_ready(&mut self) {
        if self.exec_pending && self.handover.is_empty() && self.exited.is_empty() && !self.channels.has_output() {
            self.exec_pending = false;
            self.handle_event(Event::DryRunEnded(Ok(())));
        }
    }
}
