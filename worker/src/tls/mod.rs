//! TLS 1.2 and 1.3 over rustls, towards clients and upstreams. `prepare` reads the certificates and keys.

mod acceptor;
pub mod certificate;
mod challenges;
mod client_verifier;
mod compression;
mod connector;
mod error;
pub mod hello;
mod queue;
mod quic;
mod recheck;
mod records;
mod revocation;
mod session;
mod slot;
mod store;
mod tickets;
mod wire;

use std::{collections::HashMap, sync::Arc};

pub use acceptor::{Acceptor, ClientCa, VerifiedClient};
use challenges::Challenges;
pub use client_verifier::ClientVerifier;
use compression::CertificateCompression;
use conf::ListenAddress;
pub use connector::{Connector, Trust};
pub use queue::{HandshakeQueue, Step};
pub use quic::{QuicAcceptor, QuicHandshake};
pub use revocation::{RevocationList, Revocations};
pub use session::TlsSession;
pub use slot::CertificateSlot;
pub use store::CertificateStore;
pub use tickets::TicketKeys;

/// The ALPN name of HTTP/2.
pub const H2: &[u8] = b"h2";
pub const HTTP_1_1: &[u8] = b"http/1.1";

/// Everything that the handshakes of one config need.
#[derive(Default)]
pub struct Tls {
    /// The configuration of each site with TLS, by index into `Config::sites`.
    pub sites: Vec<Option<Acceptor>>,
    /// For each TLS listener, the site whose certificate goes to a local client that sends no server name (SNI).
    pub fallbacks: HashMap<ListenAddress, usize>,
    /// For each TLS listener, the site with an automatic certificate for a public IP address. Behind NAT, that address
    /// is not the socket's.
    pub address_sites: HashMap<ListenAddress, usize>,
    /// The configuration of each `https://` upstream, by index into `Config::upstreams`.
    pub upstreams: Vec<Option<Connector>>,
    pub certificates: Arc<CertificateStore>,
    pub challenges: Challenges,
    pub ticket_keys: Arc<TicketKeys>,
    pub compression: CertificateCompression,
}

impl Tls {
    /// Initializes aws-lc, which spends some 30 ms on gathering entropy at its first use in a process. A worker calls
    /// this before it has clients that would have to wait.
    pub fn warm_up(&self) {
        if self.sites.iter().any(Option::is_some) || self.upstreams.iter().any(Option::is_some) {
            // If this fails, each handshake fails too, and reports the error.
            let _ = aws_lc_rs::rand::fill(&mut [0]);
        }
    }

    /// Returns the connector of an `https://` upstream, by its index in the config.
    pub fn upstream(&self, index: usize) -> Option<&Connector> {
        self.upstreams[index].as_ref()
    }

    /// Returns a number for the `client_ca` of the site with this index. Sites that trust the same authorities share
    /// it.
    pub fn client_ca(&self, site: usize) -> Option<u32> {
        Some(self.sites[site].as_ref()?.client_ca.as_ref()?.id)
    }
}
