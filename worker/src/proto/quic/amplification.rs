//! The limit on what a handshake sends to an address that is not validated: three times what came from it (RFC 9000
//! section 8.1). quinn has this limit too, but exceeds it by up to a datagram.

use quinn_proto::ConnectionId;

const FACTOR: usize = 3;
/// No datagram of a handshake is longer.
const DATAGRAM: usize = 1200;

/// The account of one unvalidated address.
#[derive(Clone, Copy)]
pub struct AmplificationLimit {
    /// The connection id that the client chose for its first packets.
    first_id: ConnectionId,
    /// The length of the first datagram, which quinn's statistics leave out.
    first_length: usize,
}

impl AmplificationLimit {
    pub fn new(first_id: ConnectionId, first_length: usize) -> Self {
        Self { first_id, first_length }
    }

    /// Whether a datagram for this connection validates its address. It does if it carries an id of ours, which has 64
    /// random bits that only a client at that address has seen.
    pub fn is_lifted_by(&self, datagram: &[u8]) -> bool {
        match datagram {
            [0x80..=0xff, _, _, _, _, length, rest @ ..] => rest.get(..usize::from(*length)) != Some(&self.first_id),
            _ => true,
        }
    }

    /// Returns how many more datagrams may be sent. `received` does not include the first datagram.
    pub fn datagrams_left(&self, received: u64, sent: u64) -> usize {
        (FACTOR * (self.first_length + received as usize)).saturating_sub(sent as usize) / DATAGRAM
    }
}
