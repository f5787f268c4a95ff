//! One UDP socket and its connections: routes datagrams, and answers those that belong to no connection.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    net::SocketAddr,
    rc::{Rc, Weak},
    sync::Arc,
    task::{Poll, ready},
    time::{Duration, Instant},
};

use quinn_proto::{
    ConnectionError, ConnectionHandle, DatagramEvent, EcnCodepoint, Incoming, ServerConfig, Transmit, VarInt, crypto,
};

use super::{Connection, Limits, amplification::AmplificationLimit, config, ids::IdGenerator, send_memory::ChunkPool};
use crate::{
    net::{Datagram, DatagramBatch, DatagramSocket},
    runtime::{self, FineTimer, Time},
};

/// How many long-header packets are read from one GRO batch. A handshake has a few, and each may cost a key derivation.
const MAX_COALESCED_INITIALS: usize = 8;
/// How long the packets of a closed connection are ignored (RFC 9000 section 10.2). A stateless reset for one that
/// crosses our CONNECTION_CLOSE could hide the reason from the client.
const CLOSING_TIME: Duration = Duration::from_secs(1);
const MAX_CLOSING: usize = 4096;

/// The QUIC server on one socket.
pub struct Endpoint {
    pub(super) socket: DatagramSocket,
    pub(super) protocol: RefCell<quinn_proto::Endpoint>,
    /// The buffer in which packets are built.
    pub(super) output: RefCell<Vec<u8>>,
    pub(super) pacing_timer: &'static FineTimer,
    pub(super) chunks: ChunkPool,
    config: ServerConfig,
    ids: IdGenerator,
    /// The connections, indexed by their handles.
    connections: RefCell<Vec<Weak<Connection>>>,
    /// The connections that have been dropped and whose ids are still known, each with the end of its closing period.
    closing: RefCell<VecDeque<(Time, ConnectionHandle)>>,
}

/// A client's first packet, before any work is spent on it. Dropping it ignores the client, which will try again.
pub struct Attempt {
    endpoint: &'static Endpoint,
    /// Present until a method consumes the attempt.
    incoming: Option<Box<Incoming>>,
    length: usize,
}

impl Endpoint {
    /// `socket_index` is the socket's position in its SO_REUSEPORT group. All endpoints of that group must have the same
    /// `secret`, so that each can reset the connections of a dead one, and accept the Retry tokens of the others.
    pub fn new(
        socket: DatagramSocket,
        socket_index: u16,
        secret: &[u8],
        crypto: Arc<dyn crypto::ServerConfig>,
        limits: Limits,
    ) -> io::Result<&'static Self> {
        let (ids, config) = (IdGenerator::new(socket_index), config::server(secret, crypto, limits));
        let endpoint_config = Arc::new(config::endpoint(secret, ids.clone()));
        let protocol =
            quinn_proto::Endpoint::new(endpoint_config, Some(config.clone().into()), !socket.may_fragment(), None);
        Ok(Box::leak(Box::new(Self {
            socket,
            protocol: RefCell::new(protocol),
            output: RefCell::default(),
            pacing_timer: FineTimer::start()?,
            chunks: ChunkPool::default(),
            config,
            ids,
            connections: RefCell::default(),
            closing: RefCell::default(),
        })))
    }

    /// Reads one batch of datagrams, and passes each to its connection or, as an attempt at a new one, to `admit`.
    pub fn poll_receive(
        &'static self,
        batch: &mut DatagramBatch,
        mut admit: impl FnMut(Attempt),
    ) -> Poll<io::Result<()>> {
        let datagrams = ready!(self.socket.poll_receive(batch))?;
        self.forget_closed();
        let now = Instant::now();
        datagrams.filter_map(|datagram| self.route(&datagram, now)).for_each(&mut admit);
        Poll::Ready(Ok(()))
    }

    /// Closes all connections at once, for a worker that is about to exit.
    pub fn close_all(&self, code: VarInt) {
        let connections: Vec<_> = self.connections.borrow().iter().filter_map(Weak::upgrade).collect();
        connections.iter().for_each(|connection| connection.close(code, ""));
    }

    fn route(&'static self, datagram: &Datagram<'_>, now: Instant) -> Option<Attempt> {
        let Datagram { bytes, position, meta } = *datagram;
        if position >= MAX_COALESCED_INITIALS && bytes.first().is_some_and(|first| first & 0x80 != 0) {
            return None;
        }
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let mut output = self.output.borrow_mut();
        output.clear();
        let event = self.protocol.borrow_mut().handle(now, meta.addr, meta.dst_ip, ecn, bytes.into(), &mut output)?;
        match event {
            DatagramEvent::ConnectionEvent(handle, event) => {
                let connection = self.connections.borrow().get(handle.0)?.upgrade()?;
                connection.receive(event, bytes);
            }
            DatagramEvent::NewConnection(incoming) => {
                return Some(Attempt { endpoint: self, incoming: Some(incoming.into()), length: bytes.len() });
            }
            // The kernel steers a GRO batch by its first datagram. A later one may belong to a live connection of another
            // worker, which a stateless reset would end.
            DatagramEvent::Response(_) if position > 0 => {}
            DatagramEvent::Response(transmit) => _ = self.send(&transmit, &output),
        }
        None
    }

    /// Sends the packets that quinn has built in `bytes`. QUIC recovers from a failed send as from any loss.
    pub(super) fn send(&self, transmit: &Transmit, bytes: &[u8]) -> io::Result<()> {
        self.socket.send(&quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| quinn_udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &bytes[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        })
    }

    /// Sends the packet that `build` makes, if it makes one.
    fn respond(&self, build: impl FnOnce(&mut quinn_proto::Endpoint, &mut Vec<u8>) -> Option<Transmit>) {
        let mut output = self.output.borrow_mut();
        output.clear();
        if let Some(transmit) = build(&mut self.protocol.borrow_mut(), &mut output) {
            _ = self.send(&transmit, &output);
        }
    }

    /// Takes note of a connection that has been dropped.
    pub(super) fn remove(&self, handle: ConnectionHandle) {
        self.connections.borrow_mut()[handle.0] = Weak::new();
        self.closing.borrow_mut().push_back((runtime::now() + CLOSING_TIME, handle));
        self.forget_closed();
    }

    /// Frees the ids of the connections whose closing period is over. Their later packets get a stateless reset.
    fn forget_closed(&self) {
        let mut closing = self.closing.borrow_mut();
        while let Some(&(end, handle)) = closing.front()
            && (end <= runtime::now() || closing.len() > MAX_CLOSING)
        {
            closing.pop_front();
            self.protocol.borrow_mut().handle_event(handle, quinn_proto::EndpointEvent::drained());
        }
    }
}

impl Attempt {
    pub fn peer(&self) -> SocketAddr {
        self.incoming().remote_address()
    }

    /// Returns the address that the client sent to.
    pub fn local(&self) -> Option<SocketAddr> {
        Some((self.incoming().local_ip()?, self.endpoint.socket.port()).into())
    }

    /// Whether the client has answered a Retry, which proves that it receives packets at its address.
    pub fn is_validated(&self) -> bool {
        self.incoming().remote_address_validated()
    }

    /// Asks a client that is not validated to prove its address (RFC 9000 section 8.1.2). Keeps no state.
    pub fn retry(mut self) {
        let (endpoint, incoming) = (self.endpoint, self.take());
        endpoint.respond(|protocol, output| {
            let retry = endpoint.ids.for_retry(|| protocol.retry(incoming, output));
            retry.map_err(|error| protocol.ignore(error.into_incoming())).ok()
        });
    }

    /// Tells the client that it gets no connection, so that it can turn to TCP at once.
    pub fn refuse(mut self) {
        let incoming = self.take();
        self.endpoint.respond(|protocol, output| Some(protocol.refuse(incoming, output)));
    }

    /// Begins the handshake, which includes the key exchange and the signature if the ClientHello is complete. The running
    /// task becomes the connection's driver.
    pub fn accept(mut self, crypto: Arc<dyn crypto::ServerConfig>) -> Result<Rc<Connection>, ConnectionError> {
        let limit =
            (!self.is_validated()).then(|| AmplificationLimit::new(*self.incoming().orig_dst_cid(), self.length));
        let (endpoint, incoming) = (self.endpoint, self.take());
        let mut config = endpoint.config.clone();
        config.crypto = crypto;
        let mut output = endpoint.output.borrow_mut();
        output.clear();
        let accepted =
            endpoint.protocol.borrow_mut().accept(incoming, Instant::now(), &mut output, Some(config.into()));
        let (handle, protocol) = accepted.map_err(|error| {
            _ = error.response.map(|transmit| endpoint.send(&transmit, &output));
            error.cause
        })?;
        let connection = Rc::new(Connection::new(endpoint, handle, protocol, limit));
        let mut connections = endpoint.connections.borrow_mut();
        if connections.len() <= handle.0 {
            connections.resize_with(handle.0 + 1, Weak::new);
        }
        connections[handle.0] = Rc::downgrade(&connection);
        Ok(connection)
    }

    fn incoming(&self) -> &Incoming {
        self.incoming.as_ref().expect("only a method that consumes the attempt takes it")
    }

    fn take(&mut self) -> Incoming {
        *self.incoming.take().expect("only a method that consumes the attempt takes it")
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(incoming) = self.incoming.take() {
            self.endpoint.protocol.borrow_mut().ignore(*incoming);
        }
    }
}
