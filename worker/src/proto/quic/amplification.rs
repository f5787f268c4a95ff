//! The limit on what is sent to an address that is not validated: three times what came from it (RFC 9000 section 8).
//! quinn has this limit too, but exceeds it by up to a datagram for each address.

use std::cell::Cell;

use quinn_proto::ConnectionId;

const FACTOR: usize = 3;
/// The length of a path probe. No datagram of a handshake is longer.
const DATAGRAM: usize = 1200;
/// The most credit for path probes that a connection can save up.
const MAX_PROBE_CREDIT: usize = 16 * DATAGRAM;

/// The account of a handshake's address, until that is validated.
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

/// Pays for the probes of a connection's later addresses.
///
/// quinn answers a packet from a new address with a full datagram, however short the packet is. Waiting for 400 bytes from
/// that address would stall a client whose NAT has moved it while it sends only ACKs. So the bytes from all addresses of
/// the connection count, and a client that forges one address after another gains little.
pub struct ProbeCredit(Cell<usize>);

impl ProbeCredit {
    pub fn new(first_length: usize) -> Self {
        Self(Cell::new(FACTOR * first_length))
    }

    /// Records a received datagram. Returns false if it must be dropped, because it could cause a probe that is not paid for.
    #[inline]
    pub fn admit(&self, length: usize, is_from_new_address: bool) -> bool {
        let credit = (self.0.get() + FACTOR * length).min(MAX_PROBE_CREDIT);
        let left = credit.checked_sub(if is_from_new_address { DATAGRAM } else { 0 });
        self.0.set(left.unwrap_or(credit));
        left.is_some()
    }
}
