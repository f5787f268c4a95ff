//! Certificates and keys from PEM files, as tools write them and editors leave them.

use std::{io, path::Path};

use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer,
    pem::{Error, PemObject},
};

use crate::prepare::preload;

/// The size limit of a PEM file: twenty times a bundle of all public authorities.
const MAX_MEBIBYTES: u64 = 4;

/// A problem with a file: words that follow the file's name in the message, and a hint on how to fix it.
pub struct FileError(pub String, pub &'static str);

/// Reads all certificates in a PEM file. Fails if there is none.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let text = read(path)?;
    let all: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(damaged)?;
    let (what, hint) = match () {
        () if !all.is_empty() => return Ok(all),
        () if text.contains("PRIVATE KEY-----") => ("a key and no certificate", "`cert` and `key` may be swapped"),
        () if text.contains("REQUEST-----") => ("a signing request and no certificate", "use what the authority sent"),
        () => ("no certificate in PEM form", "convert DER with `openssl x509 -inform der -in FILE -out NEW`"),
    };
    Err(FileError(format!("holds {what}"), hint))
}

/// Reads all revocation lists in a PEM file. A file with none is taken for one list in DER, as authorities publish it.
pub fn revocation_lists(path: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, FileError> {
    let text = read(path)?;
    let lists = CertificateRevocationListDer::pem_slice_iter(text.as_bytes());
    match lists.collect::<Result<Vec<_>, _>>().map_err(damaged)? {
        lists if lists.is_empty() => Ok(vec![preload::bytes(path, MAX_MEBIBYTES).map_err(unreadable)?.into()]),
        lists => Ok(lists),
    }
}

pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>, FileError> {
    let text = read(path)?;
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        let hint = "decrypt it with `openssl pkey -in FILE -out NEW`, and leave that readable by its owner alone";
        return Err(FileError("holds a key that is encrypted with a passphrase".into(), hint));
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        Error::NoItemsFound if text.contains("BEGIN CERTIFICATE") => {
            FileError("holds a certificate and no private key".into(), "`cert` and `key` may be swapped")
        }
        Error::NoItemsFound => {
            FileError("holds no private key in PEM form".into(), "convert DER with `openssl pkey -in FILE -out NEW`")
        }
        error => damaged(error),
    })
}

fn unreadable(error: io::Error) -> FileError {
    FileError(format!("cannot be read: {error}"), "")
}

fn damaged(error: Error) -> FileError {
    let cause = match error {
        Error::MissingSectionEnd { .. } => "a section has no END line",
        Error::IllegalSectionStart { .. } => "a BEGIN line is broken",
        _ => "a section is not base64",
    };
    FileError(format!("is damaged: {cause}"), "")
}

/// Reads a PEM file and normalizes it: removes byte order marks and indents, and adds a line break where `cat` has
/// joined two files without one.
fn read(path: &Path) -> Result<String, FileError> {
    let bytes = preload::text(path, MAX_MEBIBYTES).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "").replace("----------BEGIN", "-----\n-----BEGIN");
    Ok(text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect())
}
