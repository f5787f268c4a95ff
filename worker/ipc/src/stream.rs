//! TCP streams and UDP flows on their way from an old worker to a new one.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

/// What the access log will say of a TCP stream or a UDP flow. Times are in microseconds of CLOCK_MONOTONIC.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HandedSession {
    /// The name of its `[[stream]]`.
    pub stream: String,
    /// The name that the client sent in its TLS handshake (SNI).
    pub server_name: Option<String>,
    /// The backend's resolved address.
    pub backend: String,
    /// The host name and port that the config had for `backend`, if it had a name.
    pub backend_name: Option<String>,
    /// When it began.
    pub started_us: u64,
    /// When it last moved a byte.
    pub active_us: u64,
    /// How long it took to reach the backend.
    pub connect_us: u64,
    /// The bytes from the client so far.
    pub received: u64,
    /// The bytes to the client so far.
    pub sent: u64,
}

/// The state of a TCP stream. Its two descriptors are the client's and then the backend's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HandedTunnel {
    /// The stream's counters.
    pub session: HandedSession,
    /// The direction from the client, and the one to it.
    pub directions: [HandedDirection; 2],
}

/// One direction of a TCP stream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HandedDirection {
    /// The bytes that have been read, and that the other side has not taken yet.
    pub unsent: Bytes,
    /// Whether the sender's close has been passed on.
    pub is_closed: bool,
}

/// A UDP flow. Its descriptor is the socket that is connected to the backend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HandedFlow {
    /// The client's address.
    pub client: SocketAddr,
    /// The address that the client sends to.
    pub local: IpAddr,
    /// The datagrams that the backend still owes, under `responses`.
    pub owed: u32,
    /// The flow's counters.
    pub session: HandedSession,
}

/// The handover of the flows of one listening socket, which is named by its inode.
///
/// Only one worker may read the socket at a time, or a client would get a second flow. So the new worker leaves the
/// datagrams queued in the kernel until the last batch has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlowMessage {
    /// From the master to a worker that starts: an older worker still reads these sockets.
    Await(Vec<u64>),
    /// From the old worker, through the master, to the new one. One descriptor comes with each flow.
    Batch {
        /// The listening socket.
        socket: u64,
        /// The flows, longest idle first.
        flows: Vec<HandedFlow>,
        /// Whether the old worker has no more.
        is_last: bool,
    },
    /// The answer to `Batch` for this socket, which the old worker waits for before it sends the next.
    Adopted(u64),
}
