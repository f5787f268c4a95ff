//! Reads and checks the revocation lists of `tls.client_crl`.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use conf::{Config, FileRef, Report};
use rustls::{crypto::CryptoProvider, pki_types::CertificateDer};

use super::pem::{self, FileError};
use crate::tls::{RevocationList, Revocations, certificate::Certificate};

/// Collects the lists of `tls.client_crl` for one set of authorities.
pub struct RevocationLoader<'a> {
    pub config: &'a Config,
    pub provider: &'a Arc<CryptoProvider>,
    pub authorities: &'a [CertificateDer<'static>],
}

impl RevocationLoader<'_> {
    /// Reads the files, and returns their lists with a digest of these and the authorities. Problems go to `report`.
    pub fn load(&self, files: &[FileRef], report: &mut Report) -> (Revocations, Vec<u8>) {
        let (mut revocations, mut digest) = (Revocations::default(), Context::new(&SHA256));
        self.authorities.iter().for_each(|der| digest.update(der));
        for file in files {
            let added = pem::revocation_lists(&file.path).and_then(|lists| {
                lists.iter().try_for_each(|der| {
                    digest.update(der);
                    self.check(der, file, report).map(|list| revocations.add(&list))
                })
            });
            if let Err(FileError(words, hint)) = added {
                report.push(self.config.error(file.origin, format!("{} {words}", file.path.display())).hint(hint));
            }
        }
        (revocations, digest.finish().as_ref().into())
    }

    fn check<'a>(&self, der: &'a [u8], file: &FileRef, report: &mut Report) -> Result<RevocationList<'a>, FileError> {
        let list = RevocationList::parse(der).ok_or_else(|| {
            FileError("holds no revocation list, or a damaged one".into(), "`openssl ca -gencrl` writes one")
        })?;
        let authorities = self.authorities.iter().filter_map(|der| Certificate::parse(der));
        let issuers: Vec<_> = authorities.filter(|authority| list.names_as_issuer(authority)).collect();
        let mut warn = |words, hint| {
            let message = format!("the list of {} in {} {words}", list.issuer(), file.path.display());
            report.push(self.config.warning(file.origin, message).hint(hint));
        };
        if list.is_outdated() {
            warn("is past its next update", "it still holds, but may lack later revocations");
        }
        if issuers.is_empty() {
            warn("is not from an authority in `client_ca`", "if an intermediate authority made it, add that there");
        } else if !issuers.iter().any(|it| list.is_signed_by(it, &self.provider.signature_verification_algorithms)) {
            let words = format!("holds a list that {} in `client_ca` has not signed", list.issuer());
            return Err(FileError(words, "it may come from an older authority of the same name, or use SHA-1"));
        }
        Ok(list)
    }
}
