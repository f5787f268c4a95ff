//! The close of a connection whose client may still be sending.

use std::time::Duration;

use crate::{
    net::Stream,
    runtime::{self, Buffer},
};

/// How long a closing connection's input is thrown away: in all, and while none comes.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_IDLE: Duration = Duration::from_secs(5);

/// Closing with unread input sends a reset, which can destroy a response that the client has not read yet. So stop
/// sending first, and read on for a while (RFC 9112 section 9.6).
pub async fn linger(stream: &Stream, mut input: Buffer) {
    let end = runtime::now() + LINGER;
    let mut open = stream.shutdown().is_ok();
    while open && runtime::now() < end {
        input.clear();
        open = runtime::within(LINGER_IDLE, stream.read(&mut input)).await.is_ok_and(|count| count > 0);
    }
}
