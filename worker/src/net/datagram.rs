//! A UDP socket for QUIC, which moves datagrams in batches: `recvmmsg` with GRO, and `sendmsg` with GSO.

use std::{
    io::{self, IoSliceMut},
    net::{IpAddr, UdpSocket},
    os::fd::OwnedFd,
    task::{Poll, ready},
};

use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestampns};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use crate::runtime::{self, Interest, Io};

/// How many messages one call receives. With GRO, each may hold many datagrams.
const MESSAGES: usize = 32;
const MAX_MESSAGE: usize = 64 << 10;
/// The most datagrams of 1,452 bytes that fit into one send.
const MAX_SEGMENTS: usize = 45;

/// A non-blocking UDP socket that the master has bound.
pub struct DatagramSocket {
    io: Io,
    state: UdpSocketState,
    port: u16,
}

/// The memory that datagrams are received into. Only the pages that the kernel writes to are ever resident.
pub struct DatagramBatch {
    bytes: Vec<u8>,
    messages: [RecvMeta; MESSAGES],
}

/// One received datagram.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub bytes: &'a [u8],
    /// How many datagrams come before this one in the message into which GRO has joined them.
    pub position: usize,
    /// The datagram's addresses and ECN mark.
    pub meta: &'a RecvMeta,
}

impl Default for DatagramBatch {
    fn default() -> Self {
        Self { bytes: vec![0; MESSAGES * MAX_MESSAGE], messages: [RecvMeta::default(); MESSAGES] }
    }
}

impl DatagramSocket {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        // quinn-udp turns timestamps on, which nothing here reads.
        setsockopt(&socket, ReceiveTimestampns, &false)?;
        let socket = UdpSocket::from(socket);
        Ok(Self { port: socket.local_addr()?.port(), io: Io::for_reading(socket.into())?, state })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the kernel may fragment datagrams, which rules out path MTU discovery.
    pub fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }

    /// Returns how many datagrams one send may hold. It falls to one if the device refuses GSO.
    pub fn max_segments(&self) -> usize {
        self.state.max_gso_segments().min(MAX_SEGMENTS)
    }

    /// Receives a batch of datagrams. If more may be waiting, the next batch comes in the next turn of the loop.
    pub fn poll_receive<'a>(
        &self,
        batch: &'a mut DatagramBatch,
    ) -> Poll<io::Result<impl Iterator<Item = Datagram<'a>> + use<'a>>> {
        let count = ready!(self.io.poll_call(Interest::Read, |socket| {
            let mut parts = batch.bytes.chunks_mut(MAX_MESSAGE).map(IoSliceMut::new);
            let mut parts: [_; MESSAGES] =
                std::array::from_fn(|_| parts.next().expect("there is one for each message"));
            self.state.recv((&socket).into(), &mut parts, &mut batch.messages)
        }))?;
        self.io.note_read(count, count < MESSAGES);
        runtime::spend(if count < MESSAGES { 0 } else { usize::MAX });
        let messages = batch.messages[..count].iter().zip(batch.bytes.chunks(MAX_MESSAGE));
        Poll::Ready(Ok(messages.filter(|(meta, _)| can_be_answered(meta)).flat_map(|(meta, bytes)| {
            let datagrams = bytes[..meta.len].chunks(meta.stride.max(1)).enumerate();
            datagrams.map(move |(position, bytes)| Datagram { bytes, position, meta })
        })))
    }

    /// Sends from the address that `transmit` names, which must be the one that the peer sent to.
    pub fn send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        self.state.try_send((&self.io).into(), transmit)
    }
}

/// An answer to port 0, or from a group address, fails with EINVAL. quinn-udp would then turn GSO off for all peers.
fn can_be_answered(meta: &RecvMeta) -> bool {
    let is_group = |ip: IpAddr| ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
    meta.addr.port() != 0 && !meta.dst_ip.is_some_and(|ip| is_group(ip.to_canonical()))
}
