//! Accepts connections from one listener, for as long as there is room for them.

use std::time::Duration;

use conf::ListenerKind;
use futures_lite::FutureExt;

use super::{Connections, defer_accept::DeferAccept};
use crate::{
    front::{Connection, Stage},
    lifecycle::Phase,
    log::log,
    metrics,
    net::{Listener, Shortage},
    runtime::{self, Buffer},
};

const ACCEPTS_PER_TURN: usize = 64;
/// The retry interval after a failed accept. No event tells when descriptors are free again.
const PAUSE: Duration = Duration::from_millis(25);
/// A listener that is about to close gets this many turns to empty its queue.
const LAST_TURNS: usize = 64;

/// The state of a listener's accept queue after a batch of accepts.
enum AcceptQueue {
    Empty,
    NotEmpty,
    /// The worker is at `max_connections`. Queued connections wait until another ends, or has been idle for long
    /// enough.
    NoRoom,
    /// Accepting fails for now, as when descriptors are short.
    Failing,
}

pub async fn run(socket: Listener, listener: &'static conf::Listener, connections: &'static Connections) {
    let (lifecycle, _busy) = (connections.worker.lifecycle, connections.hold_exit());
    // If the listener closes, its queued connections can only be served under this config. So the reload waits for
    // them.
    let _hold = lifecycle.hold();
    let mut deferral = DeferAccept::new(&socket);
    while lifecycle.phase() == Phase::Serving {
        // The backend of a stream may speak first, and its client then sends nothing until it has.
        if listener.kind == ListenerKind::Http {
            deferral.review(runtime::now(), connections.count());
        }
        let queue = accept_batch(&socket, listener, connections, || deferral.accepted());
        wait(queue, connections, wait_for_connection(&socket, listener).or(lifecycle.draining()).or(deferral.due()))
            .await;
    }
    let all_queued_at = deferral.end(runtime::now());
    let closes = lifecycle.phase() == Phase::Stopping || connections.is_abandoned(listener);
    while closes && runtime::now() < all_queued_at {
        let queue = accept_batch(&socket, listener, connections, || ());
        wait(queue, connections, wait_for_connection(&socket, listener).or(runtime::sleep_until(all_queued_at))).await;
    }
    // If no new worker takes this socket over, closing it resets the queued connections.
    for _ in 0..LAST_TURNS {
        let AcceptQueue::NotEmpty = accept_batch(&socket, listener, connections, || ()) else { break };
        runtime::yield_now().await;
    }
    socket.close();
}

/// Accepts one turn's share of the queued connections, and calls `accepted` for each.
fn accept_batch(
    socket: &Listener,
    listener: &'static conf::Listener,
    connections: &'static Connections,
    mut accepted: impl FnMut(),
) -> AcceptQueue {
    for _ in 0..ACCEPTS_PER_TURN {
        if connections.is_full() {
            if !socket.has_pending() {
                return AcceptQueue::Empty;
            }
            log!(
                Warn,
                "server.max_connections ({}) is reached: idle connections close, or new ones wait",
                connections.max
            );
            if !connections.evict_idle() {
                return AcceptQueue::NoRoom;
            }
        }
        // Requests that have begun get the next free descriptors.
        if connections.worker.descriptors.has_waiters() {
            return if socket.has_pending() { AcceptQueue::Failing } else { AcceptQueue::Empty };
        }
        match socket.accept() {
            Ok(None) => return AcceptQueue::Empty,
            Ok(Some((stream, peer))) => {
                metrics::accepted_connection();
                accepted();
                let connection = Connection::new(stream, listener, peer, Stage::Accepted);
                match connections.worker.client_limit.is_on() {
                    true => runtime::start(|| connections.admit_and_serve(connection)),
                    false => runtime::start(|| connections.serve(connection, Buffer::default())),
                }
            }
            Err(error) if error.is_shortage() => {
                if !socket.has_pending() {
                    return AcceptQueue::Empty;
                }
                log!(Warn, "cannot accept on {}: {error}; raise the limit on open files", listener.address);
                return if connections.make_room() { AcceptQueue::NotEmpty } else { AcceptQueue::Failing };
            }
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log!(Warn, "cannot accept on {}: {error}", listener.address);
                return AcceptQueue::Failing;
            }
        }
    }
    AcceptQueue::NotEmpty
}

async fn wait(queue: AcceptQueue, connections: &Connections, next_event: impl Future<Output = ()>) {
    match queue {
        AcceptQueue::Empty => next_event.await,
        AcceptQueue::NotEmpty => runtime::yield_now().await,
        AcceptQueue::NoRoom => {
            let room = connections.released.wait_until(|| !connections.is_full());
            let backlog = connections.worker.note_backlog();
            runtime::sleep(PAUSE).or(room).await;
            drop(backlog);
            runtime::yield_now().await;
        }
        AcceptQueue::Failing => {
            let _backlog = connections.worker.note_backlog();
            runtime::sleep(PAUSE).await;
        }
    }
}

async fn wait_for_connection(socket: &Listener, listener: &conf::Listener) {
    if let Err(error) = socket.readable().await {
        log!(Error, "cannot wait on {}: {error}", listener.address);
        runtime::sleep(PAUSE).await;
    }
}
