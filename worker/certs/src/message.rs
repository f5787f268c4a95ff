//! The messages between the master and the helper. Both are always of one release, so these may change freely.

use conf::{Config, Issuer, ListenAddress, ListenerKind};
use ipc::{Bytes, ChallengeAnswer, Identity, metrics::CertificateStatus};
use serde::{Deserialize, Serialize};

/// A message from the master to the helper.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHelper {
    /// Work for this config from now on, and report on each of its names.
    Configure(Box<Settings>),
    /// Every worker now answers the challenge for this name.
    ChallengeInForce(String),
    /// Renew this name now, and answer with `Renewed`.
    Renew(String),
}

/// A message from the helper to the master.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromHelper {
    /// The helper cannot work, for this reason, and exits.
    Failed(String),
    /// The current state of these names.
    Reports(Vec<NameReport>),
    /// Have the workers answer the challenge for a name, and then send `ChallengeInForce`. `None` withdraws the answer.
    Challenge(String, Option<ChallengeAnswer>),
    /// The answer to `Renew`: the name, and the outcome in words.
    Renewed(String, Result<String, String>),
    /// A line for the error log at the level `info`.
    Info(String),
    /// A line for the error log at the level `warn`.
    Warning(String),
    /// A line for the error log at the level `error`.
    Error(String),
}

/// The state of one name.
#[derive(Serialize, Deserialize)]
pub struct NameReport {
    /// What operators are shown.
    pub status: CertificateStatus,
    /// What the workers are to present.
    pub identity: Option<Identity>,
}

/// The part of a config that the helper needs.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub(crate) acme_names: Vec<String>,
    pub(crate) local_names: Vec<String>,
    pub(crate) acme: AcmeSettings,
}

/// How to reach the ACME authority, and how it can reach this server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AcmeSettings {
    pub(crate) directory: String,
    /// The certificates of `acme.ca`. Empty for the system's.
    pub(crate) roots: Vec<Bytes>,
    pub(crate) email: Option<String>,
    pub(crate) profile: Option<String>,
    /// The key identifier and the HMAC key.
    pub(crate) eab: Option<(String, Bytes)>,
    pub(crate) dns_hook: Option<std::ffi::OsString>,
    /// The ports of the plain HTTP listeners, with 0 for a unix socket.
    pub(crate) plain_ports: Vec<u16>,
    pub(crate) tls_ports: Vec<u16>,
}

impl Settings {
    /// Takes the settings from a config. `roots` are the certificates in `acme.ca`, which only the master may be able to read.
    pub fn new(config: &Config, roots: &[Bytes]) -> Self {
        let names = |issuer| config.managed_names.iter().filter(move |it| *it.1 == issuer).map(|it| it.0.clone());
        let ports = |tls: bool| {
            let listeners =
                config.listeners.iter().filter(|it| it.tls == tls && (tls || it.kind == ListenerKind::Http));
            let ports = listeners.map(|listener| match listener.address {
                ListenAddress::Any(port) => port,
                ListenAddress::Tcp(address) => address.port(),
                ListenAddress::Unix(_) => 0,
            });
            ports.collect()
        };
        let acme = &config.acme;
        Self {
            acme_names: names(Issuer::Acme).collect(),
            local_names: names(Issuer::Local).collect(),
            acme: AcmeSettings {
                directory: acme.directory.clone(),
                roots: roots.into(),
                email: acme.email.clone(),
                profile: acme.profile.clone(),
                eab: acme.eab.as_ref().map(|eab| (eab.kid.clone(), Bytes(eab.key.clone()))),
                dns_hook: acme.dns_hook.as_ref().map(|hook| hook.path.clone().into()),
                plain_ports: ports(false),
                tls_ports: ports(true),
            },
        }
    }
}

impl AcmeSettings {
    /// Returns a digest by which a later helper can tell that the operator has changed these settings.
    pub(crate) fn fingerprint(&self) -> String {
        let json = serde_json::to_vec(self).expect("settings have only text for keys");
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &json);
        digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
