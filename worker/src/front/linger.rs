//! Discards what a client still sends after its response: an unread body, or input before a close.

use std::{io, time::Duration};

use crate::{
    lifecycle::{Lifecycle, Phase},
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
/// The longest unread request body that is discarded in order to keep the connection.
pub const MAX_SKIPPED: u64 = 64 << 10;

/// Reads and discards a request body that no handler has read. Fails if it is too long or too slow.
pub async fn skip(body: &mut impl Source) -> TransferResult {
    let deadline = runtime::now() + SKIP_TIME;
    let mut left = MAX_SKIPPED;
    while let Some(bytes) = runtime::before(deadline, body.next_bytes()).await? {
        left = left
            .checked_sub(bytes.len() as u64)
            .ok_or_else(|| TransferError::new(Fault::Other, "the body is too long to skip"))?;
    }
    Ok(())
}

/// Lingering close: shuts down the sending side, and discards input for a while (RFC 9112 section 9.6). A close with
/// unread input sends a reset, which can destroy a response that the client has not read yet.
pub async fn linger(stream: &Stream, mut input: Buffer, lifecycle: &Lifecycle) {
    let end = runtime::now() + LINGER;
    let mut last_read = runtime::now();
    if stream.shutdown().is_err() {
        return;
    }
    while runtime::now() < end.min(last_read + LINGER_IDLE) {
        input.clear();
        let timeout = if lifecycle.phase() == Phase::Stopping { LINGER_AT_STOP } else { LINGER_IDLE };
        match runtime::within(timeout, stream.read(&mut input)).await {
            Ok(1..) => last_read = runtime::now(),
            Err(error) if error.kind() == io::ErrorKind::TimedOut && !stream.is_delivered() => {}
            _ => return,
        }
    }
}
