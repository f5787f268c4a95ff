//! The two-way connection that follows a 101 response.

use std::{fmt, pin::pin, time::Duration};

use futures_lite::future;

use super::{Activity, PumpError, never, pump};
use crate::{
    log::log,
    message::{Reply, Sink, Source},
    metrics::UpstreamMeter,
    runtime,
};

/// Carries bytes both ways until both sides have closed, or one fails. A close of one direction is passed on.
pub async fn tunnel(
    from_client: &mut impl Source,
    to_client: &mut impl Reply,
    from_server: &mut impl Source,
    to_server: &mut impl Sink,
    server: &impl fmt::Display,
    timeout: Duration,
    meter: UpstreamMeter,
) {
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
        Ok(_) => {}
        Err(error) if !error.is_timeout() => {
            log!(Debug, "a tunnel to {server} has ended: {error}")
        }
        Err(_) if poll_timeout().is_ready() => {
            log!(Info, "closed a tunnel to {server}: it was silent for timeouts.tunnel")
        }
        Err(_) => {
            log!(Info, "closed a tunnel to {server}: a side took nothing for timeouts.send or timeouts.upstream")
        }
    }
}
