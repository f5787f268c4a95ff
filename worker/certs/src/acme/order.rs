//! One attempt to get a certificate: an order for each challenge in turn, until one is validated and finalized.
//!
//! An order is saved with its key before the authority is asked to act on it. So after a crash at any step, the next
//! attempt resumes it, and gets the certificate that may already have been issued.

use std::{
    thread,
    time::{Duration, Instant},
};

use conf::host_address;
use instant_acme::{Account, CertificateIdentifier, Error, Identifier, NewOrder, Order, OrderStatus};
use rcgen::KeyPair;

use super::{
    Acme, call,
    challenge::{self, Validation},
    problem,
};
use crate::{
    entry::Entry,
    failure::{Failure, FailureKind},
    issued::{self, Issued},
    record::{ChallengeKind, SavedOrder, unix_now},
};

/// How long an attempt waits for a validation, and for an issuance. The order is resumed after that.
const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_POLL: Duration = Duration::from_millis(100);
const MAX_POLL: Duration = Duration::from_secs(5);
/// After this many failures to resume an order, which take about half an hour, a new one may replace it.
const MAX_RESUME_FAILURES: u32 = 10;

/// One attempt for one name.
pub struct Attempt<'a> {
    acme: &'a Acme,
    account: &'a Account,
    entry: &'a mut Entry,
    /// An order that the authority has not been asked to validate, so that any challenge can still use it.
    unused: Option<Order>,
}

impl<'a> Attempt<'a> {
    pub fn new(acme: &'a Acme, account: &'a Account, entry: &'a mut Entry) -> Self {
        Self { acme, account, entry, unused: None }
    }

    pub fn run(mut self) -> Result<Issued, Failure> {
        if let Some(issued) = self.resume()? {
            return Ok(issued);
        }
        let (name, settings) = (self.entry.name.clone(), &self.acme.settings);
        let (mut failures, mut has_no_address) = (Vec::new(), false);
        for kind in challenge::candidates(&name, self.entry.record.challenge, settings) {
            if has_no_address && kind != ChallengeKind::Dns {
                continue;
            }
            let labelled =
                |failure: Failure| Failure { message: format!("{}: {}", kind.name(), failure.message), ..failure };
            let (mut order, saved) = match self.begin(kind) {
                Ok(begun) => begun,
                Err(failure) => return Err(failure.after(failures)),
            };
            match challenge::validate(self.acme, &mut order, &name, kind) {
                Ok(Validation::Passed) => return self.finalize(&mut order, &saved),
                Ok(Validation::NotStarted(failure)) => {
                    failures.extend(failure.map(labelled));
                    self.unused = Some(order);
                }
                Ok(Validation::Failed(problem)) => {
                    // The whole order is now invalid, so the next challenge needs a new one.
                    self.entry.record.order = None;
                    has_no_address = problem::kind(&problem) == "dns" && kind != ChallengeKind::Dns;
                    failures.push(labelled(Failure::refusal(problem::of_validation(&problem, kind, &name, settings))));
                }
                Err(failure) => return Err(labelled(failure).after(failures)),
            }
        }
        let none_offered = "the authority offers no challenge that this config can answer; set acme.dns_hook";
        Err(failures.pop().unwrap_or_else(|| Failure::refusal(none_offered)).after(failures))
    }

    /// Completes the saved order if its validation has begun. Returns `None` if there is none, or it has led nowhere.
    fn resume(&mut self) -> Result<Option<Issued>, Failure> {
        let Some(saved) = self.entry.record.order.clone() else { return Ok(None) };
        let fetched = call(async || self.account.order(saved.url.clone()).await).map_err(Failure::from);
        let outcome = fetched.and_then(|mut order| {
            if call(async || challenge::is_untouched(&mut order).await)? {
                self.unused = Some(order);
                return Ok(None);
            }
            match challenge::validate(self.acme, &mut order, &self.entry.name, saved.challenge)? {
                Validation::Passed => self.finalize(&mut order, &saved).map(Some),
                Validation::NotStarted(_) | Validation::Failed(_) => Ok(None),
            }
        });
        match outcome {
            Ok(Some(issued)) if issued.not_after > unix_now() => return Ok(Some(issued)),
            // An order that the authority cannot complete must not block the name for ever. It stays saved until the
            // authority has accepted another, so that it outlasts an outage of any length.
            Err(failure) if failure.kind == FailureKind::Outage && saved.failures >= MAX_RESUME_FAILURES => {}
            Err(failure) if failure.kind != FailureKind::Refusal => {
                self.entry.record.order = Some(SavedOrder { failures: saved.failures.saturating_add(1), ..saved });
                return Err(failure);
            }
            _ => self.entry.record.order = None,
        }
        Ok(None)
    }

    /// Takes the unused order or a new one, and saves it with a new key.
    fn begin(&mut self, challenge: ChallengeKind) -> Result<(Order, SavedOrder), Failure> {
        let order = self.unused.take().map_or_else(|| self.new_order(), Ok)?;
        let key = issued::new_key()?.serialize_pem();
        let saved = SavedOrder { url: order.url().into(), key, challenge, failures: 0 };
        self.entry.record.order = Some(saved.clone());
        self.entry.save_attempt(&self.acme.fingerprint)?;
        Ok((order, saved))
    }

    fn new_order(&self) -> Result<Order, Failure> {
        let (name, settings) = (&self.entry.name, &self.acme.settings);
        let identifiers = [host_address(name).map_or_else(|| Identifier::Dns(name.clone()), Identifier::Ip)];
        // Let's Encrypt issues for an IP address only under this profile.
        let needs_short = host_address(name).is_some() && settings.directory.contains(".api.letsencrypt.org/");
        let profile = settings.profile.as_deref().or(needs_short.then_some("shortlived"));
        let plain = || profile.into_iter().fold(NewOrder::new(&identifiers), NewOrder::profile);

        let leaf = self.entry.certificate.as_ref().map(Issued::leaf);
        if let Some(replaced) = leaf.as_ref().and_then(|leaf| CertificateIdentifier::try_from(leaf).ok()) {
            // An ARI renewal is exempt from rate limits. An authority may lack ARI, or refuse because an earlier order
            // or another account has claimed the certificate.
            let request = plain().replaces(replaced);
            match call(async || self.account.new_order(&request).await) {
                Err(error) if !problem::is_transient(&error) => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(call(async || self.account.new_order(&plain()).await)?)
    }

    /// Finalizes a validated order, unless that is done already, and downloads the certificate.
    fn finalize(&mut self, order: &mut Order, saved: &SavedOrder) -> Result<Issued, Failure> {
        let name = &self.entry.name;
        if order.state().status == OrderStatus::Ready {
            let key = KeyPair::from_pem(&saved.key).map_err(|_| Failure::refusal("the order's key is damaged"))?;
            let request = issued::params_for(name)?.serialize_request(&key)?;
            match call(async || order.finalize_csr(request.der()).await) {
                // The same request from a helper that was killed has got there first.
                Err(Error::Api(problem)) if problem::kind(&problem) == "orderNotReady" => {
                    call(async || order.refresh().await.map(drop))?;
                }
                outcome => outcome?,
            }
        }
        wait_while(order, OrderStatus::Processing)?;
        if order.state().status != OrderStatus::Valid && order.state().error.is_none() {
            return Err(Failure::refusal("the authority has dropped the order, and gave no reason"));
        }
        let chain = call(async || order.certificate().await)?.unwrap_or_default();
        let issued = Issued::parse(format!("{}{chain}", saved.key), name);
        self.entry.record.challenge = Some(saved.challenge);
        issued.map_err(|fault| Failure::refusal(format!("the authority's answer {fault}")))
    }
}

/// Polls an order until it has left `status`.
pub fn wait_while(order: &mut Order, status: OrderStatus) -> Result<(), Failure> {
    let (started, mut pause) = (Instant::now(), FIRST_POLL);
    while order.state().status == status {
        if started.elapsed() > PATIENCE {
            return Err(Failure::outage(format!("the authority is still working on the order after {PATIENCE:?}")));
        }
        thread::sleep(pause);
        pause = (pause * 2).min(MAX_POLL);
        call(async || order.refresh().await.map(drop))?;
    }
    Ok(())
}
