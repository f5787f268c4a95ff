//! Who sent a request, and over what kind of connection.

use std::{net::IpAddr, num::NonZeroU16, rc::Rc};

use super::Affinity;
#[cfg(not(feature = "codecs-only"))]
use crate::net::LocalAddress;

/// Who sent a request.
#[derive(Debug, Clone)]
pub struct Client {
    /// The address of the connection's other end, or the one that its PROXY header named.
    pub peer: IpAddr,
    /// The peer's port. A unix socket has none.
    pub port: Option<NonZeroU16>,
    /// The address that the client connected to.
    #[cfg(not(feature = "codecs-only"))]
    pub local: LocalAddress,
    /// Whether the peer is one of `server.trusted_proxies`.
    pub trusted: bool,
    /// `server.trusted_headers` for a trusted peer, and else empty.
    pub trusted_headers: &'static [String],
    /// The client's address: that of the peer, or the one that a trusted peer has forwarded.
    pub ip: IpAddr,
    /// Whether the client used TLS, to us or to a trusted peer.
    pub https: bool,
    /// Whether the connection to us uses TLS 1.2.
    pub is_tls_1_2: bool,
    /// The `client_ca` that the peer's certificate was checked against, as `Tls::client_ca` names it.
    pub client_ca: Option<u32>,
    /// The subject of the client's verified certificate.
    pub subject: Option<Rc<str>>,
    /// The state that the connection keeps from one request to the next.
    pub affinity: Affinity,
}

impl Client {
    pub fn new(peer: IpAddr, https: bool) -> Self {
        Self {
            peer,
            port: None,
            #[cfg(not(feature = "codecs-only"))]
            local: LocalAddress::default(),
            trusted: false,
            trusted_headers: &[],
            ip: peer,
            https,
            is_tls_1_2: false,
            client_ca: None,
            subject: None,
            affinity: Affinity::default(),
        }
    }

    /// Whether the peer is trusted to set the header of this name.
    pub fn trusts_header(&self, name: impl AsRef<[u8]>) -> bool {
        self.trusted_headers.iter().any(|trusted| trusted.as_bytes().eq_ignore_ascii_case(name.as_ref()))
    }

    pub fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }
}
