//! A connection to a server in any protocol. Each protocol turns an `UpstreamRequest` into a `Sink` and an
//! `UpstreamResponse`.

use std::{io, time::Duration};

use conf::{CgiProtocol, Protocol};

use super::{
    Attempt, AttemptError, Exchange, fastcgi, h1,
    h2::{self, Negotiated, StreamPermit},
    uwsgi,
};
use crate::{
    message::{Fields, Method, Name, Response, Source, TransferResult, grpc},
    net::{Stream, proxy_protocol::Addresses},
    proto::cgi::Params,
    runtime,
    tls::{H2, HTTP_1_1},
    upstream::{Server, Upstream},
};

/// A request as an upstream gets it.
pub struct UpstreamRequest<'a> {
    pub method: &'a Method,
    /// The path and query.
    pub target: &'a str,
    /// The fields, with `Host` and with no hop-by-hop ones except those of an upgrade.
    pub fields: &'a Fields,
    /// The length of the body, if it is known.
    pub length: Option<u64>,
    /// The variables that a FastCGI or uwsgi server gets in place of all the above.
    pub params: Option<&'a Params>,
}

impl UpstreamRequest<'_> {
    /// Whether the head gets a framing field. An empty body is declared only if the method expects one (RFC 9110
    /// section 8.6).
    pub(super) fn declares_body(&self) -> bool {
        self.length != Some(0) || matches!(self.method.as_str(), "POST" | "PUT" | "PATCH")
    }

    /// Whether the request must use HTTP/1.1. Only HTTP/1.1 can switch protocols or keep a login on its connection, so
    /// it is asked for where ALPN gives a choice. A gRPC call needs HTTP/2 whatever its credentials.
    fn needs_h1(&self, attempt: &Attempt<'_>) -> bool {
        let keeps_login = attempt.private_pool.is_some() && !grpc::is_call(self.method, self.fields);
        (keeps_login || self.fields.has(Name::Upgrade)) && !matches!(attempt.upstream.config.protocol, Protocol::H2c)
    }
}

/// A server's response: any interim heads, the final head, and then the body as a `Source`.
pub trait UpstreamResponse: Source {
    /// Returns the next head. Like `next_bytes`, it has no timeout and is cancel-safe.
    async fn head(&mut self) -> TransferResult<Response>;

    /// Whether there is a body, all of it has come with the head, and no trailers can follow.
    fn has_whole_body(&self) -> bool {
        false
    }

    /// Takes the body, after `has_whole_body` has returned true.
    fn take_whole_body(&mut self) -> &[u8] {
        &[]
    }
}

/// A connection to a server, or for HTTP/2 the right to one stream of it.
pub(super) enum UpstreamConnection {
    H1(Stream),
    H2(StreamPermit),
    FastCgi(Stream),
    Uwsgi(Stream),
}

impl UpstreamConnection {
    /// Takes a connection from the pools, if one is available.
    pub fn reuse(attempt: &Attempt<'_>, head: &UpstreamRequest<'_>) -> Option<Self> {
        let server = attempt.server;
        // A body may be streamed, and then cannot be sent again whatever the method.
        let cannot_retry = !head.method.is_idempotent() || head.length != Some(0);
        match (server.pools.h2.negotiated() == Negotiated::H1 || head.needs_h1(attempt), &attempt.private_pool) {
            (true, None) => server.pools.h1.take(cannot_retry).map(Self::H1),
            // A connection whose PROXY header names another client, or none, must not carry this request.
            (true, Some(own)) if attempt.upstream.config.proxy_protocol.is_some() => {
                own.take(cannot_retry).map(Self::H1)
            }
            (true, Some(own)) => own.take(cannot_retry).or_else(|| server.pools.h1.take(cannot_retry)).map(Self::H1),
            (false, None) => server.pools.h2.permit(cannot_retry).map(Self::H2),
            (false, Some(_)) => None,
        }
    }

    /// Opens a connection, or shares an HTTP/2 one that another request is opening. An HTTP/2 connection that carries a
    /// login is not shared, and closes after its request.
    pub async fn open(attempt: &Attempt<'_>, head: &UpstreamRequest<'_>) -> io::Result<Self> {
        let (upstream, server, timeout) = (attempt.upstream, attempt.server, attempt.timeouts.connect);
        let may_be_h2 =
            matches!(upstream.config.protocol, Protocol::Https(_) | Protocol::H2c) && !head.needs_h1(attempt);
        match may_be_h2 && attempt.private_pool.is_none() {
            true => Self::open_shared(upstream, server, timeout).await,
            false => runtime::within(timeout, Self::connect(upstream, server, attempt.addresses(), may_be_h2)).await,
        }
    }

    pub async fn open_shared(upstream: &Upstream, server: &Server, timeout: Duration) -> io::Result<Self> {
        Box::pin(runtime::within(timeout, server.pools.h2.join_or(Self::connect(upstream, server, None, true)))).await
    }

    /// Opens a new connection, bypassing the pools. Has no timeout, so the caller must set one.
    pub async fn connect(
        upstream: &Upstream,
        server: &Server,
        client: Option<Addresses>,
        offer_h2: bool,
    ) -> io::Result<Self> {
        let stream = upstream.dial(server, client, if offer_h2 { &[H2, HTTP_1_1] } else { &[HTTP_1_1] }).await?;
        match matches!(upstream.config.protocol, Protocol::H2c) || stream.alpn() == Some(H2) {
            true => StreamPermit::open(stream, upstream.prepared.config.server.max_header_size).await.map(Self::H2),
            false => Ok(match upstream.config.protocol {
                Protocol::Cgi(CgiProtocol::FastCgi) => Self::FastCgi(stream),
                Protocol::Cgi(CgiProtocol::Uwsgi) => Self::Uwsgi(stream),
                _ => Self::H1(stream),
            }),
        }
    }

    /// Sends the head, and runs `exchange` for the rest. The connection returns to its pool if it can be reused.
    pub async fn send_request<C: Exchange>(
        self,
        head: &UpstreamRequest<'_>,
        attempt: &Attempt<'_>,
        exchange: &mut C,
    ) -> Result<(), AttemptError<C::Error>> {
        attempt.is_grpc.set(matches!(self, Self::H2(_)) && grpc::is_call(head.method, head.fields));
        match self {
            Self::H1(stream) => {
                if let h1::Reuse::Keep(idle_timeout) = h1::send_request(&stream, head, attempt, exchange).await? {
                    attempt.pool().put(stream, idle_timeout);
                }
                Ok(())
            }
            Self::H2(permit) => Box::pin(h2::send_request(permit, head, attempt, exchange)).await,
            Self::FastCgi(stream) => Box::pin(fastcgi::send_request(stream, head, attempt, exchange)).await,
            Self::Uwsgi(stream) => Box::pin(uwsgi::send_request(stream, head, attempt, exchange)).await,
        }
    }
}
