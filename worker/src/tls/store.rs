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

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::Ed25519KeyPair;
    use rustls::{ClientConnection, ServerConnection, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer};

    use super::*;
    use crate::tls::{Acceptor, Connector, Tls};

    #[test]
    fn the_next_handshake_presents_a_replaced_certificate() {
        let (tls, provider) = (Tls::default(), Arc::new(default_provider()));
        let acceptor = Acceptor::new(Arc::clone(&provider), &tls, 0, None);
        let connector = Connector::new(Arc::clone(&provider), None, None, None);
        let key = Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref().to_vec();
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(key.into())).unwrap();
        for certificate in [b"old", b"new"] {
            tls.certificates.set(0, Arc::new(CertifiedKey::new(vec![certificate.to_vec().into()], Arc::clone(&key))));
            let mut client = ClientConnection::new(Arc::clone(&connector.config), "a".try_into().unwrap()).unwrap();
            let mut server = ServerConnection::new(Arc::clone(&acceptor.in_our_order)).unwrap();
            let (mut hello, mut flight) = (Vec::new(), Vec::new());
            client.write_tls(&mut hello).unwrap();
            server.read_tls(&mut &hello[..]).unwrap();
            server.process_new_packets().unwrap();
            server.write_tls(&mut flight).unwrap();
            client.read_tls(&mut &flight[..]).unwrap();
            client.process_new_packets().unwrap();
            assert_eq!(client.peer_certificates().unwrap()[0].as_ref(), certificate);
        }
    }
}
