//! The ACME client (RFC 8555), over `instant-acme`.

mod account;
mod challenge;
mod dns_hook;
mod http;
mod order;
mod problem;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_lite::future::block_on;
use instant_acme::{CertificateIdentifier, Error};

#[cfg(test)]
pub use self::account::SavedAccount;
use self::{account::AccountKeeper, order::Attempt};
use crate::{
    entry::Entry,
    failure::{Failure, FailureKind},
    issued::Issued,
    link::Link,
    message::AcmeSettings,
    store::Dir,
};

/// The bounds on the time between two looks at a renewal window (RFC 9773 section 4.3).
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(6 * 3600);
/// The time until the next look after one that has failed.
const CHECK_RETRY: Duration = Duration::from_secs(3600);
/// How often a call is repeated for `badNonce`. The library itself tries each three times.
const NONCE_ROUNDS: usize = 10;

/// The client of one authority.
pub struct Acme {
    pub settings: AcmeSettings,
    /// The digest of `settings`.
    pub fingerprint: String,
    pub dir: Dir,
    link: Arc<Link>,
    account: AccountKeeper,
}

impl Acme {
    /// Connects to nothing until a certificate or a window is needed.
    pub fn new(store: &Dir, settings: AcmeSettings, link: Arc<Link>) -> Self {
        let (dir, fingerprint) = (store.acme_authority(&settings.directory), settings.fingerprint());
        Self { settings, fingerprint, dir, link, account: AccountKeeper::default() }
    }

    /// Orders a certificate, or resumes the order in the entry's record. Asks nothing of the authority unless the result
    /// could be saved.
    pub fn obtain(&self, entry: &mut Entry) -> Result<Issued, Failure> {
        entry.dir.check_room()?;
        entry.save_attempt(&self.fingerprint)?;
        let account = self.account.get(self)?;
        match Attempt::new(self, &account, entry).run() {
            Err(failure) if failure.kind == FailureKind::UnknownAccount => {
                self.account.replace(self, &account)?;
                Attempt::new(self, &self.account.get(self)?, entry).run()
            }
            outcome => outcome,
        }
    }

    /// Asks when the authority wants the certificate renewed (ARI, RFC 9773). Without an answer, the plan stays.
    pub fn check_window(&self, entry: &mut Entry) {
        let ask = || {
            let leaf = entry.certificate.as_ref()?.leaf();
            let id = CertificateIdentifier::try_from(&leaf).ok()?;
            block_on(self.account.get(self).ok()?.renewal_info(&id)).ok()
        };
        let answer = ask();
        let interval = answer.as_ref().map_or(CHECK_RETRY, |(_, interval)| *interval);
        entry.check_at = Instant::now() + interval.clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL);
        if let (Some((info, _)), Some(validity)) = (answer, entry.validity()) {
            let window = info.suggested_window.start.unix_timestamp()..info.suggested_window.end.unix_timestamp();
            if entry.record.follow_window(window, &validity) {
                entry.commit();
            }
        }
    }
}

/// Runs a call to the authority, and repeats it while its nonce is rejected (RFC 8555 section 6.5).
fn call<T>(mut request: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..NONCE_ROUNDS {
        match block_on(request()) {
            Err(Error::Api(problem)) if problem::kind(&problem) == "badNonce" => {}
            outcome => return outcome,
        }
    }
    block_on(request())
}
