//! Decides whether an HTTP/1 connection stays open after a response.

use std::cell::Cell;

use super::super::{Connection, linger::MAX_SKIPPED};
use crate::{
    context::Worker,
    lifecycle::Phase,
    message::{Request, Status},
    proto::h1::Decoder,
    runtime::{self, Time},
};

/// The keep-alive decision for one request. The response head announces it, so it is final once that is written.
pub struct KeepAlive<'a> {
    worker: &'a Worker,
    is_on: bool,
    body_read: &'a Cell<bool>,
    /// Whether the body can be skipped if no handler reads it. A chunked one is judged by what has arrived.
    body_is_short: bool,
    body_is_chunked: bool,
    /// Whether the client holds its body back for a 100 that has not been sent.
    awaits_continue: bool,
    /// Whether to keep the connection through a reload. A TLS connection cannot move and needs a relay, which is worth
    /// it only if the client has pipelined more requests.
    survives_reload: bool,
}

impl<'a> KeepAlive<'a> {
    /// Starts the decision for a request. `input` is what has been read past the request's head.
    #[inline(always)]
    pub fn new(
        worker: &'a Worker,
        connection: &Connection,
        request: &Request,
        input: &[u8],
        body_read: &'a Cell<bool>,
    ) -> Self {
        let is_pipelined = request.length.is_some_and(|length| input.len() as u64 > length);
        Self {
            worker,
            is_on: !worker.prepared.config.server.keepalive_timeout.is_zero() && !ends_relay(connection, is_pipelined),
            body_read,
            body_is_short: request
                .length
                .map_or_else(|| Decoder::may_be_short(input, MAX_SKIPPED), |length| length <= MAX_SKIPPED),
            body_is_chunked: request.length.is_none(),
            awaits_continue: request.expects_continue(),
            survives_reload: connection.stream.plain().is_some() || is_pipelined,
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn turn_off(&mut self) {
        self.is_on = false;
    }

    pub fn note_interim(&mut self, status: Status) {
        self.awaits_continue &= status != Status::CONTINUE;
    }

    /// Returns whether the connection stays open after a final response with this status.
    pub fn decide(&mut self, status: Status) -> bool {
        // Chunks that were malformed or too long cannot be skipped.
        let has_bad_chunks = self.body_is_chunked && matches!(status, Status::BAD_REQUEST | Status::CONTENT_TOO_LARGE);
        let request_ends = self.body_read.get() || self.body_is_short && !self.awaits_continue && !has_bad_chunks;
        let worker_goes_on = match self.worker.lifecycle.phase() {
            Phase::Serving => !self.worker.has_backlog(),
            Phase::HandingOver => self.survives_reload,
            Phase::Stopping => false,
        };
        // RFC 9110 section 15.5.9: the rest of a request that has timed out is not waited for.
        self.is_on &= request_ends && worker_goes_on && status != Status::REQUEST_TIMEOUT;
        self.is_on
    }
}

/// A relayed connection closes after its response, so that the old worker can exit. A client that pipelines keeps it
/// for a while, since a close would make it repeat the requests that follow.
fn ends_relay(connection: &Connection, is_pipelined: bool) -> bool {
    let close_at = connection.relayed.as_ref().map(|relayed| Time::from_micros(relayed.relay.close_at_us));
    close_at.is_some_and(|close_at| !is_pipelined || runtime::now() >= close_at)
}
