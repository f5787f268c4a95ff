//! One active health check by a request or by connecting. `cluster` schedules the checks and counts their results.

use conf::{HealthCheck, Timeouts};

use super::{
    Attempt, AttemptError, Server, Subrequest, Upstream, UpstreamRequest, authority, connection::UpstreamConnection,
};
use crate::{
    message::{Fault, Fields, Method, Name, Status, TransferError, TransferResult},
    runtime,
};

/// The most of a response body that a check reads.
const MAX_BODY: usize = 64 << 10;

/// Returns why the check has failed, or `None` if this worker lacked the resources for it.
pub async fn run(upstream: &Upstream, server: &Server, health: &HealthCheck) -> Option<Result<(), String>> {
    let limit = health.timeout;
    let timeouts = Timeouts { body: limit, send: limit, connect: limit, upstream: limit, tunnel: limit };
    match runtime::within(limit, check(&Attempt::new(upstream, server, &timeouts), health)).await {
        Err(error) if error.is_local() => None,
        Err(error) if error.is_timeout() => Some(Err(format!("{error} (health.timeout)"))),
        outcome => Some(outcome.map_err(|error| error.to_string())),
    }
}

/// Sends the check on a new connection, since a server that accepts none is not healthy. Any 2xx or 3xx passes.
async fn check(attempt: &Attempt<'_>, health: &HealthCheck) -> TransferResult {
    let Some(path) = &health.path else { return Ok(attempt.upstream.dial(attempt.server, None, &[]).await.map(drop)?) };
    let connection = UpstreamConnection::connect(attempt.upstream, attempt.server, None, true).await?;
    let mut fields = Fields::default();
    fields.push(Name::Host, health.host.clone().unwrap_or_else(|| authority(attempt.server.config)));
    fields.push(Name::UserAgent, "turnpike-health");
    fields.push(Name::Connection, "close");
    let head = UpstreamRequest { method: &Method::Get, target: path, fields: &fields, length: Some(0), params: None };
    let mut subrequest = Subrequest::new(None, MAX_BODY);
    connection.send_request(&head, attempt, &mut subrequest).await.map_err(|fault| match fault {
        AttemptError::Server(error) => error,
        AttemptError::RetryOn(status) => TransferError::new(Fault::Other, format!("it answers {status}")),
        AttemptError::Unsendable => TransferError::new(Fault::Other, "the head of the check is longer than it takes"),
    })?;
    match subrequest.response.map(|response| response.status) {
        Some(status) if !(Status::OK..Status::BAD_REQUEST).contains(&status) => {
            Err(TransferError::new(Fault::Other, format!("it answers {status}")))
        }
        _ => Ok(()),
    }
}
