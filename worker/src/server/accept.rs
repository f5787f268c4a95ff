//! Takes connections from one listener, for as long as there is room for them.

use std::time::Duration;

use futures_lite::FutureExt;

use super::{Connections, churn::Churn, connections::MIN_IDLE};
use crate::{
    front::{Connection, Stage},
    lifecycle::Phase,
    log::log,
    metrics,
    net::{Listener, Shortage},
    runtime::{self, Buffer},
};

const ACCEPTS_PER_TURN: usize = 64;
/// No event tells when descriptors are to be had again.
const PAUSE: Duration = Duration::from_millis(25);
/// A listener that is about to close gets this many turns to empty its queue.
const LAST_TURNS: usize = 64;

enum Queue {
    Empty,
    NotEmpty,
    /// What it holds waits for a connection to end, or to have been idle for long enough.
    Full,
    /// It cannot be taken from for now.
    Stuck,
}

pub async fn run(socket: Listener, listener: &'static conf::Listener, connections: &'static Connections) {
    let (lifecycle, _busy) = (connections.worker.lifecycle, connections.hold_exit());
    // What is queued on a listener that closes can only be answered under this config, so the reload waits for it.
    let _hold = lifecycle.hold();
    let mut churn = Churn::new(&socket);
    while lifecycle.phase() == Phase::Serving {
        churn.review(runtime::now(), connections.count());
        let queue = take_some(&socket, listener, connections, || churn.accepted());
        rest(queue, connections, knock(&socket, listener).or(lifecycle.draining()).or(churn.due())).await;
    }
    let all_in = churn.end(runtime::now());
    let closes = lifecycle.phase() == Phase::Stopping || connections.is_abandoned(listener);
    while closes && runtime::now() < all_in {
        let queue = take_some(&socket, listener, connections, || ());
        rest(queue, connections, knock(&socket, listener).or(runtime::sleep_until(all_in))).await;
    }
    // If nobody takes this socket over, its close resets what is queued.
    for _ in 0..LAST_TURNS {
        let Queue::NotEmpty = take_some(&socket, listener, connections, || ()) else { break };
        runtime::yield_now().await;
    }
    socket.close();
}

/// One turn's share of the queue. `accepted` is told of each connection.
fn take_some(
    socket: &Listener,
    listener: &'static conf::Listener,
    connections: &'static Connections,
    mut accepted: impl FnMut(),
) -> Queue {
    for _ in 0..ACCEPTS_PER_TURN {
        if connections.is_full() {
            if !socket.has_queue() {
                return Queue::Empty;
            }
            log!(
                Warn,
                "server.max_connections ({}) is reached: idle connections close, or new ones wait",
                connections.max
            );
            if !connections.close_longest_idle(MIN_IDLE) {
                return Queue::Full;
            }
        }
        // Requests that have begun get the next free descriptors.
        if connections.worker.descriptors.has_waiters() {
            return if socket.has_queue() { Queue::Stuck } else { Queue::Empty };
        }
        match socket.accept() {
            Ok(None) => return Queue::Empty,
            Ok(Some((stream, peer))) => {
                metrics::accepted_connection();
                accepted();
                let connection = Connection::new(stream, listener, peer, Stage::Accepted);
                runtime::start(|| connections.serve(connection, Buffer::default()));
            }
            Err(error) if error.is_shortage() => {
                if !socket.has_queue() {
                    return Queue::Empty;
                }
                log!(Warn, "cannot accept on {}: {error}; raise the limit on open files", listener.address);
                return if connections.make_room() { Queue::NotEmpty } else { Queue::Stuck };
            }
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log!(Warn, "cannot accept on {}: {error}", listener.address);
                return Queue::Stuck;
            }
        }
    }
    Queue::NotEmpty
}

async fn rest(queue: Queue, connections: &Connections, news: impl Future<Output = ()>) {
    match queue {
        Queue::Empty => news.await,
        Queue::NotEmpty => runtime::yield_now().await,
        Queue::Full => {
            let room = connections.settled.wait_until(|| !connections.is_full());
            let backlog = connections.worker.note_backlog();
            runtime::sleep(PAUSE).or(room).await;
            drop(backlog);
            runtime::yield_now().await;
        }
        Queue::Stuck => {
            let _backlog = connections.worker.note_backlog();
            runtime::sleep(PAUSE).await;
        }
    }
}

async fn knock(socket: &Listener, listener: &conf::Listener) {
    if let Err(error) = socket.readable().await {
        log!(Error, "cannot wait on {}: {error}", listener.address);
        runtime::sleep(PAUSE).await;
    }
}
