//! The TLS configuration of one QUIC handshake, which is also the resolver that finds its certificate.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use quinn_proto::{
    ConnectionId,
    crypto::{self, Keys, UnsupportedVersion},
    transport_parameters::TransportParameters,
};
use rustls::{
    AlertDescription,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{Shared, session::QuicSession};

/// The alert for a client that gets no certificate, and the reason, which both the client and the error log are told.
type Refusal = (AlertDescription, String);

/// What one handshake adds to the configuration of its listener.
pub(super) struct Handshake {
    pub shared: &'static Shared,
    /// The site and the host that stand in for a missing server name.
    unnamed: Option<(usize, String)>,
    /// Why the resolver has found no certificate. rustls has no way to pass that on.
    pub refusal: OnceLock<Refusal>,
}

impl Handshake {
    pub fn new(shared: &'static Shared, unnamed: Option<(usize, String)>) -> Self {
        Self { shared, unnamed, refusal: OnceLock::new() }
    }

    fn certificate(&self, name: Option<&str>) -> Result<Arc<CertifiedKey>, Refusal> {
        let Shared { hosts, certificates, serves, .. } = self.shared;
        let unknown = |reason| (AlertDescription::UnrecognisedName, reason);
        let (site, host) = match (name, &self.unnamed) {
            (Some(name), _) => {
                let site = hosts.find(name.strip_suffix('.').unwrap_or(name));
                (site.ok_or_else(|| unknown(format!("no site has {name} in its hosts")))?, name)
            }
            (None, Some((site, host))) => (*site, host.as_str()),
            (None, None) => return Err(unknown("the client sent no server name".into())),
        };
        if !serves[site] {
            return Err((AlertDescription::AccessDenied, format!("{host} is served only over TCP")));
        }
        let missing = || (AlertDescription::InternalError, format!("there is no certificate for {host} yet"));
        certificates.get(site, Some(host)).ok_or_else(missing)
    }
}

impl crypto::ServerConfig for Handshake {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.shared.initial.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.shared.initial.retry_tag(version, id, packet)
    }

    fn start_session(self: Arc<Self>, _version: u32, parameters: &TransportParameters) -> Box<dyn crypto::Session> {
        Box::new(QuicSession::new(self, parameters))
    }
}

impl ResolvesServerCert for Handshake {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.certificate(hello.server_name()).map_err(|refusal| self.refusal.set(refusal)).ok()
    }
}

impl fmt::Debug for Handshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handshake").field("unnamed", &self.unnamed).finish_non_exhaustive()
    }
}
