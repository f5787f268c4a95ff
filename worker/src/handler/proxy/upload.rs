//! A request body on its way to an upstream, streamed or buffered.

use std::{io, time::Duration};

use conf::{Level, Protocol, Settings};

use super::replay::{MAX_RECORDED, Recording, Replay};
use crate::{
    context::Worker,
    fs::{MemoryBuffer, Spool},
    log::log,
    message::{Fields, Piece, Request, RequestError, Sink, Source, Status, TransferResult},
    proto::raw::{Activity, PumpError, never, pump},
    runtime,
    upstream::Attempt,
};

/// The most of a body that is held in memory before it goes to a spool file. A worker that holds many bodies spools
/// sooner.
const MAX_IN_MEMORY: usize = 128 << 10;
const NO_ROOM: &str = "server.max_spool has no room for a request body";

/// How a request body is sent to the upstream.
pub enum Upload {
    None,
    /// The body is read from the client as the upstream takes it. It can be sent again only from a recording.
    Streamed {
        begun: bool,
        recording: Option<Box<Recording>>,
    },
    Whole(Box<Buffered>),
    /// The start of a body for which `max_spool` has no more room. The rest is streamed after it.
    Partial {
        start: Box<Buffered>,
        begun: bool,
    },
}

/// What has been read of a body: the bytes in `spool`, and then those in `memory`.
pub struct Buffered {
    memory: MemoryBuffer,
    spool: Option<Spool>,
    trailers: Option<Fields>,
}

impl Upload {
    /// Reads the whole body, so that a slow client ties up no app. If `max_spool` has no room, the body is streamed
    /// instead: from the start if its length shows that, or else from where the room ran out.
    pub async fn buffer(
        body: &mut impl Source,
        request: &Request,
        worker: &'static Worker,
        settings: &Settings,
    ) -> Result<Self, RequestError> {
        let (space, timeout) = (&worker.spool_space, settings.timeouts.body);
        if request.length.is_some_and(|length| length > MAX_IN_MEMORY as u64 && !space.has_room_for(length)) {
            log!(Info, request = request, "{NO_ROOM}, so it is streamed");
            return Ok(Self::Streamed { begun: false, recording: None });
        }
        let mut buffered = Box::new(Buffered { memory: MemoryBuffer::new(space), spool: None, trailers: None });
        while let Some(bytes) =
            runtime::within(timeout, body.next_bytes()).await.map_err(RequestError::of_request_body)?
        {
            buffered.memory.push(bytes);
            if buffered.memory.is_full(MAX_IN_MEMORY) && !buffered.spill(worker, timeout).await? {
                log!(Info, request = request, "{NO_ROOM}, so its rest is not buffered");
                return Ok(Self::Partial { start: buffered, begun: false });
            }
        }
        if buffered.spool.is_some() && buffered.spill(worker, timeout).await? {
            drop(buffered.memory.take());
        }
        buffered.trailers = body.trailers().filter(|trailers| !trailers.as_lines().is_empty());
        Ok(Self::Whole(buffered))
    }

    /// Buffers a body of unknown length for a CGI app, which must be told the length. Fails with 503 if there is no room.
    pub async fn take_whole(
        body: &mut impl Source,
        request: &Request,
        worker: &'static Worker,
        settings: &Settings,
    ) -> Result<Self, RequestError> {
        let upload = Self::buffer(body, request, worker, settings).await?;
        if !matches!(upload, Self::Whole(_)) {
            log!(
                Error,
                request = request,
                "{NO_ROOM}, and FastCGI and uwsgi cannot stream one that has no Content-Length"
            );
            return Err(Status::SERVICE_UNAVAILABLE.into());
        }
        Ok(upload)
    }

    /// Returns the length to declare. A body with trailers declares none, except to a CGI app, which gets none.
    pub fn length(&self, request: &Request, protocol: &Protocol) -> Option<u64> {
        match self {
            Self::None | Self::Streamed { .. } | Self::Partial { .. } => request.length,
            Self::Whole(whole) if whole.trailers.is_some() && !matches!(protocol, Protocol::Cgi(_)) => None,
            Self::Whole(whole) => Some(whole.len()),
        }
    }

    pub fn can_repeat(&self) -> bool {
        !matches!(self, Self::Streamed { begun: true, recording: None } | Self::Partial { begun: true, .. })
    }

    /// Whether the body can be sent again however much of it `send` has read.
    pub fn always_repeats(&self, request: &Request) -> bool {
        match self {
            Self::None | Self::Whole(_) => true,
            Self::Streamed { recording: Some(_), .. } => {
                request.length.is_some_and(|length| length <= MAX_RECORDED as u64)
            }
            Self::Streamed { .. } | Self::Partial { .. } => false,
        }
    }

    /// Sends the body, and finishes `sink`. Fails if the client sends nothing for `timeouts.body`.
    pub async fn send(
        &mut self,
        body: &mut impl Source,
        sink: &mut impl Sink,
        activity: &Activity,
        attempt: &Attempt<'_>,
    ) -> Result<(), PumpError> {
        let count = |bytes| attempt.upstream.meter().sent(bytes);
        let poll_timeout = || activity.poll_timeout(attempt.idle_limit(attempt.timeouts.body));
        match self {
            Self::None => sink.finish(None).await.map_err(PumpError::Sink),
            Self::Whole(whole) => {
                let send = async {
                    whole.send(sink).await?;
                    sink.finish(whole.trailers.clone()).await
                };
                Box::pin(send).await.map(|()| count(whole.len())).map_err(PumpError::Sink)
            }
            Self::Streamed { begun, recording } => {
                *begun = true;
                Box::pin(pump(&mut Replay::new(body, recording), sink, activity, count, poll_timeout, never)).await
            }
            Self::Partial { start, begun } => {
                Box::pin(start.send(sink)).await.map_err(PumpError::Sink)?;
                count(start.len());
                activity.touch();
                *begun = true;
                Box::pin(pump(body, sink, activity, count, poll_timeout, never)).await
            }
        }
    }
}

impl Buffered {
    fn len(&self) -> u64 {
        self.spool.as_ref().map_or(0, Spool::len) + self.memory.len() as u64
    }

    /// Moves `memory` to the spool file. Returns `false`, and leaves it there, if `max_spool` has no room.
    async fn spill(&mut self, worker: &'static Worker, timeout: Duration) -> Result<bool, RequestError> {
        if !worker.spool_space.has_room_for(self.memory.len() as u64) {
            return Ok(false);
        }
        let spool = self.spool.get_or_insert_with(|| Spool::new(&worker.spool_space, timeout));
        runtime::within(timeout, spool.append(&mut self.memory)).await.map(|_| true).map_err(|error| {
            let hint = if error.kind() == io::ErrorKind::TimedOut { " (timeouts.body)" } else { "" };
            let cause = format!("cannot spool a request body: {error}{hint}");
            RequestError::failed(Status::SERVICE_UNAVAILABLE, Level::Error, cause)
        })
    }

    async fn send(&self, sink: &mut impl Sink) -> TransferResult {
        if let Some(spool) = &self.spool {
            sink.send_spool(spool).await?;
        }
        if self.memory.is_empty() { Ok(()) } else { sink.send(Piece::Bytes(&self.memory)).await }
    }
}
