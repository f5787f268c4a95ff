//! Where certificates come from: files, an ACME authority, or the local authority.

use std::{fmt, net::IpAddr, path::PathBuf};

use super::{Config, FileRef, is_private};

/// The domains that are reserved for local use (RFC 6761, RFC 6762, RFC 8375, and ICANN's `.internal`).
pub const LOCAL_DOMAINS: [&str; 5] = ["localhost", "test", "internal", "local", "home.arpa"];

/// The directory in `server.state_dir` that holds the automatic certificates.
pub const CERTIFICATE_STORE: &str = "certificates";

impl Config {
    /// Returns the directory of the automatic certificates, if the config has any.
    pub fn certificate_store(&self) -> Option<PathBuf> {
        let state_dir = self.server.state_dir.as_ref().filter(|_| !self.managed_names.is_empty())?;
        Some(state_dir.path.join(CERTIFICATE_STORE))
    }
}

/// The source of a site's certificates.
#[derive(Debug)]
pub enum CertificateSource {
    /// One certificate, from PEM files that another program renews.
    Files {
        /// The certificate chain.
        cert: FileRef,
        /// The private key.
        key: FileRef,
    },
    /// One automatic certificate for each of these hosts. `Config::managed_names` has their issuers.
    Auto(Vec<String>),
}

/// Who issues an automatic certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Issuer {
    /// The authority of `acme.directory`.
    Acme,
    /// The server's own authority.
    Local,
}

impl Issuer {
    /// Returns the default issuer for a host: the local authority if no public one would issue for it.
    pub fn of(host: &str) -> Self {
        let is_local = match host_address(host) {
            Some(address) => is_private(address),
            None => !host.contains('.') || LOCAL_DOMAINS.iter().any(|domain| is_within(host, domain)),
        };
        if is_local { Self::Local } else { Self::Acme }
    }

    /// Returns the value of `tls.issuer`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Acme => "acme",
            Self::Local => "local",
        }
    }
}

/// Returns the IP address that an entry of `hosts` is, if it is one.
pub fn host_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// Whether `host` is `domain` or a name under it.
pub fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The `[acme]` table.
#[derive(Debug)]
pub struct Acme {
    /// The URL of the authority's directory.
    pub directory: String,
    /// The authorities to trust for that URL. `None` means the system's.
    pub ca: Option<FileRef>,
    /// The account's contact address.
    pub email: Option<String>,
    /// The certificate profile to ask for.
    pub profile: Option<String>,
    /// The credentials that tie the account to a customer of the authority.
    pub eab: Option<ExternalAccount>,
    /// The program that sets and clears the TXT records of DNS-01 challenges.
    pub dns_hook: Option<FileRef>,
}

/// An external account binding (RFC 8555 section 7.3.4).
pub struct ExternalAccount {
    /// The key's identifier.
    pub kid: String,
    /// The HMAC key.
    pub key: Vec<u8>,
}

impl fmt::Debug for ExternalAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalAccount").field("kid", &self.kid).finish_non_exhaustive()
    }
}
