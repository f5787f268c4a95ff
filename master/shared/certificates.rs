//! The automatic certificates and the challenges in progress, which each new worker starts with.

use std::collections::BTreeMap;

use conf::Config;
use ipc::{CertificateUpdate, ChallengeAnswer, Identity, metrics::CertificateStatus};
use serde::{Deserialize, Serialize};

/// The latest that the helper has said of each name.
#[derive(Default, Serialize, Deserialize)]
pub struct ManagedCertificates(BTreeMap<String, ManagedName>);

/// What is known of one name.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ManagedName {
    status: CertificateStatus,
    identity: Option<Identity>,
    challenge: Option<ChallengeAnswer>,
}

impl ManagedCertificates {
    /// Records the state of a name, and returns what the workers must be told. A certificate stays until another
    /// replaces it, so a change of issuer leaves no gap.
    pub fn record(&mut self, mut status: CertificateStatus, identity: Option<Identity>) -> Option<CertificateUpdate> {
        let known = self.0.entry(status.name.clone()).or_default();
        let has_changed = match &identity {
            Some(_) => identity != known.identity,
            None => known.identity.is_none() && known.status.last_error.is_none(),
        };
        if identity.is_some() {
            known.identity = identity;
        } else {
            (status.not_before, status.not_after) = (known.status.not_before, known.status.not_after);
        }
        known.status = status;
        has_changed.then(|| known.update()).flatten()
    }

    pub fn has_certificate(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|known| known.identity.is_some())
    }

    pub fn set_challenge(&mut self, name: &str, answer: Option<ChallengeAnswer>) {
        self.0.entry(name.into()).or_default().challenge = answer;
    }

    /// Returns the updates that bring a new worker on `config` up to date.
    pub fn updates_for(&self, config: &Config) -> Vec<CertificateUpdate> {
        let wanted = self.0.iter().filter(|(name, _)| config.managed_names.contains_key(*name));
        let updates = wanted.flat_map(|(name, known)| {
            let challenge =
                |answer| CertificateUpdate::Challenge { name: name.clone(), answer: Some(answer), confirm: None };
            known.update().into_iter().chain(known.challenge.clone().map(challenge))
        });
        updates.collect()
    }

    /// Returns the state of each automatic certificate of `config`.
    pub fn statuses<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = CertificateStatus> + 'a {
        config.managed_names.iter().map(|(name, issuer)| CertificateStatus {
            name: name.clone(),
            issuer: issuer.name().into(),
            ..self.0.get(name).map(|known| known.status.clone()).unwrap_or_default()
        })
    }

    /// Forgets the names that `config` no longer has.
    pub fn prune(&mut self, config: &Config) {
        self.0.retain(|name, _| config.managed_names.contains_key(name));
    }
}

impl ManagedName {
    /// Returns `None` while the first certificate may still come, since a worker starts by waiting for it.
    fn update(&self) -> Option<CertificateUpdate> {
        let is_settled = self.identity.is_some() || self.status.last_error.is_some();
        is_settled
            .then(|| CertificateUpdate::Managed { name: self.status.name.clone(), identity: self.identity.clone() })
    }
}
