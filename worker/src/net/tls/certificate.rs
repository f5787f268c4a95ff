//! What a certificate says: whose it is, for which hosts, and until when.

use std::net::IpAddr;

use x509_parser::{
    asn1_rs::ToDer,
    certificate::X509Certificate,
    extensions::GeneralName,
    objects::{oid_registry, oid2abbrev},
    prelude::FromDer,
    time::ASN1Time,
    x509::AttributeTypeAndValue,
};

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        X509Certificate::from_der(der).ok().map(|(_, certificate)| Self(certificate))
    }

    /// The SubjectPublicKeyInfo, in DER.
    pub fn public_key(&self) -> &[u8] {
        self.0.public_key().raw
    }

    /// Why it is not valid now, in words that follow its name.
    pub fn untimely(&self) -> Option<String> {
        let (validity, now) = (self.0.validity(), ASN1Time::now());
        let date = |time: ASN1Time| jiff::Timestamp::from_second(time.timestamp()).unwrap_or_default();
        match () {
            () if now > validity.not_after => Some(format!("expired at {}", date(validity.not_after))),
            () if now < validity.not_before => Some(format!("is not valid until {}", date(validity.not_before))),
            () => None,
        }
    }

    /// Its subject alternative names, in lower case. Clients ignore the common name (RFC 9525 section 2).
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

    /// As RFC 4514 spells it, so that no value can pass for another attribute.
    pub fn subject(&self) -> String {
        let parts = self.0.subject().iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
        let mut parts: Vec<_> = parts.collect();
        parts.reverse();
        parts.join(",")
    }
}

/// An address as it stands in a URL.
pub fn as_host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

/// Whether one of a certificate's `names` covers `host`. A wildcard stands for one label.
pub fn covers(names: &[String], host: &str) -> bool {
    let parent = host.split_once('.').map(|(_, parent)| parent);
    names.iter().any(|name| name == host || name.strip_prefix("*.").is_some_and(|name| Some(name) == parent))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let kind = attribute.attr_type();
    let mut text = match oid2abbrev(kind, oid_registry()) {
        // As OpenSSL names it, and so as apps expect it.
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
