//! Discards what a client still sends after its response: an unread body, or input before a close.

use std::{io, time::Duration};

use crate::{
    context::Worker,
    lifecycle::Phase,
    message::{Fault, Source, TransferError, TransferResult},
    net::Stream,
    runtime::{self, Buffer},
};

/// The longest that a lingering close reads in all, and (`LINGER_IDLE`) the longest that it waits for input.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_IDLE: Duration = Duration::from_secs(5);
/// The idle limit of a lingering close while the worker stops, once the client has acknowledged all that was sent.
const LINGER_AT_STOP: Duration = Duration::from_millis(500);
const SKIP_TIME: Duration = Duration::from_secs(5);
/// The longest unread request body that is discarded in order to keep an HTTP/1 connection.
pub const MAX_SKIPPED: u64 = 64 << 10;

/// Reads and discards a request body that no handler has read. Fails if it is slow, or longer than `most`.
pub async fn skip(body: &mut impl Source, most: u64) -> TransferResult {
    let deadline = runtime::now() + SKIP_TIME;
    let mut left = most;
    while let Some(bytes) = runtime::before(deadline, body.next_bytes()).await? {
        left = left
            .checked_sub(bytes.len() as u64)
            .ok_or_else(|| TransferError::new(Fault::Other, "the body is too long to skip"))?;
    }
    Ok(())
}

/// Lingering close: shuts down the sending side, and discards input for a while (RFC 9112 section 9.6). A close with
/// unread input sends a reset, which can destroy a response that the client has not read yet.
///
/// The kernel may still hold megabytes for a slow client, and an HTTP/2 client sends WINDOW_UPDATEs as it reads them.
/// So the limits count only from when the client has stopped taking those bytes.
pub async fn linger(stream: &Stream, mut input: Buffer, worker: &Worker) {
    if stream.shutdown().is_err() {
        return;
    }
    let (mut last_read, mut last_progress, mut undelivered) = (runtime::now(), runtime::now(), stream.undelivered());
    loop {
        let is_stopping = worker.lifecycle.phase() == Phase::Stopping;
        let awaits_delivery = undelivered > 0 && !is_stopping;
        let end = match awaits_delivery {
            true => last_progress + worker.prepared.config.defaults.timeouts.send.max(LINGER_IDLE),
            false => (last_progress + LINGER).min(last_read.max(last_progress) + LINGER_IDLE),
        };
        if runtime::now() >= end {
            return;
        }
        input.clear();
        match runtime::within(if is_stopping { LINGER_AT_STOP } else { LINGER_IDLE }, stream.read(&mut input)).await {
            Ok(1..) => last_read = runtime::now(),
            Err(error) if error.kind() == io::ErrorKind::TimedOut && !stream.is_delivered() => {}
            _ => return,
        }
        if undelivered > 0 && std::mem::replace(&mut undelivered, stream.undelivered()) > undelivered {
            last_progress = runtime::now();
        }
    }
}
