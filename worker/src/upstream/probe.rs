//! Active health checks. One worker runs them, and the master relays its verdicts to the others.

use std::rc::Rc;

use conf::{HealthCheck, Timeouts};
use ipc::{HealthUpdate, ToMaster};

use super::{Attempt, AttemptError, Fetch, Head, link::Link};
use crate::{
    cluster::{Server, Upstream},
    lifecycle::Phase,
    log::log,
    message::{Fault, Fields, Method, Name, Status, TransferError, TransferResult},
    runtime,
};

/// More of an answer than this is not read.
const MAX_BODY: usize = 64 << 10;
/// Each check starts with a `connect`.
const STARTS_PER_TURN: usize = 32;

/// Keeps one task checking each server that the upstream has.
pub async fn run(upstream: &'static Upstream, health: &'static HealthCheck) {
    let unwatched = || {
        let mut servers = upstream.servers();
        servers.retain(|server| !server.is_watched.replace(true));
        Some(servers).filter(|servers| !servers.is_empty())
    };
    loop {
        for batch in upstream.resolved.wait_for(unwatched).await.chunks(STARTS_PER_TURN) {
            batch.iter().for_each(|server| runtime::spawn(watch(upstream, Rc::clone(server), health)));
            runtime::yield_now().await;
        }
    }
}

async fn watch(upstream: &Upstream, server: Rc<Server>, health: &HealthCheck) {
    let limit = health.timeout;
    let timeouts = Timeouts { body: limit, send: limit, connect: limit, upstream: limit, tunnel: limit };
    // Checks in a row that speak against the standing verdict.
    let mut against = 0;
    while upstream.lifecycle.phase() == Phase::Serving && !server.is_gone.get() {
        let next = runtime::now() + health.every;
        let attempt = Attempt::new(upstream, &server, &timeouts);
        let outcome = runtime::within(limit, check(&attempt, health)).await;
        if !outcome.as_ref().is_err_and(TransferError::is_local) {
            let error = outcome.err().map(|error| {
                let hint = if error.is_timeout() { " (health.timeout)" } else { "" };
                format!("{error}{hint}")
            });
            server.health.observe(error.clone());
            against = if error.is_none() == server.health.passes_checks() { 0 } else { against + 1 };
            // A first pass is published too. It replaces a verdict from before the address last left its name.
            let is_first_pass = error.is_none() && !server.health.has_verdict();
            if is_first_pass || against >= if server.health.passes_checks() { health.fails } else { health.passes } {
                against = 0;
                publish(&attempt, error);
            }
        }
        runtime::sleep_until(next).await;
    }
}

/// Uses a new connection, since a server that takes none is not healthy. Any 2xx or 3xx passes.
async fn check(attempt: &Attempt<'_>, health: &HealthCheck) -> TransferResult {
    let mut fields = Fields::default();
    fields.push(Name::Host, health.host.clone().unwrap_or_else(|| attempt.server.authority()));
    fields.push(Name::UserAgent, "turnpike-health");
    fields.push(Name::Connection, "close");
    let head = Head { method: &Method::Get, target: &health.path, fields: &fields, length: Some(0), params: None };
    let link = Link::connect(attempt.upstream, attempt.server, true).await?;
    let mut fetch = Fetch::new(None, MAX_BODY);
    link.send_request(&head, attempt, &mut fetch).await.map_err(|fault| match fault {
        AttemptError::Server(error) => error,
        AttemptError::Unsendable => TransferError::new(Fault::Other, "the head of the check is longer than it takes"),
    })?;
    match fetch.response.map(|response| response.status) {
        Some(status) if !(Status::OK..Status::BAD_REQUEST).contains(&status) => {
            Err(TransferError::new(Fault::Other, format!("it answers {status}")))
        }
        _ => Ok(()),
    }
}

fn publish(attempt: &Attempt<'_>, error: Option<String>) {
    let initial = !attempt.server.health.has_verdict();
    match &error {
        None if initial => {}
        None => log!(Info, "{attempt} passes its health check again"),
        Some(error) => {
            log!(Warn, "{attempt} fails its health check, and gets no requests if others can serve: {error}")
        }
    }
    let update = HealthUpdate {
        upstream: attempt.upstream.config.name.clone(),
        server: attempt.server.label.to_string(),
        healthy: error.is_none(),
        error,
        initial,
        since_ms: runtime::now().as_micros() / 1000,
    };
    attempt.upstream.learn(&update);
    attempt.upstream.master.send(&ToMaster::HealthUpdate(update));
}
