//! A connection to a server, whatever it speaks. Each protocol turns a `UpstreamRequest` into a sink and an `UpstreamResponse`.

use std::{io, time::Duration};

use conf::Protocol;

use super::{
    Attempt, AttemptError, Exchange, fastcgi, h1,
    h2::{self, Lease, Speaks},
};
use crate::{
    message::{Fields, Method, Name, Response, Source, TransferError, TransferResult, grpc},
    net::Stream,
    proto::fastcgi::Params,
    runtime,
    tls::H2,
    upstream::{Server, Upstream},
};

/// The most 1xx heads before a final one.
pub const MAX_INTERIM: usize = 100;

pub fn too_many_interim() -> TransferError {
    TransferError::malformed("it sends more than 100 interim responses")
}

/// A request as an upstream gets it.
pub struct UpstreamRequest<'a> {
    pub method: &'a Method,
    /// The path and query.
    pub target: &'a str,
    /// With `Host`, and with no hop-by-hop fields but those of an upgrade.
    pub fields: &'a Fields,
    /// The length of the body, if it is known.
    pub length: Option<u64>,
    /// What a FastCGI server gets in place of all the above.
    pub params: Option<&'a Params>,
}

impl UpstreamRequest<'_> {
    /// RFC 9110 section 8.6: an empty body is declared only where the method calls for one.
    pub(super) fn declares_body(&self) -> bool {
        self.length != Some(0) || matches!(self.method.as_str(), "POST" | "PUT" | "PATCH")
    }

    /// Only HTTP/1.1 can switch protocols or keep a login on its connection, so it is asked for where ALPN gives a
    /// choice. A gRPC call needs HTTP/2 whatever its credentials.
    fn needs_h1(&self, attempt: &Attempt<'_>) -> bool {
        let keeps_login = attempt.private_pool.is_some() && !grpc::is_call(self.method, self.fields);
        (keeps_login || self.fields.has(Name::Upgrade)) && !matches!(attempt.upstream.config.protocol, Protocol::H2c)
    }
}

/// What a server says in return: heads, and after the final one its body.
pub trait UpstreamResponse: Source {
    /// The next head. Like `next`, it has no timeout, and dropping the future loses nothing.
    async fn head(&mut self) -> TransferResult<Response>;
}

pub(super) enum UpstreamConnection {
    H1(Stream),
    H2(Lease),
    FastCgi(Stream),
}

impl UpstreamConnection {
    /// One that is open already.
    pub fn reuse(attempt: &Attempt<'_>, head: &UpstreamRequest<'_>) -> Option<Self> {
        let server = attempt.server;
        // A body may be streamed, and then cannot be sent again whatever the method.
        let cannot_retry = !head.method.is_idempotent() || head.length != Some(0);
        match (server.pools.h2.speaks() == Speaks::H1 || head.needs_h1(attempt), &attempt.private_pool) {
            (true, None) => server.pools.h1.take(cannot_retry).map(Self::H1),
            (true, Some(own)) => own.take(cannot_retry).or_else(|| server.pools.h1.take(cannot_retry)).map(Self::H1),
            (false, None) => server.pools.h2.lease().map(Self::H2),
            (false, Some(_)) => None,
        }
    }

    /// A new one, or a share in one that another request is opening. An HTTP/2 connection that carries a login is not
    /// shared, and closes after its request.
    pub async fn open(attempt: &Attempt<'_>, head: &UpstreamRequest<'_>) -> io::Result<Self> {
        let (upstream, server, timeout) = (attempt.upstream, attempt.server, attempt.timeouts.connect);
        let may_be_h2 =
            matches!(upstream.config.protocol, Protocol::Https(_) | Protocol::H2c) && !head.needs_h1(attempt);
        match may_be_h2 && attempt.private_pool.is_none() {
            true => Self::open_shared(upstream, server, timeout).await,
            false => runtime::within(timeout, Self::connect(upstream, server, may_be_h2)).await,
        }
    }

    pub async fn open_shared(upstream: &Upstream, server: &Server, timeout: Duration) -> io::Result<Self> {
        Box::pin(runtime::within(timeout, server.pools.h2.join_or(Self::connect(upstream, server, true)))).await
    }

    /// A connection of its own. The caller bounds the wait.
    pub async fn connect(upstream: &Upstream, server: &Server, offer_h2: bool) -> io::Result<Self> {
        let mut stream = server.connect().await?;
        if let Some(connector) = upstream.prepared.tls.upstream(upstream.index) {
            stream.set_tls(Box::pin(connector.handshake(stream.io(), &server.host(), offer_h2)).await?);
        }
        match matches!(upstream.config.protocol, Protocol::H2c) || stream.alpn() == Some(H2) {
            true => Lease::open(stream, upstream.prepared.config.server.max_header_size).await.map(Self::H2),
            false if matches!(upstream.config.protocol, Protocol::FastCgi) => Ok(Self::FastCgi(stream)),
            false => Ok(Self::H1(stream)),
        }
    }

    /// Sends the head, and has `exchange` do the rest. Goes back to the pool if it is fit for another request.
    pub async fn send_request<C: Exchange>(
        self,
        head: &UpstreamRequest<'_>,
        attempt: &Attempt<'_>,
        exchange: &mut C,
    ) -> Result<(), AttemptError<C::Error>> {
        attempt.is_grpc.set(matches!(self, Self::H2(_)) && grpc::is_call(head.method, head.fields));
        match self {
            Self::H1(stream) => h1::send_request(stream, head, attempt, exchange).await,
            Self::H2(lease) => Box::pin(h2::send_request(lease, head, attempt, exchange)).await,
            Self::FastCgi(stream) => Box::pin(fastcgi::send_request(stream, head, attempt, exchange)).await,
        }
    }
}
