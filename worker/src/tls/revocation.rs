//! Certificate revocation lists (RFC 5280 section 5), for `tls.client_crl`.
//!
//! webpki's own check is not used. It refuses the version 1 lists that `openssl ca -gencrl` writes without a
//! `crlnumber`, and cannot check the version 1 certificates that `ClientVerifier` accepts.

use std::collections::{HashMap, HashSet};

use rustls::crypto::WebPkiSupportedAlgorithms;
use x509_parser::{prelude::FromDer, revocation_list::CertificateRevocationList, time::ASN1Time, x509::ReasonCode};

use super::{
    certificate::{Certificate, element},
    client_verifier::verify_issued,
};

/// One parsed revocation list.
pub struct RevocationList<'a>(CertificateRevocationList<'a>);

/// The revoked serial numbers of each issuer that has a list. Issuers are names in DER.
#[derive(Debug, Default)]
pub struct Revocations(HashMap<Box<[u8]>, HashSet<Box<[u8]>>>);

impl<'a> RevocationList<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        CertificateRevocationList::from_der(der).ok().map(|(_, list)| Self(list))
    }

    pub fn issuer(&self) -> String {
        self.0.issuer().to_string()
    }

    pub fn names_as_issuer(&self, authority: &Certificate) -> bool {
        self.0.issuer().as_raw() == authority.raw_subject()
    }

    pub fn is_signed_by(&self, authority: &Certificate, algorithms: &WebPkiSupportedAlgorithms) -> bool {
        let (signed, signature) = (self.0.tbs_cert_list.as_ref(), &*self.0.signature_value.data);
        element(self.0.as_raw(), 1)
            .is_some_and(|id| verify_issued(authority, algorithms, (id, signed, signature)).is_ok())
    }

    /// Whether the issuer has promised a newer list by now.
    pub fn is_outdated(&self) -> bool {
        self.0.next_update().is_some_and(|next| next < ASN1Time::now())
    }
}

impl Revocations {
    pub fn add(&mut self, list: &RevocationList<'_>) {
        let entries = list.0.iter_revoked_certificates();
        let revoked = entries.filter(|entry| !matches!(entry.reason_code(), Some((_, ReasonCode::RemoveFromCRL))));
        self.0.entry(list.0.issuer().as_raw().into()).or_default().extend(revoked.map(|it| it.raw_serial().into()));
    }

    /// Whether there is no list at all, so that nothing is checked.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns `None` if no list comes from the certificate's issuer.
    pub fn is_revoked(&self, certificate: &Certificate) -> Option<bool> {
        let (issuer, serial) = certificate.issuer_and_serial();
        Some(self.0.get(issuer)?.contains(serial))
    }
}
