//! HTTP/3 towards clients: admits connection attempts, and runs a task for each connection.

mod connection;
mod end;
mod registry;
mod reply;
mod request;
mod shutdown;

use std::{io, os::fd::OwnedFd, time::Duration};

use conf::Listener;
pub use registry::Registry;

use crate::{
    context::Worker,
    metrics,
    net::DatagramSocket,
    proto::{
        h3::ErrorCode,
        quic::{Attempt, Endpoint, Limits},
    },
    runtime::{
        self,
        memory::{self, Pressure},
    },
    tls::QuicAcceptor,
};

/// The approximate memory of a handshake: the connection, its keys, and the messages of both sides.
const HANDSHAKE_SIZE: usize = 48 << 10;
/// With this many handshakes from unvalidated addresses under way, a new client gets a Retry.
const MAX_UNVALIDATED: usize = 64;
const MAX_HANDSHAKES: usize = 4096;
/// A handshake that has taken this long gives way to a new one when there is no room for both.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(1);
/// The least idle timeout that we announce. Our own timeouts close a connection earlier, and tell the client.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// HTTP/3 on one listener's UDP socket.
pub struct H3Listener {
    pub endpoint: &'static Endpoint,
    pub listener: &'static Listener,
    worker: &'static Worker,
    registry: &'static Registry,
    acceptor: QuicAcceptor,
    limits: Limits,
}

impl H3Listener {
    pub fn new(
        worker: &'static Worker,
        registry: &'static Registry,
        socket: OwnedFd,
        info: &ipc::quic::SocketInfo,
    ) -> io::Result<&'static Self> {
        let (server, listener) = (&worker.prepared.config.server, &worker.prepared.config.listeners[info.listener]);
        let limits = Limits {
            attempts: (server.max_buffer_memory / 4 / HANDSHAKE_SIZE).min(MAX_HANDSHAKES),
            receive_window: (server.max_buffer_memory / 4).min(16 << 20) as u32,
            idle_timeout: server.keepalive_timeout.saturating_add(Duration::from_secs(1)).max(MIN_IDLE_TIMEOUT),
        };
        let acceptor = QuicAcceptor::new(&worker.prepared.tls, &worker.prepared.config.sites, listener);
        // quinn must have room for an attempt beyond our limit, or that attempt could not replace a slow one.
        let with_spare = Limits { attempts: 2 * limits.attempts, ..limits };
        let endpoint =
            Endpoint::new(DatagramSocket::new(socket)?, info.index, &info.secret, acceptor.crypto(), with_spare)?;
        Ok(Box::leak(Box::new(Self { endpoint, listener, worker, registry, acceptor, limits })))
    }

    /// Returns the attempt if it may begin a handshake. Otherwise answers it with a Retry, or leaves the client to send
    /// it again.
    pub fn screen(&self, attempt: Attempt) -> Option<Attempt> {
        let max_unvalidated = MAX_UNVALIDATED.min(self.limits.attempts / 2);
        let is_full = self.registry.handshakes() >= self.limits.attempts || memory::pressure() == Pressure::NearLimit;
        if !attempt.is_validated() && (is_full || self.registry.unvalidated() >= max_unvalidated) {
            attempt.retry();
            return None;
        }
        let has_room = self.registry.handshakes() < self.limits.attempts || self.evict_slow_handshake();
        has_room.then_some(attempt)
    }

    /// Ends the oldest handshake if it is slow. Returns whether it did.
    pub fn evict_slow_handshake(&self) -> bool {
        self.registry.evict_oldest_handshake(SLOW_HANDSHAKE)
    }

    /// Starts the task of a new connection, which keeps `guard` until it ends.
    pub fn start<G: 'static>(&'static self, attempt: Attempt, guard: G) {
        metrics::accepted_connection();
        runtime::spawn(connection::serve(self, self.registry.register(attempt.is_validated()), attempt, guard));
    }

    /// Closes the connections that are left when the worker exits.
    pub fn close_all(&self) {
        self.endpoint.close_all(ErrorCode::NO_ERROR.into());
    }
}
