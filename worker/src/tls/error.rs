//! Turns the errors of rustls into messages for an operator.

use std::io;

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, PeerIncompatible};

use super::client_verifier::Rejection;

pub fn failure(error: &Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("TLS failed: {}", cause(error)))
}

/// Returns the error for a handshake whose server name (SNI), or lack of one, matches no site.
pub fn unknown_name(name: Option<&str>) -> io::Error {
    let cause = name.map_or("the client sent no server name".into(), |name| format!("no site has {name} in its hosts"));
    io::Error::new(io::ErrorKind::InvalidData, format!("TLS failed: {cause}, and this address has no default site"))
}

/// Returns the error for a handshake with a site that has no automatic certificate for the name yet.
pub fn no_certificate(name: &str) -> io::Error {
    let message = format!("TLS failed: there is no certificate for {name} yet; `turnpike certs` says why");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

pub fn truncation() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed without a TLS close_notify")
}

fn cause(error: &Error) -> String {
    use PeerIncompatible::*;
    let words = match error {
        Error::InvalidCertificate(fault) => return describe_certificate_error(fault),
        Error::AlertReceived(alert) => return describe_alert(*alert),
        Error::NoCertificatesPresented => "the peer showed no certificate, which tls.client_ca demands",
        Error::NoApplicationProtocol => "the peer offers no version of HTTP by ALPN",
        Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            "the peer does not speak TLS"
        }
        Error::PeerIncompatible(
            SignatureAlgorithmsExtensionRequired | Tls12NotOffered | ServerDoesNotSupportTls12Or13,
        ) => "the peer speaks neither TLS 1.2 nor TLS 1.3",
        Error::PeerIncompatible(SupportedVersionsExtensionRequired | Tls12NotOfferedOrEnabled) => {
            "the peer offers no version from tls.min_version on"
        }
        Error::PeerIncompatible(NoCipherSuitesInCommon) => "the peer offers no cipher with ECDHE and GCM or ChaCha20",
        other => return other.to_string(),
    };
    words.into()
}

fn describe_certificate_error(fault: &CertificateError) -> String {
    let words = match fault {
        CertificateError::UnknownIssuer => {
            "comes from an unknown authority, or lacks its chain (a site's tls.client_ca, an upstream's tls.ca)"
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "has expired",
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => "is not valid yet",
        CertificateError::NotValidForNameContext { .. } => return format!("{fault} (the upstream's tls.name)"),
        CertificateError::Other(other) if other.0.is::<Rejection>() => &other.to_string(),
        // rustls passes these on from webpki as they are.
        CertificateError::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "is self-signed or an authority's own, and is not trusted as such"
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                "is of X.509 version 1; issue it again with at least one extension"
            }
            _ => return format!("the peer's certificate is not valid: {other}"),
        },
        other => return format!("the peer's certificate is not valid: {other}"),
    };
    format!("the peer's certificate {words}")
}

fn describe_alert(alert: AlertDescription) -> String {
    use AlertDescription::*;
    let words = match alert {
        CertificateRequired => "demands a certificate (the upstream's tls.cert and tls.key)",
        UnknownCA | BadCertificate | CertificateUnknown | CertificateExpired | UnsupportedCertificate => {
            "does not accept our certificate"
        }
        UnrecognisedName => "does not know the name that was sent (the upstream's tls.name)",
        ProtocolVersion => "speaks neither TLS 1.2 nor TLS 1.3",
        _ => "gave up",
    };
    format!("the peer {words}, with the alert {alert:?}")
}
