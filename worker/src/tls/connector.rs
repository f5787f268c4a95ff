//! The handshake with an `https://` upstream, and how its certificate is checked.

use std::{io, net::Ipv4Addr, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::{CertificateSlot, TlsSession, certificate::Certificate, error, wire::RecordBoundary};
use crate::runtime::Io;

/// The client-side TLS configuration of one upstream.
pub struct Connector {
    pub(super) config: Arc<ClientConfig>,
    /// The upstream's `tls.name`, which overrides the server's own name.
    name: Option<String>,
    verifies: bool,
}

impl Connector {
    pub fn new(
        provider: Arc<CryptoProvider>,
        trust: Option<Trust>,
        identity: Option<Arc<CertificateSlot>>,
        name: Option<String>,
    ) -> Self {
        let (verifies, schemes) = (trust.is_some(), provider.signature_verification_algorithms.supported_schemes());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for both versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { trust, schemes }));
        let config = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        Self { config: Arc::new(config), name, verifies }
    }

    /// Performs the handshake. `name` is the server's host name or IP address, and is used unless `tls.name` is set.
    /// Has no timeout, so the caller must set one.
    pub async fn handshake(&self, io: &Io, name: &str, alpn: &[&[u8]]) -> io::Result<Box<TlsSession>> {
        let name = self.name.as_deref().unwrap_or(name);
        let name = match ServerName::try_from(name.trim_matches(['[', ']'])) {
            Ok(name) => name.to_owned(),
            // The name is unfit for SNI. rustls sends no SNI for an IP address, so pass it one.
            Err(_) if !self.verifies => Ipv4Addr::LOCALHOST.into(),
            Err(_) => {
                let message = format!("no certificate can have the name {name:?}; set the upstream's tls.name");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
        };
        let protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        let tls = ClientConnection::new_with_alpn(self.config.clone(), name, protocols);
        let tls = tls.map_err(|error| error::failure(&error))?;
        let session = TlsSession::negotiate(io, tls.into(), RecordBoundary::default(), None).await?;
        session.establish(io).await?;
        Ok(session)
    }
}

/// The authorities that an upstream's certificate may come from.
#[derive(Debug, Clone)]
pub struct Trust {
    pub authorities: Arc<WebPkiServerVerifier>,
    /// The certificates in `tls.ca`, which a server may also show as its own. `openssl req -x509` marks a self-signed
    /// one as an authority, and webpki would refuse it for that.
    pub pinned: Arc<[CertificateDer<'static>]>,
}

/// Verifies the certificate of an upstream server.
#[derive(Debug)]
struct Verifier {
    /// `None` for `verify = false`.
    trust: Option<Trust>,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        if !trust.pinned.contains(own) {
            return trust.authorities.verify_server_cert(own, issuers, name, ocsp, now);
        }
        if Certificate::parse(own).ok_or(CertificateError::BadEncoding)?.validity_warning().is_some() {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(trust) = &self.trust else { return Ok(HandshakeSignatureValid::assertion()) };
        trust.authorities.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(trust) = &self.trust else { return Ok(HandshakeSignatureValid::assertion()) };
        trust.authorities.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
