//! What master and workers agree on about QUIC.
//!
//! A connection id that a worker gives out has two bytes of marker, two bytes with the index of the worker's socket in
//! its SO_REUSEPORT group, and eight random bytes. The master's BPF program steers packets by the first four. Old workers
//! serve on under an upgraded master, so this layout must not change.

use std::time::Duration;

/// The length of a connection id.
pub const ID_LENGTH: usize = 12;

/// How long a client may remember an `Alt-Svc` header.
pub const ALT_SVC_LIFETIME: Duration = Duration::from_secs(24 * 3600);

const MARKER: u32 = 0x7470;

/// Returns the first four bytes of the connection ids of one socket, in network byte order.
pub const fn id_prefix(socket_index: u16) -> u32 {
    MARKER << 16 | socket_index as u32
}

/// What a worker must know about a UDP socket that it inherits.
#[derive(Clone)]
pub struct SocketInfo {
    /// The socket's listener, as an index into `Config::listeners`.
    pub listener: usize,
    /// The socket's position in its SO_REUSEPORT group.
    pub index: u16,
    /// The key for stateless resets and Retry tokens. Each group has its own, or one group could be made to give out
    /// the reset token of another's live connection.
    pub secret: [u8; 32],
}
