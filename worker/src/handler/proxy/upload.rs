//! A request's body on its way to an upstream: streamed, or taken whole first.

use std::{io, time::Duration};

use conf::{Protocol, Settings};

use super::{
    pump::{self, Activity, Broke},
    replay::{Recording, Replay},
};
use crate::{
    body::{Piece, Sink, Source},
    fs::{Spool, Stash},
    handler::{Failure, Services},
    http::{Fields, Request, Status},
    log::log,
    runtime,
    upstream::Attempt,
};

/// A longer body goes to a spool file, in steps of this size. A worker that holds many bodies spools sooner.
const MAX_IN_MEMORY: usize = 128 << 10;

pub enum Upload {
    None,
    /// It is read from the client as the upstream takes it, and so only once, but for what is recorded.
    Streamed {
        begun: bool,
        recording: Option<Box<Recording>>,
    },
    Whole(Box<Whole>),
}

/// The body is in `spool` if there is one, else in `memory`.
pub struct Whole {
    memory: Stash,
    spool: Option<Spool>,
    trailers: Option<Fields>,
}

impl Upload {
    /// Reads the whole body, so that a slow client ties up no app.
    pub async fn take_whole(
        body: &mut impl Source,
        services: &'static Services,
        settings: &Settings,
    ) -> Result<Self, Failure> {
        let mut whole = Box::new(Whole { memory: Stash::new(&services.spool_space), spool: None, trailers: None });
        let timeout = settings.timeouts.body;
        while let Some(Piece::Bytes(bytes)) =
            runtime::within(timeout, body.next(false)).await.map_err(Failure::of_request_body)?
        {
            whole.memory.push(bytes);
            if whole.memory.is_full(MAX_IN_MEMORY) {
                whole.spill(services, timeout).await?;
            }
        }
        if whole.spool.is_some() {
            whole.spill(services, timeout).await?;
            drop(whole.memory.take());
        }
        whole.trailers = body.trailers().filter(|trailers| !trailers.as_lines().is_empty());
        Ok(Self::Whole(whole))
    }

    /// The length to declare. Trailers need a body that has none, and FastCGI drops them.
    pub fn length(&self, request: &Request, protocol: &Protocol) -> Option<u64> {
        match self {
            Self::None | Self::Streamed { .. } => request.length,
            Self::Whole(whole) if whole.trailers.is_some() && !matches!(protocol, Protocol::FastCgi) => None,
            Self::Whole(whole) => Some(whole.len()),
        }
    }

    pub fn can_repeat(&self) -> bool {
        !matches!(self, Self::Streamed { begun: true, recording: None })
    }

    /// Sends the body, and finishes `sink`. The client may keep it waiting for `timeouts.body`.
    pub async fn send(
        &mut self,
        body: &mut impl Source,
        sink: &mut impl Sink,
        activity: &Activity,
        attempt: &Attempt<'_>,
    ) -> Result<(), Broke> {
        let count = |bytes| attempt.upstream.meter().sent(bytes);
        match self {
            Self::None => sink.finish(None).await.map_err(Broke::Sink),
            Self::Whole(whole) => Box::pin(whole.send(sink)).await.map(|()| count(whole.len())).map_err(Broke::Sink),
            Self::Streamed { begun, recording } => {
                *begun = true;
                let stalls = || activity.stalls(attempt.timeouts.body);
                Box::pin(pump::pump(&mut Replay::new(body, recording), sink, activity, count, stalls, pump::never))
                    .await
            }
        }
    }
}

impl Whole {
    fn len(&self) -> u64 {
        self.spool.as_ref().map_or(self.memory.len() as u64, Spool::len)
    }

    async fn spill(&mut self, services: &'static Services, timeout: Duration) -> Result<(), Failure> {
        let spool = self.spool.get_or_insert_with(|| Spool::new(&services.spool_space));
        runtime::within(timeout, spool.append(&mut self.memory)).await.map(drop).map_err(|error| {
            let hint = if error.kind() == io::ErrorKind::TimedOut { " (timeouts.body)" } else { "" };
            log!(Error, "cannot spool a request body: {error}{hint}");
            Status::SERVICE_UNAVAILABLE.into()
        })
    }

    async fn send(&self, sink: &mut impl Sink) -> io::Result<()> {
        match &self.spool {
            Some(spool) => sink.send_spool(spool).await?,
            None if self.memory.is_empty() => {}
            None => sink.send(Piece::Bytes(&self.memory)).await?,
        }
        sink.finish(self.trailers.clone()).await
    }
}
