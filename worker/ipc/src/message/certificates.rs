//! Certificates and challenge answers, on their way from the master to the workers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

/// A change to a worker's certificate store. A worker ignores one for a name or file that its config lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateUpdate {
    /// The automatic certificate of a name.
    Managed {
        /// The entry of `hosts`.
        name: String,
        /// `None` if the attempt to get one has failed, so that handshakes need not wait for it.
        identity: Option<Identity>,
    },
    /// The new contents of a pair of PEM files. Bytes of the paths that are not UTF-8 become U+FFFD.
    Files {
        /// The path of the chain.
        cert: String,
        /// The path of the key.
        key: String,
        /// The chain and the key that the files hold.
        identity: Identity,
    },
    /// Replaces the answer to the ACME challenge for a name.
    Challenge {
        /// The entry of `hosts`.
        name: String,
        /// `None` withdraws the answer.
        answer: Option<ChallengeAnswer>,
        /// If present, the worker confirms with `ChallengeInForce` and this number.
        confirm: Option<u64>,
    },
}

/// A certificate chain with its private key, in DER.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The certificate, and then its issuers.
    pub chain: Vec<Bytes>,
    /// The key, as PKCS#8, PKCS#1 or SEC1.
    pub key: Bytes,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("chain", &self.chain).finish_non_exhaustive()
    }
}

/// What the workers show an ACME authority to prove control of a name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChallengeAnswer {
    /// HTTP-01 (RFC 8555 section 8.3).
    Http {
        /// The last segment of the path that the authority requests.
        token: String,
        /// The body of the response.
        key_authorization: String,
    },
    /// TLS-ALPN-01 (RFC 8737).
    TlsAlpn {
        /// The name that the authority sends as SNI.
        server_name: String,
        /// The self-signed certificate that carries the proof.
        identity: Identity,
    },
}
