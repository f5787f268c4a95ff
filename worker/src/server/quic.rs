//! Reads one UDP socket, and accepts QUIC connections from it for as long as there is room for them.

use std::{convert::Infallible, future::poll_fn, io, pin::pin, task::Poll, time::Duration};

use super::Connections;
use crate::{front::H3Listener, lifecycle::Phase, log::log, net::DatagramBatch, proto::quic::Attempt, runtime};

/// The retry interval after a failed read.
const PAUSE: Duration = Duration::from_millis(25);

/// Runs until the worker exits, since the socket also carries the connections that drain.
pub async fn run(front: &'static H3Listener, connections: &'static Connections) {
    let mut batch = Box::<DatagramBatch>::default();
    let mut accepting = Some((connections.worker.lifecycle.hold(), connections.hold_exit()));
    let mut phase_changes = pin!(connections.worker.lifecycle.watch());
    loop {
        let receive = poll_fn(|context| -> Poll<io::Result<Infallible>> {
            _ = phase_changes.as_mut().poll(context);
            let accepts = accepting.is_some();
            let handle = |attempt: Attempt| if accepts { admit(attempt, front, connections) } else { attempt.refuse() };
            while front.endpoint.poll_receive(&mut batch, handle)?.is_ready() {}
            // The master steers new clients away before it sends the order to drain. Those that were queued by then have
            // been read now.
            if connections.worker.lifecycle.phase() != Phase::Serving {
                accepting = None;
            }
            Poll::Pending
        });
        let Err(error) = receive.await;
        log!(Warn, "cannot read from UDP {}: {error}", front.listener.address);
        runtime::sleep(PAUSE).await;
    }
}

fn admit(attempt: Attempt, front: &'static H3Listener, connections: &'static Connections) {
    // A forged address must not cost another client its connection.
    if connections.is_full() && !attempt.is_validated() {
        return attempt.retry();
    }
    let Some(attempt) = front.screen(attempt) else { return };
    if connections.is_full() {
        log!(Warn, "server.max_connections ({}) is reached: idle connections close, or new ones wait", connections.max);
        if !connections.evict_idle() && !front.evict_slow_handshake() {
            return;
        }
    }
    front.start(attempt, connections.count_as_busy());
}
