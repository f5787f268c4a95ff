//! Moves a body from a source to a sink, at the pace of the slower.

use std::{cell::Cell, future::poll_fn, pin::pin, task::Poll, time::Duration};

use futures_lite::future;

use crate::{
    message::{Sink, Source, TransferError},
    runtime::{self, Time},
};

/// The side of a pump that has failed.
pub enum PumpError {
    Source(TransferError),
    Sink(TransferError),
}

/// The time of an exchange's last progress. Both directions share it, since one may be silent while the other is busy.
pub struct Activity {
    last: Cell<Time>,
    /// Whether the request is still being sent. The server's response does not time out meanwhile.
    pub uploading: Cell<bool>,
}

impl Activity {
    pub fn new() -> Self {
        Self { last: Cell::new(runtime::now()), uploading: Cell::new(false) }
    }

    pub fn touch(&self) {
        self.last.set(runtime::now());
    }

    /// Ready with a timeout error once there has been no progress for `limit`.
    pub fn poll_timeout(&self, limit: Duration) -> Poll<TransferError> {
        runtime::poll_until(self.last.get() + limit).map(|()| TransferError::timed_out())
    }
}

/// Copies `source` to `sink` until it ends, and finishes the sink. The sink is flushed before each wait for the source.
///
/// `count` is called with each piece's length. During a wait, `poll_timeout` can fail the source, and `abandoned` the
/// sink.
pub async fn pump<K: Sink>(
    source: &mut impl Source,
    sink: &mut K,
    activity: &Activity,
    count: impl Fn(u64),
    poll_timeout: impl Fn() -> Poll<TransferError>,
    abandoned: impl AsyncFn(&mut K),
) -> Result<(), PumpError> {
    loop {
        let mut next = pin!(source.next_piece(sink.splices()));
        let piece = match future::poll_once(&mut next).await {
            Some(piece) => piece.map_err(PumpError::Source)?,
            None => {
                sink.flush().await.map_err(PumpError::Sink)?;
                let piece =
                    async { future::or(next, poll_fn(|_| poll_timeout().map(Err))).await.map_err(PumpError::Source) };
                future::or(piece, async {
                    abandoned(sink).await;
                    Err(PumpError::Sink(TransferError::abandoned()))
                })
                .await?
            }
        };
        let Some(piece) = piece else { break };
        count(piece.len());
        activity.touch();
        sink.send(piece).await.map_err(PumpError::Sink)?;
        activity.touch();
    }
    sink.finish(source.trailers()).await.map_err(PumpError::Sink)
}

/// The `abandoned` argument for a sink whose peer cannot be watched.
pub async fn never<K>(_: &mut K) {
    std::future::pending().await
}
