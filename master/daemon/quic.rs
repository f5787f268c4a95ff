//! Keeps the steering of QUIC packets in step with the workers that exist.

use conf::Level;
use ipc::Time;

use super::Daemon;

impl Daemon {
    /// Sends new QUIC clients to the serving generation, and no packet to a worker that has exited for good. A slot of
    /// the serving or the starting generation always counts, since its packets can wait for its next worker.
    pub(super) fn steer_quic(&mut self) {
        let (serving, starting) = (self.supervisor.generation(), self.pending.as_ref().map(|(next, _)| next.number));
        let is_read = |generation, slot| {
            let is_replaced = (generation == serving || Some(generation) == starting) && !self.supervisor.is_stopping();
            is_replaced
                || self.supervisor.workers().iter().any(|worker| (worker.generation, worker.slot) == (generation, slot))
        };
        if let Err(error) = self.quic.update(serving, is_read, Time::exact()) {
            self.log.write(Level::Error, &format!("HTTP/3 packets may reach the wrong worker: {error}"));
        }
    }
}
