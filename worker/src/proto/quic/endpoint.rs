//! One UDP socket and its connections: routes datagrams, and answers those that belong to no connection.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    rc::{Rc, Weak},
    sync::Arc,
    task::{Poll, ready},
    time::{Duration, Instant},
};

use quinn_proto::{ConnectionHandle, DatagramEvent, EcnCodepoint, ServerConfig, Transmit, VarInt, crypto};

use super::{Attempt, Connection, Limits, config, ids::IdGenerator, send_memory::ChunkPool};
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
    pub(super) config: ServerConfig,
    pub(super) ids: IdGenerator,
    /// The connections, indexed by their handles.
    connections: RefCell<Vec<Weak<Connection>>>,
    /// The connections that have been dropped and whose ids are still known, each with the end of its closing period.
    closing: RefCell<VecDeque<(Time, ConnectionHandle)>>,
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
                connection.receive(event, bytes, meta.addr);
            }
            DatagramEvent::NewConnection(incoming) => {
                return Some(Attempt::new(self, incoming, bytes.len()));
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
    pub(super) fn respond(&self, build: impl FnOnce(&mut quinn_proto::Endpoint, &mut Vec<u8>) -> Option<Transmit>) {
        let mut output = self.output.borrow_mut();
        output.clear();
        if let Some(transmit) = build(&mut self.protocol.borrow_mut(), &mut output) {
            _ = self.send(&transmit, &output);
        }
    }

    /// Routes the packets for `handle` to a connection that has been accepted.
    pub(super) fn insert(&self, handle: ConnectionHandle, connection: &Rc<Connection>) {
        let mut connections = self.connections.borrow_mut();
        if connections.len() <= handle.0 {
            connections.resize_with(handle.0 + 1, Weak::new);
        }
        connections[handle.0] = Rc::downgrade(connection);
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
