//! Checks a client's certificate again, when its connection outlives the config that made the handshake.

use std::net::IpAddr;

use conf::Listener;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::{
    HandshakeQueue, Tls, VerifiedClient,
    certificate::{self, Certificate},
    queue::Step,
};

impl Tls {
    /// Verifies `chain` as a handshake for `name` would under this config. Returns `None` if that site asks for no
    /// certificate, or would refuse this one. If the client sent no name, `local`, the address that it connected to,
    /// chooses the site.
    pub async fn recheck(
        &self,
        queue: &HandshakeQueue,
        listener: &Listener,
        name: Option<&str>,
        local: Option<IpAddr>,
        chain: &[CertificateDer<'_>],
    ) -> Option<VerifiedClient> {
        let (own, issuers) = chain.split_first()?;
        let host = name.map(|name| name.trim_end_matches('.').into()).or_else(|| local.map(certificate::as_host));
        let site = listener.hosts.find(&host.unwrap_or_default()).or(self.fallbacks.get(&listener.address).copied())?;
        let client_ca = self.sites[site].as_ref()?.client_ca.as_ref()?;
        let verify = || client_ca.verifier.verify_client_cert(own, issuers, UnixTime::now());
        queue.run(Step::Later, verify).await.ok()?;
        Some(VerifiedClient { client_ca: client_ca.id, subject: Certificate::parse(own)?.subject().into() })
    }
}
