//! The certificate and key of each site. Every handshake looks them up anew, so they can change while a worker runs.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
};

use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

/// Certificate chains with their keys, by index into `Config::sites`.
#[derive(Debug, Default)]
pub struct CertificateStore(RwLock<HashMap<usize, Arc<CertifiedKey>>>);

impl CertificateStore {
    /// Sets what a site presents in later handshakes. Established connections are not affected.
    pub fn set(&self, site: usize, certificate: Arc<CertifiedKey>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(site, certificate);
    }
}

/// The view that rustls has of one site's entry in the store.
#[derive(Debug)]
pub(super) struct SiteCertificate {
    pub store: Arc<CertificateStore>,
    pub site: usize,
}

impl ResolvesServerCert for SiteCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.store.0.read().unwrap_or_else(PoisonError::into_inner).get(&self.site).cloned()
    }
}
