//! The client's side of one QUIC connection, on a socket of its own. It does nothing unless its owner calls `pump`.

use std::{
    io::IoSliceMut,
    net::{SocketAddr, UdpSocket},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use quinn_proto::{
    ClientConfig, Connection, ConnectionError, ConnectionHandle, DatagramEvent, Endpoint, Event, StreamEvent,
    TransportConfig, crypto::rustls::QuicClientConfig,
};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use super::{PATIENCE, TlsClient};

/// A QUIC connection that offers `h3`.
pub struct QuicConn {
    /// quinn's state.
    pub connection: Connection,
    /// Why the connection has ended, once it has.
    pub error: Option<ConnectionError>,
    /// What has happened on the streams, until the owner takes it.
    pub events: Vec<StreamEvent>,
    /// How many Retry packets have come.
    pub retries: usize,
    socket: Arc<UdpSocket>,
    state: UdpSocketState,
    endpoint: Endpoint,
    handle: ConnectionHandle,
}

impl TlsClient {
    /// Returns the config of a QUIC client, whose transport parameters `change` may edit first.
    pub fn quic(&self, change: impl FnOnce(&mut TransportConfig)) -> ClientConfig {
        let mut config =
            ClientConfig::new(Arc::new(QuicClientConfig::try_from(self.clone().offering(&["h3"]).0).unwrap()));
        let mut transport = TransportConfig::default();
        transport.max_idle_timeout(Some((4 * PATIENCE).try_into().unwrap())).mtu_discovery_config(None);
        change(&mut transport);
        config.transport_config(transport.into());
        config
    }
}

impl QuicConn {
    /// Creates a connection that has sent nothing yet.
    pub fn new(config: &ClientConfig, address: &str, name: &str) -> Self {
        let address: SocketAddr = address.parse().unwrap();
        let mut endpoint = Endpoint::new(Arc::default(), None, false, None);
        let (handle, connection) = endpoint.connect(Instant::now(), config.clone(), address, name).unwrap();
        let (socket, state) = bind(if address.is_ipv4() { "127.0.0.1" } else { "[::1]" });
        Self { connection, error: None, events: Vec::new(), retries: 0, socket, state, endpoint, handle }
    }

    /// The connection's socket.
    pub fn socket(&self) -> Arc<UdpSocket> {
        Arc::clone(&self.socket)
    }

    /// Moves to a new port on `ip`, as a NAT or a change of network would.
    pub fn rebind(&mut self, ip: &str) {
        (self.socket, self.state) = bind(ip);
    }

    /// Returns how long the owner may wait before it must call `pump`, unless a packet comes.
    pub fn timeout(&mut self) -> Duration {
        self.connection.poll_timeout().map_or(PATIENCE, |deadline| deadline - Instant::now())
    }

    /// Handles the packets that have arrived and the timers that are due, and sends. `buffer` must hold 64 KiB.
    pub fn pump(&mut self, buffer: &mut [u8]) {
        self.receive(buffer);
        self.transmit();
    }

    /// The first half of `pump`.
    pub fn receive(&mut self, buffer: &mut [u8]) {
        let mut meta = [RecvMeta::default()];
        while self.state.recv((&*self.socket).into(), &mut [IoSliceMut::new(buffer)], &mut meta).is_ok() {
            let [RecvMeta { addr, len, stride, .. }] = meta;
            for datagram in buffer[..len].chunks(stride.max(1)) {
                self.retries += usize::from(datagram[0] & 0xb0 == 0xb0);
                let event = self.endpoint.handle(Instant::now(), addr, None, None, datagram.into(), &mut Vec::new());
                if let Some(DatagramEvent::ConnectionEvent(_, event)) = event {
                    self.connection.handle_event(event);
                }
                // quinn would let a stateless reset replace the reason of a close that came just before.
                if self.connection.is_closed() {
                    self.take_events();
                }
            }
        }
        self.connection.handle_timeout(Instant::now());
        while let Some(event) = self.connection.poll_endpoint_events() {
            self.endpoint.handle_event(self.handle, event).into_iter().for_each(|it| self.connection.handle_event(it));
        }
        self.take_events();
    }

    fn take_events(&mut self) {
        while let Some(event) = self.connection.poll() {
            match event {
                Event::ConnectionLost { reason } => _ = self.error.get_or_insert(reason),
                Event::Stream(event) => self.events.push(event),
                _ => {}
            }
        }
    }

    /// Sends all that may be sent.
    pub fn transmit(&mut self) {
        let mut bytes = Vec::new();
        while let Some(transmit) = self.connection.poll_transmit(Instant::now(), 10, &mut bytes) {
            let (destination, segment_size) = (transmit.destination, transmit.segment_size);
            let transmit = Transmit { destination, segment_size, contents: &bytes, ecn: None, src_ip: None };
            _ = self.state.try_send((&*self.socket).into(), &transmit);
            bytes.clear();
        }
    }
}

/// Waits until one of `sockets` is readable, or `timeout` has passed. Returns which are readable.
pub fn wait_readable(sockets: &[Arc<UdpSocket>], timeout: Duration) -> Vec<bool> {
    let mut all: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
    _ = poll(&mut all, PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap());
    all.iter().map(|socket| socket.any() == Some(true)).collect()
}

fn bind(ip: &str) -> (Arc<UdpSocket>, UdpSocketState) {
    let socket = UdpSocket::bind(format!("{ip}:0")).unwrap();
    let state = UdpSocketState::new((&socket).into()).unwrap();
    state.set_recv_buffer_size((&socket).into(), 4 << 20).unwrap();
    (socket.into(), state)
}
