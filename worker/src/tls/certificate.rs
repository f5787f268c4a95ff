//! Reads the fields of an X.509 certificate: its subject, host names and validity.

use std::{net::IpAddr, ops::RangeInclusive};

use x509_parser::{
    asn1_rs::{Any, ToDer},
    certificate::X509Certificate,
    extensions::GeneralName,
    objects::{oid_registry, oid2abbrev},
    prelude::FromDer,
    time::ASN1Time,
    x509::{AttributeTypeAndValue, X509Version},
};

const DAY: i64 = 24 * 60 * 60;

/// A parsed X.509 certificate.
pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        X509Certificate::from_der(der).ok().map(|(_, certificate)| Self(certificate))
    }

    /// Returns the SubjectPublicKeyInfo, in DER.
    pub fn public_key(&self) -> &[u8] {
        self.0.public_key().raw
    }

    /// Returns the contents of the key's AlgorithmIdentifier, and the key itself.
    pub fn key_parts(&self) -> Option<(&[u8], &[u8])> {
        let info = self.0.public_key();
        Some((element(info.raw, 0)?, &info.subject_public_key.data))
    }

    /// Returns the contents of the signature's AlgorithmIdentifier, the signed bytes, and the signature.
    pub fn signature(&self) -> Option<(&[u8], &[u8], &[u8])> {
        let agrees = self.0.signature_algorithm == self.0.tbs_certificate.signature;
        let algorithm_id = element(self.0.as_raw(), 1).filter(|_| agrees)?;
        Some((algorithm_id, self.0.tbs_certificate.as_ref(), &self.0.signature_value.data))
    }

    /// Whether the certificate is X.509 version 1, and has no extensions, as that version requires.
    pub fn is_version_1(&self) -> bool {
        self.0.version() == X509Version::V1 && self.0.extensions().is_empty()
    }

    pub fn names_as_issuer(&self, issuer: &Certificate) -> bool {
        self.0.issuer().as_raw() == issuer.0.subject().as_raw()
    }

    /// Returns the subject's name in DER.
    pub fn raw_subject(&self) -> &[u8] {
        self.0.subject().as_raw()
    }

    /// Returns the issuer's name in DER and the serial number, by which a revocation list names a certificate.
    pub fn issuer_and_serial(&self) -> (&[u8], &[u8]) {
        (self.0.issuer().as_raw(), self.0.raw_serial())
    }

    pub fn has_name_constraints(&self) -> bool {
        !matches!(self.0.name_constraints(), Ok(None))
    }

    /// Returns the validity period, in seconds since 1970.
    pub fn validity(&self) -> RangeInclusive<i64> {
        self.0.validity().not_before.timestamp()..=self.0.validity().not_after.timestamp()
    }

    /// Returns why the certificate is not valid now, or soon will not be, in words that follow its name in a message.
    pub fn validity_warning(&self) -> Option<String> {
        let ((start, end), now) = (self.validity().into_inner(), ASN1Time::now().timestamp());
        let date = |seconds| jiff::Timestamp::from_second(seconds).unwrap_or_default();
        // Renewal is usually due with a third of the lifetime left. The margin is smaller, so a working renewal causes
        // no warning.
        let margin = ((end - start) / 4).clamp(2 * DAY, 14 * DAY);
        match () {
            () if now > end => Some(format!("expired at {}", date(end))),
            () if now < start => Some(format!("is not valid until {}", date(start))),
            () if end - now < margin => Some(format!("expires soon, at {}", date(end))),
            () => None,
        }
    }

    /// Returns the subject alternative names, in lower case. Clients ignore the common name (RFC 9525 section 2).
    pub fn hosts(&self) -> Vec<String> {
        let names = self.0.subject_alternative_name().ok().flatten();
        let host = |name: &GeneralName<'_>| match *name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(as_host)
            }
            _ => None,
        };
        names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect()
    }

    /// Returns the subject in the form of RFC 4514, whose escaping keeps a value from passing for another attribute.
    pub fn subject(&self) -> String {
        let parts = self.0.subject().iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
        let mut parts: Vec<_> = parts.collect();
        parts.reverse();
        parts.join(",")
    }
}

/// Returns the contents of the element at `index` of a DER sequence.
pub(super) fn element(sequence: &[u8], index: usize) -> Option<&[u8]> {
    let mut rest = Any::from_der(sequence).ok()?.1.data;
    for _ in 0..index {
        rest = Any::from_der(rest).ok()?.0;
    }
    Some(Any::from_der(rest).ok()?.1.data)
}

/// Formats an address as the host of a URL.
pub fn as_host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

/// Whether one of a certificate's `names` covers `host`. A wildcard in a name stands for one label. For a
/// host such as `auth.*`, one name that may match is enough.
pub fn covers(names: &[String], host: &str) -> bool {
    if let Some(prefix) = host.strip_suffix('*') {
        return names.iter().any(|name| name.starts_with(prefix) || name.starts_with("*."));
    }
    let parent = host.split_once('.').map(|(_, parent)| parent);
    names.iter().any(|name| name == host || name.strip_prefix("*.").is_some_and(|name| Some(name) == parent))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let kind = attribute.attr_type();
    let mut text = match oid2abbrev(kind, oid_registry()) {
        // Use OpenSSL's name for the attribute, which is what apps expect.
        Ok("Email") => "emailAddress=".into(),
        Ok(name) => format!("{name}="),
        Err(_) => format!("{kind}="),
    };
    let Ok(value) = attribute.as_str() else {
        let der = attribute.attr_value().to_der_vec().unwrap_or_default();
        return der.iter().fold(text + "#", |text, byte| text + &format!("{byte:02X}"));
    };
    for (at, byte) in value.bytes().enumerate() {
        let at_edge = at == 0 && b" #".contains(&byte) || at + 1 == value.len() && byte == b' ';
        match byte {
            _ if at_edge || b"\"+,;<>\\".contains(&byte) => text.extend(['\\', byte.into()]),
            b' '..=b'~' => text.push(byte.into()),
            _ => text += &format!("\\{byte:02X}"),
        }
    }
    text
}
