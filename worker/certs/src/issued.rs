//! A certificate chain with its key, as one file of the store holds them.

use std::net::IpAddr;

use conf::host_address;
use ipc::{Bytes, Identity};
use rcgen::{CertificateParams, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, parse_x509_certificate};

/// A certificate whose key is known to match.
#[derive(Clone)]
pub struct Issued {
    /// The key and the chain.
    pub pem: String,
    pub identity: Identity,
    /// The serial number in hexadecimal.
    pub serial: String,
    /// The start of the validity period, in seconds since 1970.
    pub not_before: i64,
    pub not_after: i64,
}

impl Issued {
    /// Parses a key and a chain, and checks that they are for `host`. An error's words follow the name of the source.
    pub fn parse(pem: String, host: &str) -> Result<Self, &'static str> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| "has no private key")?;
        let public_key = KeyPair::try_from(&key).map_err(|_| "has a damaged key")?.subject_public_key_info();
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let chain: Vec<_> = chain.map_err(|_| "is not valid PEM")?.iter().map(|der| Bytes(der.to_vec())).collect();
        let leaf = chain.first().ok_or("has no certificate")?;
        let (_, leaf) = parse_x509_certificate(&leaf.0).map_err(|_| "has a damaged certificate")?;
        if leaf.public_key().raw != public_key {
            return Err("has a certificate for another key");
        }
        if !is_for(&leaf, host) {
            return Err("has a certificate for another name");
        }
        let (not_before, not_after) = (leaf.validity().not_before.timestamp(), leaf.validity().not_after.timestamp());
        let serial = format!("{:x}", leaf.serial);
        Ok(Self {
            identity: Identity { chain, key: Bytes(key.secret_der().into()) },
            pem,
            serial,
            not_before,
            not_after,
        })
    }

    /// Returns the certificate itself, without its issuers.
    pub fn leaf(&self) -> CertificateDer<'_> {
        self.identity.chain[0].0[..].into()
    }

    pub fn is_valid_at(&self, time: i64) -> bool {
        (self.not_before..self.not_after).contains(&time)
    }
}

/// Generates a key on P-256. rcgen's default is P-384, whose signature costs each handshake several times as much.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// Returns the parameters of a certificate or signing request for one host. The subject is empty, since a common name
/// holds only 64 characters.
pub fn params_for(host: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new([host.trim_matches(['[', ']']).into()])?;
    params.distinguished_name = DistinguishedName::new();
    Ok(params)
}

/// Reads an address as a certificate holds it.
pub fn address_from(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn is_for(certificate: &X509Certificate<'_>, host: &str) -> bool {
    let names = certificate.subject_alternative_name().ok().flatten();
    names.iter().flat_map(|names| &names.value.general_names).any(|name| match name {
        GeneralName::DNSName(name) => name.eq_ignore_ascii_case(host),
        GeneralName::IPAddress(octets) => host_address(host).is_some_and(|own| address_from(octets) == Some(own)),
        _ => false,
    })
}
