//! Active health checks. One worker runs them, and the master relays its verdicts to the others.

use std::{io, rc::Rc};

use conf::{Health, Timeouts};

use super::{Attempt, Fault, Fetch, Head, Server, Upstream, link::Link};
use crate::{
    channel::{ToMaster, Verdict},
    http::{Fields, Method, Name, Status},
    log::log,
    master, net,
    phase::{self, Phase},
    runtime,
};

/// More of an answer than this is not read.
const MAX_BODY: usize = 64 << 10;

/// Keeps one task checking each server that the upstream has.
pub async fn run(upstream: &'static Upstream, health: &'static Health) {
    let mut watched: Vec<Rc<Server>> = Vec::new();
    let unwatched = |watched: &[Rc<Server>]| {
        upstream.servers().into_iter().find(|server| !watched.iter().any(|other| Rc::ptr_eq(other, server)))
    };
    loop {
        let server = upstream.resolved.wait_for(|| unwatched(&watched)).await;
        watched.retain(|server| is_member(upstream, server));
        watched.push(Rc::clone(&server));
        runtime::spawn(watch(upstream, server, health));
    }
}

async fn watch(upstream: &Upstream, server: Rc<Server>, health: &Health) {
    let limit = health.timeout;
    let timeouts = Timeouts { body: limit, send: limit, connect: limit, upstream: limit, tunnel: limit };
    // Checks in a row that speak against the standing verdict.
    let mut against = 0;
    while phase::current() == Phase::Serving && is_member(upstream, &server) {
        let next = runtime::now() + health.every;
        let attempt = Attempt::new(upstream, &server, &timeouts);
        let outcome = runtime::within(limit, check(&attempt, health)).await;
        if !outcome.as_ref().is_err_and(net::is_shortage) {
            against = if outcome.is_ok() == server.health.passes_checks() { 0 } else { against + 1 };
        }
        if against >= if server.health.passes_checks() { health.fails } else { health.passes } {
            against = 0;
            pronounce(&attempt, outcome);
        }
        runtime::sleep_until(next).await;
    }
}

fn is_member(upstream: &Upstream, server: &Rc<Server>) -> bool {
    upstream.servers.borrow().iter().any(|member| Rc::ptr_eq(member, server))
}

/// Uses a new connection, since a server that takes none is not healthy. Any 2xx or 3xx passes.
async fn check(attempt: &Attempt<'_>, health: &Health) -> io::Result<()> {
    let mut fields = Fields::default();
    fields.push(Name::Host, health.host.clone().unwrap_or_else(|| attempt.server.authority()));
    fields.push(Name::UserAgent, "turnpike-health");
    fields.push(Name::Connection, "close");
    let head = Head { method: &Method::Get, target: &health.path, fields: &fields, length: Some(0), params: None };
    let link = Link::connect(attempt.upstream, attempt.server, true).await?;
    let mut fetch = Fetch::new(None, MAX_BODY);
    link.carry(&head, attempt, &mut fetch).await.map_err(|fault| match fault {
        Fault::Server(error) => error,
        Fault::Unsendable(error) => io::Error::other(error),
    })?;
    match fetch.response.map(|response| response.status) {
        Some(status) if !(Status::OK..Status::BAD_REQUEST).contains(&status) => {
            Err(io::Error::other(format!("it answers {status}")))
        }
        _ => Ok(()),
    }
}

fn pronounce(attempt: &Attempt<'_>, outcome: io::Result<()>) {
    match &outcome {
        Ok(()) => log!(Info, "{attempt} passes its health check again"),
        Err(error) => {
            let hint = if error.kind() == io::ErrorKind::TimedOut { " (health.timeout)" } else { "" };
            log!(Warn, "{attempt} fails its health check, and gets no requests: {error}{hint}");
        }
    }
    let verdict = Verdict {
        upstream: attempt.upstream.config.name.clone(),
        server: attempt.server.label.to_string(),
        healthy: outcome.is_ok(),
        since_ms: runtime::now().as_micros() / 1000,
    };
    attempt.upstream.learn(&verdict);
    master::tell(&ToMaster::Verdict(verdict));
}
