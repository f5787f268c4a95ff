//! Verifies a client's certificate against the authorities of a `client_ca`.
//!
//! webpki does the work, with two additions. It ignores the dates of a trust anchor, so they are checked here at each
//! handshake. It refuses X.509 version 1, which `openssl x509 -req` makes by default. Such a certificate has no
//! extension that could limit it, so its issuer, signature and dates are all that there is to check.

use std::{fmt, ops::RangeInclusive, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{Revocations, certificate::Certificate};

/// Verifies client certificates against one `client_ca`.
#[derive(Debug)]
pub struct ClientVerifier {
    authorities: Vec<Authority>,
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    revocations: Revocations,
}

/// One certificate authority of a `client_ca`.
#[derive(Debug)]
struct Authority {
    der: CertificateDer<'static>,
    validity: RangeInclusive<i64>,
    /// A verifier that trusts only this authority.
    webpki: Arc<dyn ClientCertVerifier>,
}

/// Why a certificate is refused, where rustls has no error for it. It displays as words that follow "the certificate".
#[derive(Debug)]
pub enum Rejection {
    AuthorityOutOfDate,
    Revoked,
    IssuerRevoked,
    NoRevocationList,
    Version1WithoutIssuer,
    Version1UnderConstraints,
}

impl ClientVerifier {
    /// Returns `None` if none of `certificates` can serve as an authority.
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        revocations: Revocations,
        provider: &Arc<CryptoProvider>,
    ) -> Option<Self> {
        let authorities: Vec<_> = certificates.into_iter().filter_map(|der| Authority::new(der, provider)).collect();
        let subjects = authorities.iter().flat_map(|authority| authority.webpki.root_hint_subjects());
        let subjects: Vec<_> = subjects.cloned().collect();
        let algorithms = provider.signature_verification_algorithms;
        (!authorities.is_empty()).then_some(Self { authorities, subjects, algorithms, revocations })
    }

    /// Checks a verified chain against `client_crl`. The client's own issuer must have a list, so that a missing one
    /// cannot let revoked clients in. The authorities above it are checked if their issuers have one.
    fn check_revocation(
        &self,
        own: &[u8],
        intermediates: &[CertificateDer<'_>],
        authority: &Authority,
    ) -> Result<(), Error> {
        if self.revocations.is_empty() {
            return Ok(());
        }
        let is_revoked = |der: &[u8]| {
            Certificate::parse(der).map_or(Some(true), |certificate| self.revocations.is_revoked(&certificate))
        };
        let mut issuers = intermediates.iter().map(|der| &der[..]).chain([&authority.der[..]]);
        match is_revoked(own) {
            None => Err(Rejection::NoRevocationList.into()),
            Some(true) => Err(Rejection::Revoked.into()),
            Some(false) if issuers.any(|der| is_revoked(der) == Some(true)) => Err(Rejection::IssuerRevoked.into()),
            Some(false) => Ok(()),
        }
    }

    fn verify_version_1(&self, own: &Certificate, authority: &Authority, now: i64) -> Result<(), Error> {
        let issuer = Certificate::parse(&authority.der).filter(|issuer| own.names_as_issuer(issuer));
        let issuer = issuer.ok_or(CertificateError::UnknownIssuer)?;
        verify_issued(&issuer, &self.algorithms, own.signature().ok_or(CertificateError::BadEncoding)?)?;
        if issuer.has_name_constraints() {
            Err(Rejection::Version1UnderConstraints.into())
        } else if now < *own.validity().start() {
            Err(CertificateError::NotValidYet.into())
        } else if now > *own.validity().end() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(())
        }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let (version_1, seconds) = (version_1(own), now.as_secs().cast_signed());
        let mut failure = match version_1 {
            Some(_) => Rejection::Version1WithoutIssuer.into(),
            None => CertificateError::UnknownIssuer.into(),
        };
        // A renewed authority may stand beside its expired certificate, so every one is tried.
        for authority in &self.authorities {
            let outcome = match &version_1 {
                Some(own) => self.verify_version_1(own, authority, seconds),
                None => authority.webpki.verify_client_cert(own, intermediates, now).map(drop),
            };
            match outcome.and_then(|()| self.check_revocation(own, intermediates, authority)) {
                Ok(()) if authority.validity.contains(&seconds) => return Ok(ClientCertVerified::assertion()),
                Ok(()) => failure = Rejection::AuthorityOutOfDate.into(),
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(own) = version_1(own) else {
            return crypto::verify_tls12_signature(message, own, signed, &self.algorithms);
        };
        let mapping = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        verify_signature(&own, mapping.flat_map(|(_, algorithms)| *algorithms), message, signed.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1(own) {
            Some(own) => {
                crypto::verify_tls13_signature_with_raw_key(message, &own.public_key().into(), signed, &self.algorithms)
            }
            None => crypto::verify_tls13_signature(message, own, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Authority {
    fn new(der: CertificateDer<'static>, provider: &Arc<CryptoProvider>) -> Option<Self> {
        let validity = Certificate::parse(&der)?.validity();
        let mut roots = RootCertStore::empty();
        roots.add(der.clone()).ok()?;
        let webpki = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok()?;
        Some(Self { der, validity, webpki })
    }
}

fn version_1<'a>(der: &'a CertificateDer<'_>) -> Option<Certificate<'a>> {
    Certificate::parse(der).filter(Certificate::is_version_1)
}

/// Checks that `issuer` has signed a certificate or list, given its AlgorithmIdentifier, signed bytes and signature.
pub(super) fn verify_issued(
    issuer: &Certificate,
    algorithms: &WebPkiSupportedAlgorithms,
    (algorithm_id, signed, signature): (&[u8], &[u8], &[u8]),
) -> Result<(), CertificateError> {
    let algorithms = algorithms.all.iter().filter(|each| each.signature_alg_id().as_ref() == algorithm_id);
    verify_signature(issuer, algorithms, signed, signature)
}

/// Checks `signature` with the key of `signer`, by the first of `algorithms` that is made for such a key.
fn verify_signature<'a>(
    signer: &Certificate,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> Result<(), CertificateError> {
    let (algorithm_id, key) = signer.key_parts().ok_or(CertificateError::BadEncoding)?;
    let algorithm = algorithms.find(|each| each.public_key_alg_id().as_ref() == algorithm_id);
    let verified = algorithm.and_then(|algorithm| algorithm.verify_signature(key, message, signature).ok());
    verified.ok_or(CertificateError::BadSignature)
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AuthorityOutOfDate => "comes from an authority in tls.client_ca that has expired or is not valid yet",
            Self::Revoked => "is revoked by tls.client_crl",
            Self::IssuerRevoked => "comes from an authority that tls.client_crl revokes",
            Self::NoRevocationList => "comes from an authority that has no list in tls.client_crl",
            Self::Version1WithoutIssuer => "is of X.509 version 1, and its direct issuer is not in tls.client_ca",
            Self::Version1UnderConstraints => "is of X.509 version 1, and its issuer has name constraints",
        })
    }
}

impl std::error::Error for Rejection {}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        CertificateError::Other(OtherError(Arc::new(rejection))).into()
    }
}
