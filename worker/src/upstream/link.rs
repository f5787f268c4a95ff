//! A connection to a server, whatever it speaks. Each protocol turns a `Head` into a sink and an `Answer`.

use std::{io, time::Duration};

use super::{Attempt, Conversation, Fault, Server, Upstream, h1};
use crate::{
    body::Source,
    http::{Fields, Method, Response},
    net::Stream,
    runtime,
};

/// A request as an upstream gets it.
pub struct Head<'a> {
    pub method: &'a Method,
    /// The path and query.
    pub target: &'a str,
    /// With `Host`, and with no hop-by-hop fields but those of an upgrade.
    pub fields: &'a Fields,
    /// The length of the body, if it is known.
    pub length: Option<u64>,
}

/// What a server says in return: heads, and after the final one its body.
pub trait Answer: Source {
    /// The next head. Like `next`, it has no timeout, and dropping the future loses nothing.
    async fn head(&mut self) -> io::Result<Response>;
}

pub(super) enum Link {
    H1(Stream),
}

impl Link {
    /// One that is open already.
    pub fn reuse(server: &Server, head: &Head<'_>) -> Option<Self> {
        server.pool.take(!head.method.is_idempotent()).map(Self::H1)
    }

    pub async fn open(upstream: &Upstream, server: &Server, timeout: Duration) -> io::Result<Self> {
        let open = async {
            let stream = Stream::connect(&server.endpoint).await?;
            match upstream.plan.tls.upstream(upstream.index) {
                Some(connector) => Box::pin(connector.handshake(stream, &server.host(), false)).await,
                None => Ok(stream),
            }
        };
        runtime::within(timeout, open).await.map(Self::H1)
    }

    /// Sends the head, and has `conversation` do the rest. Goes back to the pool if it is fit for another request.
    pub async fn carry<C: Conversation>(
        self,
        head: &Head<'_>,
        attempt: &Attempt<'_>,
        conversation: &mut C,
    ) -> Result<(), Fault<C::Error>> {
        match self {
            Self::H1(stream) => h1::carry(stream, head, attempt, conversation).await,
        }
    }
}
