//! The answers to the ACME challenges that are in progress.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ipc::ChallengeAnswer;
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, server::ClientHello, sign::SingleCertAndKey};

use super::slot;

/// The ALPN name of the TLS-ALPN-01 challenge (RFC 8737 section 6.2).
const ACME_TLS: &[u8] = b"acme-tls/1";

/// The answers by host. The helper runs only a few orders at a time, so they are searched linearly.
#[derive(Default)]
pub struct Challenges(Mutex<HashMap<String, ChallengeAnswer>>);

impl Challenges {
    /// Sets or withdraws the answer for a host.
    pub fn set(&self, name: String, answer: Option<ChallengeAnswer>) {
        match answer {
            Some(answer) => self.answers().insert(name, answer),
            None => self.answers().remove(&name),
        };
    }

    /// Returns the body that answers the HTTP-01 request for a token.
    pub fn key_authorization(&self, wanted: &str) -> Option<String> {
        self.answers().values().find_map(|answer| match answer {
            ChallengeAnswer::Http { token, key_authorization } if token == wanted => Some(key_authorization.clone()),
            _ => None,
        })
    }

    /// Whether there is an answer to a TLS-ALPN-01 handshake with this server name.
    pub fn awaits_handshake(&self, wanted: &str) -> bool {
        let is_for_it =
            |answer: &_| matches!(answer, ChallengeAnswer::TlsAlpn { server_name, .. } if server_name == wanted);
        self.answers().values().any(is_for_it)
    }

    /// Returns the config that answers `hello`, if that is an authority's TLS-ALPN-01 handshake. It asks for no client
    /// certificate, whatever the site does.
    pub(super) fn config_for(&self, hello: &ClientHello<'_>) -> Option<Arc<ServerConfig>> {
        let wanted = hello.alpn()?.eq([ACME_TLS]).then(|| hello.server_name())??;
        let certificate = self.answers().values().find_map(|answer| match answer {
            ChallengeAnswer::TlsAlpn { server_name, identity } if server_name == wanted => slot::parse(identity),
            _ => None,
        })?;
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().ok()?.with_no_client_auth();
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate)));
        config.alpn_protocols = vec![ACME_TLS.into()];
        config.send_tls13_tickets = 0;
        Some(Arc::new(config))
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<String, ChallengeAnswer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
