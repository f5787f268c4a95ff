//! Reads the certificate authorities that clients and upstreams are verified against.

use std::sync::Arc;

use conf::{FileRef, Origin};
use rustls::{RootCertStore, client::WebPkiServerVerifier, pki_types::CertificateDer};

use super::Loader;
use crate::{
    prepare::{pem::FileError, revocation::RevocationLoader},
    tls::{ClientCa, ClientVerifier, Trust, certificate::Certificate},
};

impl<'a> Loader<'a> {
    /// Returns the verifier for a `client_ca` and its `client_crl`, or `None` after reporting an error.
    pub(super) fn client_ca(&mut self, file: &'a FileRef, lists: &'a [FileRef]) -> Option<Arc<ClientCa>> {
        let paths: Vec<_> = [file].into_iter().chain(lists).map(|file| file.path.as_path()).collect();
        if !self.known.client_cas.contains_key(&paths) {
            let client_ca = self.read_client_ca(file, lists);
            self.known.client_cas.insert(paths.clone(), client_ca);
        }
        self.known.client_cas[&paths].clone()
    }

    fn read_client_ca(&mut self, file: &FileRef, lists: &[FileRef]) -> Option<Arc<ClientCa>> {
        let mut authorities = self.certificates(file)?;
        authorities.sort_by(|one, other| one[..].cmp(other));
        authorities.dedup();
        let loader = RevocationLoader { config: self.config, provider: &self.provider, authorities: &authorities };
        let (revocations, digest) = loader.load(lists, self.report);
        if let Some(same) = self.known.client_cas.values().flatten().find(|known| known.digest == digest) {
            return Some(same.clone());
        }
        for authority in authorities.iter().filter_map(|der| Certificate::parse(der)) {
            if let Some(fault) = authority.validity_warning() {
                let message = format!("the authority {} in {} {fault}", authority.subject(), file.path.display());
                let hint = "its clients get in only while it is valid";
                self.report.push(self.config.warning(file.origin, message).hint(hint));
            }
        }
        let verifier = ClientVerifier::new(authorities, revocations, &self.provider).ok_or_else(no_authority);
        let verifier = Arc::new(self.or_report(file, verifier)?);
        Some(Arc::new(ClientCa { id: self.known.client_cas.len() as u32, digest, verifier }))
    }

    /// Returns the authorities in an upstream's `tls.ca`, or else the system's. Returns `None` after reporting an error.
    pub(super) fn trust(&mut self, ca: Option<&'a FileRef>, upstream: &str) -> Option<Trust> {
        let path = ca.map(|ca| ca.path.as_path());
        if !self.known.trusts.contains_key(&path) {
            let trust = self.read_trust(ca, upstream);
            self.known.trusts.insert(path, trust);
        }
        self.known.trusts[&path].clone()
    }

    fn read_trust(&mut self, ca: Option<&FileRef>, upstream: &str) -> Option<Trust> {
        let provider = self.provider.clone();
        let verifier = |authorities| WebPkiServerVerifier::builder_with_provider(roots(authorities), provider).build();
        if let Some(ca) = ca {
            let pinned = self.certificates(ca)?;
            let authorities = self.or_report(ca, verifier(pinned.clone()).map_err(|_| no_authority()))?;
            return Some(Trust { authorities, pinned: pinned.into() });
        }
        let Ok(authorities) = verifier(rustls_native_certs::load_native_certs().certs) else {
            let message = format!("this system has no trusted certificates to verify the upstream `{upstream}` with");
            let hint = "install the package ca-certificates, or set the upstream's `tls.ca`";
            self.report.push(self.config.error(Origin::default(), message).hint(hint));
            return None;
        };
        Some(Trust { authorities, pinned: Arc::default() })
    }
}

fn roots(authorities: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    Arc::new(roots)
}

fn no_authority() -> FileError {
    FileError("holds no certificate that can serve as an authority".into(), "")
}
