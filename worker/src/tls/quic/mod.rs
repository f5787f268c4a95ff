//! TLS 1.3 for QUIC (RFC 9001): chooses the site by SNI, and runs rustls's handshake for quinn.
//!
//! rustls cannot choose a config after a QUIC ClientHello. So a listener has one config with one resolver, and a site
//! that verifies client certificates is not served over QUIC. Nor is a stream.

mod handshake;
mod session;

use std::{net::IpAddr, sync::Arc};

use conf::{Hosts, Listener, Site, is_private};
use handshake::Handshake;
use quinn_proto::crypto::{self, rustls::QuicServerConfig};
use rustls::ServerConfig;
pub use session::QuicHandshake;

use super::{CertificateStore, Tls, certificate};

/// The QUIC configuration of one listener.
pub struct QuicAcceptor {
    shared: &'static Shared,
    /// The site whose automatic certificate is for a public address, which a NAT may hide from us.
    address_site: Option<usize>,
    /// The site for a local client that sends no server name.
    fallback: usize,
}

/// What all handshakes of a listener have in common.
struct Shared {
    config: ServerConfig,
    /// quinn's own adapter, which derives the keys of Initial and Retry packets.
    initial: QuicServerConfig,
    hosts: &'static Hosts,
    certificates: Arc<CertificateStore>,
    /// Whether QUIC may serve a site, by index into `Config::sites`.
    serves: Vec<bool>,
}

impl QuicAcceptor {
    pub fn new(tls: &Tls, sites: &[Site], listener: &'static Listener) -> Self {
        let fallback = tls.fallbacks[&listener.address];
        let acceptor = tls.sites[fallback].as_ref().expect("a site on a TLS listener has an acceptor");
        let mut config = ServerConfig::clone(&acceptor.in_our_order);
        config.alpn_protocols = vec![b"h3".into()];
        // A client without AES in hardware puts ChaCha20 first.
        config.ignore_client_order = false;
        // A client needs only one connection, so one ticket will do.
        config.send_tls13_tickets = 1;
        let initial = config.clone().try_into().expect("the provider has AES-128-GCM");
        let serves =
            |site: &Site| site.stream.is_none() && site.tls.as_ref().is_some_and(|tls| tls.client_ca.is_none());
        let serves = sites.iter().map(serves).collect();
        let shared =
            Shared { config, initial, hosts: &listener.hosts, certificates: Arc::clone(&tls.certificates), serves };
        Self {
            shared: Box::leak(shared.into()),
            address_site: tls.address_sites.get(&listener.address).copied(),
            fallback,
        }
    }

    /// Returns the configuration for packets that belong to no handshake yet.
    pub fn crypto(&self) -> Arc<dyn crypto::ServerConfig> {
        Arc::new(Handshake::new(self.shared, None))
    }

    /// Returns the configuration for one client. As over TCP, the address that it sent to stands in for a missing name.
    pub fn crypto_for(&self, local: Option<IpAddr>, peer: IpAddr) -> Arc<dyn crypto::ServerConfig> {
        let host = local.map(certificate::as_host).unwrap_or_default();
        let site = self.shared.hosts.find(&host).or(self.address_site).or(is_private(peer).then_some(self.fallback));
        Arc::new(Handshake::new(self.shared, site.map(|site| (site, host))))
    }
}
