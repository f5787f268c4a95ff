//! Sends one request to an upstream: picks a server, and retries on another where that is safe.

use std::{cell::Cell, fmt, rc::Rc, time::Duration};

use conf::Timeouts;

use super::{UpstreamRequest, UpstreamResponse, connection::UpstreamConnection, h2::Negotiated, pool::Pool};
use crate::{
    cluster::ServerPools,
    log::{Subject, log},
    message::{Fault, Request, Response, Sink, Status, TransferError, UpstreamLogInfo},
    metrics::Cause,
    net::proxy_protocol::Addresses,
    runtime::{self, Time},
    upstream::{Server, Tries, Upstream},
};

/// How often a server that refuses a request unprocessed is retried. It may be closing each of its connections in turn.
const MAX_REFUSALS: u32 = 3;

/// The caller's part of a request to an upstream, written once for all protocols.
pub trait Exchange {
    /// The error of the caller's own side, such as a client that has gone.
    type Error;

    /// Sends the request body, and reads the response. The request head has been written to `sink` already.
    async fn run(
        &mut self,
        attempt: &Attempt<'_>,
        sink: &mut impl Sink,
        source: &mut impl UpstreamResponse,
    ) -> Result<(), AttemptError<Self::Error>>;

    /// Whether `run` can be retried: the whole body is still available, and nothing of the response has been passed on.
    fn can_repeat(&self) -> bool;
}

/// Why one attempt has failed, by the side that is at fault.
pub enum AttemptError<E> {
    Server(TransferError),
    Caller(E),
    /// The head is longer than an HTTP/2 server accepts. Any client can cause that, so it counts against no server.
    Unsendable,
    /// The server's status is in `retry_on`. See `Attempt::retries_on`.
    RetryOn(Status),
}

/// Why a request has failed after all retries.
pub enum UpstreamError<E> {
    /// No server gave a complete response. The cause has been logged, and the client should get this status.
    Upstream(Status),
    Caller(E),
}

/// One try on one server.
pub struct Attempt<'a> {
    pub upstream: &'a Upstream,
    pub server: &'a Server,
    pub timeouts: &'a Timeouts,
    /// The client's request, for the error log and the PROXY header. A health check has none.
    pub(super) request: Option<&'a Request>,
    /// The request's earlier tries. A health check has none.
    pub(super) tries: Option<&'a Tries>,
    pub(super) is_idempotent: bool,
    /// The client's private pool, if the connection has or gets a login. See `pinned`.
    pub(super) private_pool: Option<Rc<Pool>>,
    pub(super) is_grpc: Cell<bool>,
    started: Time,
    /// The final head's status, and when it came.
    final_head: Cell<Option<(Status, Time)>>,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(upstream: &'a Upstream, server: &'a Server, timeouts: &'a Timeouts) -> Self {
        Self {
            upstream,
            server,
            timeouts,
            request: None,
            tries: None,
            is_idempotent: false,
            private_pool: None,
            is_grpc: Cell::new(false),
            started: runtime::now(),
            final_head: Cell::new(None),
        }
    }

    /// Whether the attempt carries a gRPC call to a server that speaks HTTP/2. The client's `Content-Type` alone is not
    /// enough.
    pub fn is_grpc(&self) -> bool {
        self.is_grpc.get()
    }

    /// Returns how long a peer may be silent: `timeouts.tunnel` for a gRPC call, and else `usual`.
    pub fn idle_limit(&self, usual: Duration) -> Duration {
        if self.is_grpc() { self.timeouts.tunnel } else { usual }
    }

    /// Returns what a PROXY header says of the client, if the upstream wants one. A forwarded address has no port.
    pub(super) fn addresses(&self) -> Option<Addresses> {
        let client = &self.upstream.config.proxy_protocol.and(self.request)?.client;
        let port = client.port.filter(|_| client.ip == client.peer).map_or(0, u16::from);
        Some(Addresses { source: (client.ip, port).into(), destination: client.local.address()? })
    }

    /// Returns the pool to which an idle HTTP/1 connection goes.
    pub(super) fn pool(&self) -> &Rc<Pool> {
        self.private_pool.as_ref().unwrap_or(&self.server.pools.h1)
    }

    /// Records a success for the server, and sets the sticky cookie. An `Exchange` calls this with the final head, and
    /// does not wait for the body, which may go on for hours.
    pub fn on_response(&self, request: &Request, response: &mut Response) {
        self.count_response(request, response.status);
        if let Some(tries) = self.tries {
            self.upstream.stick(self.server, tries, request, response);
        }
        if self.server.health.record_success() {
            log!(Info, "{self} answers again");
        }
    }

    #[inline]
    pub(super) fn count_response(&self, request: &Request, status: Status) {
        self.final_head.set(Some((status, runtime::now())));
        self.note(request);
        self.upstream.meter().answered(status, runtime::now() - self.started);
    }

    fn note(&self, request: &Request) {
        let (status, time) = self.final_head.get().unzip();
        let duration = time.unwrap_or_else(runtime::now) - self.started;
        request.upstream.replace(Some(UpstreamLogInfo { address: Rc::clone(&self.server.label), status, duration }));
    }

    /// Logs a failure, counts it against the server's health, and returns the status for the client.
    fn on_failure(&self, request: &Request, step: Step, error: &TransferError) -> Status {
        self.note(request);
        let silence = if self.is_grpc() { "timeouts.tunnel or timeouts.upstream" } else { "timeouts.upstream" };
        let (what, setting) = match step {
            Step::Connect => ("cannot connect", "timeouts.connect"),
            Step::Exchange if self.final_head.get().is_none() => ("no answer", silence),
            Step::Exchange => ("the answer broke off", silence),
        };
        let timed_out = error.is_timeout();
        self.upstream.meter().failed(match step {
            Step::Connect => Cause::Connect,
            Step::Exchange if timed_out => Cause::Timeout,
            Step::Exchange => Cause::Broken,
        });
        let hint = if timed_out { format!(" ({setting})") } else { String::new() };
        log!(Error, request = request, "{self}: {what}: {error}{hint}");
        if error.is_local() {
            return Status::SERVICE_UNAVAILABLE;
        }
        // A head that is too large says nothing about the server, and would let any client eject it.
        let is_servers_fault = self.final_head.get().is_none() && error.fault() != Fault::TooLarge;
        if is_servers_fault && self.server.health.record_failure(format!("{what}: {error}{hint}")) {
            let config = self.upstream.config;
            log!(Warn, "{self} has reached max_fails, and rests for {:?} if others can serve", config.fail_timeout);
        }
        if timed_out { Status::GATEWAY_TIMEOUT } else { Status::BAD_GATEWAY }
    }
}

impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.upstream.cluster.describe(self.server).fmt(f)
    }
}

/// Where an attempt has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The server has seen nothing of the request.
    Connect,
    Exchange,
}

impl Upstream {
    /// Sends `head` to a server, and runs `exchange` on the connection. `request` supplies the balancing key, and
    /// receives the upstream's details for the access log.
    ///
    /// A request that was never sent is retried on another server. One that a server may have seen is retried only if
    /// it is idempotent and `exchange` can repeat it.
    pub async fn exchange<C: Exchange>(
        &self,
        head: &UpstreamRequest<'_>,
        request: &Request,
        timeouts: &Timeouts,
        exchange: &mut C,
    ) -> Result<(), UpstreamError<C::Error>> {
        if self.cluster.has_pending_names() {
            Box::pin(self.cluster.wait_for_names(timeouts, |server| self.settles_for(request, server))).await;
        }
        let (mut tries, mut status) = (Tries::new(self.config, timeouts), None);
        loop {
            let Some(server) = self.pinned_server(request, &tries).or_else(|| self.pick(request, &tries)) else {
                return Err(UpstreamError::Upstream(status.unwrap_or_else(|| self.has_no_server(request))));
            };
            let _busy = server.count_in_flight();
            let is_multiplexed = || matches!(server.pools.h2.negotiated(), Negotiated::H2 { .. });
            let _share = match request.client.affinity.descriptors().filter(|_| !is_multiplexed()) {
                Some(held) => match self.descriptors.try_take_share(held) {
                    None => {
                        Some(Box::pin(self.descriptors.wait_for_share(held)).await.ok_or_else(|| no_share(request))?)
                    }
                    share => share,
                },
                None => None,
            };
            let private_pool = self.private_pool(request, head, &server);
            let attempt = Attempt {
                request: Some(request),
                tries: Some(&tries),
                is_idempotent: head.method.is_idempotent(),
                private_pool,
                ..Attempt::new(self, &server, timeouts)
            };
            let outcome = attempt.run(head, exchange).await;
            if !server.is_in_service() {
                // An open connection could hold up the app's graceful stop.
                server.pools.close_idle();
            }
            let (step, error) = match outcome {
                Ok(()) => return Ok(()),
                Err((_, AttemptError::Caller(error))) => return Err(UpstreamError::Caller(error)),
                Err((_, AttemptError::Unsendable)) => {
                    log!(
                        Info,
                        request = request,
                        "refused a request from {} with 400: HTTP/2 cannot carry it: its head is longer than {attempt} takes",
                        request.client.ip
                    );
                    return Err(UpstreamError::Upstream(Status::BAD_REQUEST));
                }
                Err((_, AttemptError::RetryOn(answered))) => {
                    attempt.on_retry(request, answered);
                    tries.exchange_failed(Rc::clone(&server));
                    status = Some(answered);
                    continue;
                }
                Err((step, AttemptError::Server(error))) => (step, error),
            };
            let failure = attempt.on_failure(request, step, &error);
            let waited = runtime::now() - attempt.started;
            if step == Step::Connect {
                self.cluster.look_up_again(&server);
                tries.connect_failed(Rc::clone(&server), waited, error.is_timeout());
            } else {
                tries.exchange_failed(Rc::clone(&server));
                if !(tries.remain() && may_repeat(head, exchange)) {
                    return Err(UpstreamError::Upstream(failure));
                }
            }
            status = Some(failure);
            if self.cluster.has_pending_names() && tries.remain() {
                Box::pin(self.cluster.wait_for_names(timeouts, |server| tries.allow(server))).await;
            }
        }
    }

    /// Logs why a request or a stream has found no server to try, and returns the status for that.
    pub(super) fn has_no_server(&self, subject: &impl Subject) -> Status {
        let (status, cause) = if self.cluster.is_out_of_service() {
            (Status::SERVICE_UNAVAILABLE, "all are drained (turnpike undrain) or `down`")
        } else if self.cluster.has_pending_names() {
            (Status::BAD_GATEWAY, "the lookup of its name has not ended (timeouts.connect, tries)")
        } else {
            (Status::BAD_GATEWAY, "no name of it resolves")
        };
        if status == Status::BAD_GATEWAY {
            self.meter().failed(Cause::Connect);
        }
        log!(Error, request = subject, kind = cause, "upstream {} has no server: {cause}", self.config.name);
        status
    }
}

impl Attempt<'_> {
    async fn run<C: Exchange>(
        &self,
        head: &UpstreamRequest<'_>,
        exchange: &mut C,
    ) -> Result<(), (Step, AttemptError<C::Error>)> {
        let mut pooled = UpstreamConnection::reuse(self, head);
        let mut refusals = 0;
        loop {
            let reused = pooled.is_some();
            let connection = match pooled.take() {
                Some(connection) => connection,
                None => Box::pin(self.upstream.descriptors.open(|| UpstreamConnection::open(self, head)))
                    .await
                    .map_err(|error| (Step::Connect, AttemptError::Server(error.into())))?,
            };
            self.upstream.meter().connected(reused);
            match connection.send_request(head, self, exchange).await {
                // The server closed a pooled connection as the request went out, which is no fault of its own.
                Err(AttemptError::Server(error)) if reused && error.is_close() && may_repeat(head, exchange) => {}
                Err(AttemptError::Server(error)) if error.is_safe_to_retry() && exchange.can_repeat() => {
                    refusals += 1;
                    if refusals > MAX_REFUSALS {
                        return Err((Step::Connect, AttemptError::Server(error)));
                    }
                }
                outcome => return outcome.map_err(|fault| (Step::Exchange, fault)),
            }
        }
    }
}

#[cold]
fn no_share<E>(request: &Request) -> UpstreamError<E> {
    log!(
        Warn,
        request = request,
        "HTTP/2 streams hold half of all descriptors, so further ones get 503; raise the limit on open files"
    );
    UpstreamError::Upstream(Status::SERVICE_UNAVAILABLE)
}

fn may_repeat(head: &UpstreamRequest<'_>, exchange: &impl Exchange) -> bool {
    head.method.is_idempotent() && exchange.can_repeat()
}
