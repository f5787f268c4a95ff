//! Reads a certificate chain and its key from PEM files: at load, and again when another program has renewed them.

use std::{path::Path, sync::Arc};

use conf::FileRef;
use ipc::{Bytes, CertificateUpdate, Identity, metrics::CertificateStatus};
use rustls::{crypto::aws_lc_rs::sign::any_supported_type, pki_types::CertificateDer, sign::CertifiedKey};

use super::pem::{self, FileError};
use crate::tls::{
    CertificateSlot,
    certificate::{self, Certificate},
};

/// A pair of files that the config names, with the certificate that is in force for it.
pub struct CertificateFiles {
    pub(super) name: String,
    pub(super) cert: FileRef,
    pub(super) key: FileRef,
    pub(super) hosts: Vec<String>,
    pub(super) slot: Arc<CertificateSlot>,
}

impl CertificateFiles {
    /// Returns the name of the first site or upstream that uses the files.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the hosts of all sites that use the files.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// Returns the paths of the chain and the key.
    pub fn paths(&self) -> [&Path; 2] {
        [&self.cert.path, &self.key.path]
    }

    /// Describes the certificate in force.
    pub fn status(&self) -> CertificateStatus {
        let validity =
            self.slot.get().and_then(|held| Some(Certificate::parse(&held.cert[0])?.validity().into_inner()));
        let (not_before, not_after) = validity.unzip();
        CertificateStatus {
            name: self.name.clone(),
            issuer: "file".into(),
            not_before,
            not_after,
            ..Default::default()
        }
    }

    /// Reads the files, and returns what they hold if it covers `host`. This blocks, so only the master calls it.
    pub fn identity_for(&self, host: &str) -> Option<Identity> {
        let (held, key) = read(&self.cert, &self.key).ok()?;
        certificate::covers(&Certificate::parse(&held.cert[0])?.hosts(), host).then(|| identity(&held, key))
    }

    /// Reads the files again, and puts a new certificate in force for the workers that are forked later. Returns the
    /// update for those that are running, or `None` if nothing has changed. This blocks, so only the master calls it.
    ///
    /// The old certificate stays if the new one is broken, or would fail clients that the old one serves.
    pub fn reread(&self, now: i64) -> Result<Option<CertificateUpdate>, String> {
        let (new, key) = read(&self.cert, &self.key).map_err(|errors| {
            let (file, FileError(words, hint)) = &errors[0];
            format!("{} {words}{}{hint}", file.path.display(), if hint.is_empty() { "" } else { "; " })
        })?;
        if let Some(old) = self.slot.get() {
            if old.cert == new.cert {
                return Ok(None);
            }
            if let Some(fault) = self.regression(&old, &new, now) {
                return Err(format!("the certificate in {} {fault}", self.cert.path.display()));
            }
        }
        let identity = identity(&new, key);
        self.slot.set(identity.clone());
        let [cert, key] = self.paths().map(|path| path.to_string_lossy().into_owned());
        Ok(Some(CertificateUpdate::Files { cert, key, identity }))
    }

    /// Says in what way `new` is worse than `old`, if it is.
    fn regression(&self, old: &CertifiedKey, new: &CertifiedKey, now: i64) -> Option<String> {
        let (old, new) = (Certificate::parse(&old.cert[0])?, Certificate::parse(&new.cert[0])?);
        if old.validity().contains(&now) && !new.validity().contains(&now) {
            return new.validity_warning();
        }
        let (old, new) = (old.hosts(), new.hosts());
        let lost =
            self.hosts.iter().find(|host| certificate::covers(&old, host) && !certificate::covers(&new, host))?;
        Some(format!("no longer covers {lost}; if that is meant, run `turnpike reload`"))
    }
}

fn identity(certificate: &CertifiedKey, key: Bytes) -> Identity {
    Identity { chain: certificate.cert.iter().map(|der| Bytes(der.to_vec())).collect(), key }
}

/// Reads a chain and its key, and checks that they match. Returns the key in DER too, or at least one error.
pub(super) fn read<'a>(
    cert: &'a FileRef,
    key: &'a FileRef,
) -> Result<(CertifiedKey, Bytes), Vec<(&'a FileRef, FileError)>> {
    let signer = pem::key(&key.path).and_then(|der| {
        let hint = "use RSA with 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";
        let unsupported = |_| FileError("holds a key that is damaged or of an unsupported kind".into(), hint);
        Ok((any_supported_type(&der).map_err(unsupported)?, Bytes(der.secret_der().into())))
    });
    let (mut chain, (signer, der)) = match (x509_certificates(&cert.path), signer) {
        (Ok(chain), Ok(signer)) => (chain, signer),
        (chain, signer) => {
            let errors = [(cert, chain.err()), (key, signer.err())];
            return Err(errors.into_iter().filter_map(|(file, error)| Some((file, error?))).collect());
        }
    };
    let public_key = signer.public_key().expect("aws-lc derives it from any key");
    let fits = |der: &CertificateDer<'_>| Certificate::parse(der).is_some_and(|it| it.public_key() == &*public_key);
    let Some(own) = chain.iter().position(fits) else {
        let mismatch = format!("holds a key that does not match the certificate in {}", cert.path.display());
        return Err(vec![(key, FileError(mismatch, "after a renewal, both files must be the new ones"))]);
    };
    // Clients need the server's own certificate first, wherever the file has it.
    chain[..=own].rotate_right(1);
    Ok((CertifiedKey::new(chain, signer), der))
}

/// Reads all certificates in a PEM file, and checks that each can be parsed.
pub(super) fn x509_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let all = pem::certificates(path)?;
    match all.iter().position(|der| Certificate::parse(der).is_none()) {
        Some(at) => Err(FileError(format!("is damaged: certificate {} in it is not X.509", at + 1), "")),
        None => Ok(all),
    }
}
