//! Holds one certificate with its key, which can be replaced while the worker runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ipc::Identity;
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::PrivateKeyDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

/// The certificate that the next handshake presents. Established connections are not affected by a change.
#[derive(Debug, Default)]
pub struct CertificateSlot(Mutex<Content>);

/// What a slot holds.
#[derive(Debug, Default)]
enum Content {
    /// The helper has not reported on this name yet, or is ordering its first certificate.
    #[default]
    Awaited,
    /// The helper could not get a certificate.
    Missing,
    /// The key is parsed at the first handshake, so that thousands of certificates do not hold up a worker's start.
    Unparsed(Identity),
    Ready(Arc<CertifiedKey>),
}

impl CertificateSlot {
    pub fn holding(certificate: CertifiedKey) -> Self {
        Self(Mutex::new(Content::Ready(Arc::new(certificate))))
    }

    pub fn get(&self) -> Option<Arc<CertifiedKey>> {
        let mut content = self.content();
        if let Content::Unparsed(identity) = &*content {
            *content = parse(identity).map_or(Content::Missing, |parsed| Content::Ready(Arc::new(parsed)));
        }
        if let Content::Ready(certificate) = &*content { Some(Arc::clone(certificate)) } else { None }
    }

    pub fn set(&self, identity: Identity) {
        *self.content() = Content::Unparsed(identity);
    }

    /// Whether a certificate may be about to arrive, so that a handshake should wait for it.
    pub fn is_awaited(&self) -> bool {
        matches!(*self.content(), Content::Awaited)
    }

    /// Whether the attempt to get a first certificate has failed.
    pub fn is_missing(&self) -> bool {
        matches!(*self.content(), Content::Missing)
    }

    /// Ends the wait for a first certificate. A certificate that is already there stays.
    pub fn give_up(&self) {
        if self.is_awaited() {
            *self.content() = Content::Missing;
        }
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Parses the key, but not the chain: webpki would reject the critical extension of a TLS-ALPN-01 certificate.
pub(super) fn parse(identity: &Identity) -> Option<CertifiedKey> {
    let key = any_supported_type(&PrivateKeyDer::try_from(&identity.key.0[..]).ok()?).ok()?;
    let chain: Vec<_> = identity.chain.iter().map(|der| der.0.clone().into()).collect();
    (!chain.is_empty()).then(|| CertifiedKey::new(chain, key))
}

impl ResolvesServerCert for CertificateSlot {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.get()
    }
}

impl ResolvesClientCert for CertificateSlot {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.get()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
