//! Schedules active health checks. One worker runs them, and the master relays the results to the others.

use std::rc::Rc;

use ipc::{HealthUpdate, ToMaster};

use super::{Cluster, Server, ServerPools};
use crate::{lifecycle::Phase, log::log, runtime};

/// Bounds the `connect` calls in one turn of the loop.
const STARTS_PER_TURN: usize = 32;

impl<P: ServerPools> Cluster<P> {
    /// Keeps one task checking each server, including those that later lookups add.
    ///
    /// `check` runs one check in the upstream's protocol. It returns `None` if this worker lacked the resources for it.
    pub async fn probe(
        &'static self,
        config: &'static conf::HealthCheck,
        check: impl AsyncFn(&Server<P>) -> Option<Result<(), String>> + Copy + 'static,
    ) {
        let unwatched = || {
            let mut servers = self.servers();
            servers.retain(|server| !server.is_watched.replace(true));
            Some(servers).filter(|servers| !servers.is_empty())
        };
        let watch = async move |server: Rc<Server<P>>| {
            while self.lifecycle.phase() == Phase::Serving && !server.is_removed.get() {
                let next = runtime::now() + config.every;
                if server.is_in_service()
                    && let Some(error) = check(&server).await.map(Result::err)
                    && server.health.record_check(error.clone(), config)
                {
                    self.publish(&server, error);
                }
                runtime::sleep_until(next).await;
            }
        };
        loop {
            for batch in self.resolved.wait_for(unwatched).await.chunks(STARTS_PER_TURN) {
                batch.iter().cloned().for_each(|server| runtime::spawn(async move { watch(server).await }));
                runtime::yield_now().await;
            }
        }
    }

    /// Applies a change of health, and sends it to the other workers.
    fn publish(&self, server: &Server<P>, error: Option<String>) {
        let (initial, name) = (!server.health.has_check_result(), self.describe(server));
        match &error {
            None if initial => {}
            None => log!(Info, "{name} passes its health check again"),
            Some(error) => {
                log!(Warn, "{name} fails its health check, and gets no requests if others can serve: {error}")
            }
        }
        let update = HealthUpdate {
            upstream: self.config.name.clone(),
            server: server.label.to_string(),
            healthy: error.is_none(),
            error,
            initial,
            since_ms: runtime::now().as_micros() / 1000,
        };
        self.apply_update(&update);
        self.master.send(&ToMaster::HealthUpdate(update));
    }
}
