//! What a client goes on sending after its answer.

use std::{io, time::Duration};

use crate::{
    body::Source,
    net::Stream,
    runtime::{self, Buffer},
};

/// How long a closing connection's input is thrown away: in all, and while none comes.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_IDLE: Duration = Duration::from_secs(5);
const SKIP_TIME: Duration = Duration::from_secs(5);

/// Reads and drops a body that no handler wants, if it ends soon.
pub async fn skip(body: &mut impl Source) -> io::Result<()> {
    let deadline = runtime::now() + SKIP_TIME;
    while runtime::before(deadline, body.next(false)).await?.is_some() {}
    Ok(())
}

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
