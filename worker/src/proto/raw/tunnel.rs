//! The two-way connection that follows a 101 response.

use std::{pin::pin, time::Duration};

use futures_lite::future;

use super::{Activity, PumpError, never, pump};
use crate::{
    message::{Reply, Sink, Source, TransferError},
    metrics::UpstreamMeter,
    runtime,
};

/// Why a tunnel has ended before both sides closed it.
pub enum TunnelError {
    Broken(TransferError),
    /// The text says what took too long, and names the setting.
    TimedOut(&'static str),
}

/// Carries bytes both ways until both sides have closed, or one fails. A close of one direction is passed on.
pub async fn tunnel(
    from_client: &mut impl Source,
    to_client: &mut impl Reply,
    from_server: &mut impl Source,
    to_server: &mut impl Sink,
    timeout: Duration,
    meter: UpstreamMeter,
) -> Result<(), TunnelError> {
    from_client.upgrade();
    to_server.upgrade();
    let activity = Activity::new();
    let poll_timeout = || activity.poll_timeout(timeout);
    let up = async {
        match pump(from_client, to_server, &activity, |bytes| meter.sent(bytes), poll_timeout, never).await {
            // The server has stopped reading but is still connected, so end the tunnel in both directions.
            Err(PumpError::Sink(error)) if error.is_timeout() => Err(error),
            // If the server has gone, what it sent before is still to be delivered.
            Ok(()) | Err(PumpError::Sink(_)) => Ok(()),
            Err(PumpError::Source(error)) => to_server.flush().await.and(Err(error)),
        }
    };
    let down = async {
        let pumped =
            pump(from_server, to_client, &activity, |bytes| meter.received(bytes), poll_timeout, Reply::abandoned)
                .await;
        pumped.map_err(|(PumpError::Source(error) | PumpError::Sink(error))| error)
    };
    match future::try_zip(runtime::uncharged(pin!(up)), down).await {
        Ok(_) => Ok(()),
        Err(error) if !error.is_timeout() => Err(TunnelError::Broken(error)),
        Err(_) if poll_timeout().is_ready() => Err(TunnelError::TimedOut("it was silent for timeouts.tunnel")),
        Err(_) => Err(TunnelError::TimedOut("a side took nothing for timeouts.send or timeouts.upstream")),
    }
}
