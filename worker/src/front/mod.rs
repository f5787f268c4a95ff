//! Serves client connections. Each protocol has a directory here, which turns its requests into calls of
//! `pipeline::serve`.

mod h1;
mod h2;
mod h3;
mod linger;
mod relay;
mod stream;

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU16,
};

use conf::Listener;
use linger::{linger, skip};

use crate::{
    context::Worker,
    log::log,
    message::{Affinity, Client, Refusal},
    metrics,
    net::{LocalAddress, Stream, proxy_protocol},
    permits::{Permit, TooManyConnections},
    runtime::{self, Buffer, Interest, Time},
    tls::H2,
};

pub use h3::{H3Listener, Registry as QuicRegistry};
pub use relay::{Relayed, relay};
pub use stream::Admitted;

pub use ipc::Stage;

const NOT_TLS: Refusal = Refusal::bad_request("plain HTTP was sent to a port that speaks TLS; use https://");

/// A client's connection. While it is idle, this is all that is kept of it.
pub struct Connection {
    pub stream: Stream,
    pub listener: &'static Listener,
    /// The client's address, or `None` on a unix socket.
    pub peer: Option<SocketAddr>,
    pub stage: Stage,
    /// When the connection was accepted, or when its last request ended.
    pub since: Time,
    /// Holds the upstream connections that are pinned to this client.
    affinity: Affinity,
    /// Present if `stream` leads to an older worker, which holds the TLS session with the client.
    pub relayed: Option<Box<Relayed>>,
    /// Counts the connection against `server.max_client_connections`.
    pub permit: Option<Permit>,
    /// Present while an HTTP/2 connection is parked.
    h2: Option<Box<h2::State>>,
}

/// What the server must do with a connection once `serve` returns.
pub enum Next {
    /// Put it on the idle list: all its requests have been answered.
    Idle,
    /// Hand it to a new worker, since this one is retired. The buffer holds what has been read and not parsed.
    HandOver(Buffer),
    /// Connect it to a backend of its `[[stream]]`.
    Stream(Box<Admitted>),
    Close,
}

/// Why a connection ends before its first request.
enum HandshakeError {
    Io(io::Error),
    Refused(TooManyConnections),
}

impl HandshakeError {
    fn log(self, connection: &Connection) {
        let (client, address) = (connection.ip(), &connection.listener.address);
        let Self::Io(error) = self else { return };
        match error.kind() {
            io::ErrorKind::InvalidData => log!(Info, "closed a connection from {client} to {address}: {error}"),
            io::ErrorKind::TimedOut => log!(
                Info,
                "closed a connection from {client} to {address}: its handshake took longer than server.header_timeout"
            ),
            _ => {}
        }
    }
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Connection {
    /// Returns it boxed, since it moves between the idle list and a task twice for each request.
    pub fn new(stream: Stream, listener: &'static Listener, peer: Option<SocketAddr>, stage: Stage) -> Box<Self> {
        Box::new(Self {
            stream,
            listener,
            peer,
            stage,
            since: runtime::now(),
            affinity: Affinity::default(),
            relayed: None,
            permit: None,
            h2: None,
        })
    }

    /// Whether a parked connection has HTTP/2 state, which cannot move to another worker.
    pub fn is_http2(&self) -> bool {
        self.h2.is_some()
    }

    /// Returns the address that counts for `server.max_client_connections`. There is none on a unix socket, before the
    /// PROXY header has been read, or behind a relay, whose old worker counts the connection.
    pub fn counted_address(&self) -> Option<IpAddr> {
        let awaits_header = self.listener.proxy_protocol && self.stage == Stage::Accepted;
        self.peer.filter(|_| !awaits_header && self.relayed.is_none()).map(|peer| peer.ip())
    }

    /// Closes a parked connection at once.
    pub fn dismiss(self) {
        h2::send_goaway(&self);
    }

    /// Resets a connection that was cut off to keep the worker within its memory.
    #[cold]
    pub fn abort_for_memory(self) {
        let client = self.ip();
        log!(Warn, "closed a connection from {client}: it held the most as server.max_buffer_memory was reached");
        let _ = self.stream.reset_on_close();
    }

    /// Returns the peer's IP address, which for a unix socket is loopback.
    fn ip(&self) -> IpAddr {
        self.peer.map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip().to_canonical())
    }

    #[inline(always)]
    fn client(&self) -> Client {
        let mut client = Client::new(self.ip(), self.stream.plain().is_none() || self.relayed.is_some());
        client.port = self.peer.and_then(|peer| NonZeroU16::new(peer.port()));
        client.affinity = self.affinity.clone();
        client.local = LocalAddress::of(&self.stream);
        client.is_tls_1_2 = self.stream.is_tls_1_2();
        let mut verified_client = self.stream.verified_client();
        if let Some(relayed) = &self.relayed {
            client.local = relayed.relay.local.map_or(client.local, LocalAddress::known);
            client.is_tls_1_2 = relayed.relay.tls_1_2;
            verified_client = relayed.verified_client.as_ref();
        }
        if let Some(verified_client) = verified_client {
            (client.client_ca, client.subject) =
                (Some(verified_client.client_ca), Some(verified_client.subject.clone()));
        }
        client
    }

    fn chose_http2(&self) -> bool {
        self.stream.alpn() == Some(H2) || self.relayed.as_ref().is_some_and(|relayed| relayed.relay.http2)
    }

    /// Reads the PROXY header and runs the TLS handshake, where the listener has them. A client that speaks plain HTTP
    /// to a TLS listener is left as it is. So is one for a stream, which is then returned.
    async fn handshake(&mut self, worker: &'static Worker) -> Result<Option<Box<stream::Selected>>, HandshakeError> {
        let mut addresses = None;
        if self.listener.proxy_protocol {
            proxy_protocol::check_sender(self.peer, &worker.prepared.config.server.trusted_proxies)?;
            addresses = proxy_protocol::read(self.stream.io()).await?;
            self.peer = addresses.map(|addresses| addresses.source).or(self.peer);
            if let Some(peer) = self.peer {
                self.permit = worker.client_limit.admit(peer.ip()).await.map_err(HandshakeError::Refused)?;
            }
        }
        if self.listener.has_streams
            && let Some(mut selected) = self.select_stream(worker).await?
        {
            selected.destination = addresses.map(|addresses| addresses.destination);
            return Ok(Some(selected.into()));
        }
        if self.listener.tls {
            let first = poll_fn(|_| self.stream.io().poll_call(Interest::Read, |_| self.stream.peek())).await?;
            // A method starts with a capital letter, and no TLS record does.
            if !first.is_some_and(|byte| byte.is_ascii_uppercase()) {
                self.accept_tls(worker).await?;
            }
        }
        self.stage = Stage::Established;
        Ok(None)
    }

    async fn accept_tls(&mut self, worker: &Worker) -> io::Result<()> {
        let session = worker.prepared.tls.accept(&worker.handshakes, self.stream.io(), self.listener).await;
        match &session {
            Ok(session) => metrics::handshake(session.is_resumed()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => metrics::failed_handshake(),
            Err(_) => {}
        }
        self.stream.set_tls(session?);
        Ok(())
    }

    /// Whether the connection is for a stream whose backend may speak first, so that nothing must wait for the client.
    pub fn starts_unasked(&self) -> bool {
        self.listener.has_streams && !self.listener.proxy_protocol && !self.listener.tls
    }
}

/// Serves a connection until it is idle or ends. `input` is what an older worker has read from it.
pub async fn serve(worker: &'static Worker, connection: &mut Connection, input: Buffer) -> Next {
    let Listener { proxy_protocol, tls, has_streams, .. } = *connection.listener;
    if connection.stage == Stage::Accepted && (proxy_protocol || tls || has_streams) {
        if !connection.starts_unasked() && !connection.stream.has_input() {
            return Next::Idle;
        }
        if worker.lifecycle.is_retired() {
            return Next::HandOver(input);
        }
        let deadline = connection.since + worker.prepared.config.server.header_timeout;
        match Box::pin(runtime::before(deadline, connection.handshake(worker))).await {
            Ok(None) => {}
            Ok(Some(selected)) => return Box::pin(connection.admit_to_stream(worker, *selected)).await,
            Err(error) => {
                error.log(connection);
                return Next::Close;
            }
        }
        if connection.listener.tls && connection.stream.plain().is_some() {
            return Box::pin(h1::refuse_first_request(worker, connection, NOT_TLS)).await;
        }
    }
    let is_http2 = connection.is_http2() || connection.stage == Stage::Established && connection.chose_http2();
    if is_http2 { h2::serve(worker, connection, input).await } else { h1::serve(worker, connection, input).await }
}
