//! The state of each certificate, as `turnpike certs`, the status page and the metrics show it.

use serde::{Deserialize, Serialize};

/// The state of one certificate. Times are in seconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CertificateStatus {
    /// The host of an automatic certificate. For one from files, the first site or upstream that uses them.
    pub name: String,
    /// `acme`, `local` or `file`.
    pub issuer: String,
    /// The start of the validity period. `None` while there is no certificate.
    pub not_before: Option<i64>,
    /// The end of the validity period.
    pub not_after: Option<i64>,
    /// When the next renewal or retry is due. `None` for a certificate from files.
    pub renew_at: Option<i64>,
    /// How many attempts in a row have failed.
    pub failures: u32,
    /// Why the last attempt has failed, and what to check.
    pub last_error: Option<String>,
}
