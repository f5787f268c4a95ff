//! The work on one name, which runs on a thread of its own: an order, or a look at its renewal window.

use std::sync::{Arc, Mutex, PoisonError};

use conf::Issuer;
use ipc::log::utc;

use crate::{
    acme::Acme,
    entry::Entry,
    failure::Failure,
    link::Link,
    local::Root,
    message::{FromHelper, NameReport, Settings},
    record::unix_now,
    store::Dir,
};

/// A kind of job, the most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// An order for `turnpike certs --renew`.
    RequestedOrder,
    Order,
    CheckWindow,
}

/// The two authorities of one config.
pub struct Authorities {
    store: Dir,
    link: Arc<Link>,
    acme: Arc<Acme>,
    local_names: Vec<String>,
    /// `None` until it has been needed and could be opened.
    root: Mutex<Option<Arc<Root>>>,
}

impl Authorities {
    /// Keeps the ACME client of `previous` if its settings are the same.
    pub fn new(store: &Dir, settings: &Settings, link: &Arc<Link>, previous: Option<&Self>) -> Self {
        let kept = previous.map(|it| Arc::clone(&it.acme)).filter(|acme| acme.settings == settings.acme);
        let acme = kept.unwrap_or_else(|| Arc::new(Acme::new(store, settings.acme.clone(), Arc::clone(link))));
        let local_names = settings.local_names.clone();
        Self { store: store.clone(), link: Arc::clone(link), acme, local_names, root: Mutex::default() }
    }

    /// Returns the entry for a name under this config: `known` if that is of the same authority, else the store's.
    pub fn entry(&self, name: &str, issuer: Issuer, known: Option<Entry>) -> Entry {
        let authority = if issuer == Issuer::Acme { self.acme.dir.clone() } else { self.store.local_authority() };
        let mut entry = known.filter(|entry| entry.dir == authority.name(name)).unwrap_or_else(|| {
            let (entry, damage) = Entry::load(&authority, name, issuer);
            damage.into_iter().for_each(|it| self.link.send(&FromHelper::Warning(it + ", so a new one is ordered")));
            entry
        });
        if entry.record.retry_if_changed(&self.acme.fingerprint) {
            entry.reschedule();
        }
        if let (Issuer::Local, Some(certificate)) = (issuer, &entry.certificate)
            && self.root().is_ok_and(|root| !root.has_issued(certificate) || !certificate.is_valid_at(unix_now()))
        {
            entry.discard_certificate();
        }
        entry
    }

    /// Describes an entry to the master. If its authority has failed to give it a first certificate, a valid one from an
    /// authority that was used before stands in.
    pub fn report(&self, entry: &Entry) -> NameReport {
        let mut status = entry.status();
        let certificate = entry.certificate.clone().or_else(|| {
            status.last_error.as_ref().filter(|_| entry.issuer == Issuer::Acme)?;
            let others = self.store.acme_authorities().into_iter();
            let all = others.filter_map(|dir| Entry::load(&dir, &entry.name, Issuer::Acme).0.certificate);
            all.filter(|it| it.is_valid_at(unix_now())).max_by_key(|it| it.not_before)
        });
        (status.not_before, status.not_after) = certificate.as_ref().map(|it| (it.not_before, it.not_after)).unzip();
        NameReport { status, identity: certificate.map(|it| it.identity) }
    }

    /// Performs a task, which may block for minutes. For an order, returns the outcome in words.
    pub fn perform(&self, task: Task, entry: &mut Entry) -> Option<Result<String, String>> {
        if task == Task::CheckWindow {
            self.acme.check_window(entry);
            return None;
        }
        let outcome = self.order(entry, task == Task::RequestedOrder);
        if let Err(failure) = &outcome {
            entry.fail(failure, &self.acme.fingerprint);
        }
        let (name, next) = (&entry.name, utc(entry.record.due(unix_now())));
        Some(match outcome {
            Ok(()) => {
                let (issuer, expiry) = (entry.issuer.name(), utc(entry.validity().unwrap_or_default().end));
                Ok(format!("got a certificate for {name} ({issuer}), valid until {expiry}"))
            }
            Err(Failure { message, .. }) => {
                Err(format!("cannot get a certificate for {name}: {message} (next try at {next})"))
            }
        })
    }

    fn order(&self, entry: &mut Entry, was_requested: bool) -> Result<(), Failure> {
        if entry.is_unsaved {
            return entry.save_certificate();
        }
        if entry.read_failure.is_some() {
            let again = self.entry(&entry.name, entry.issuer, None);
            again.read_failure.clone().map_or(Ok(()), Err)?;
            *entry = again;
            if entry.certificate.is_some() {
                return Ok(());
            }
        }
        let issued = match entry.issuer {
            Issuer::Acme => self.acme.obtain(entry)?,
            Issuer::Local => self.root()?.issue(&entry.name)?,
        };
        let saved = entry.accept(issued, was_requested);
        if entry.record.clock_offset != 0 {
            let warning =
                format!("by this machine's clock, the new certificate for {} is not valid; set the clock", entry.name);
            self.link.send(&FromHelper::Warning(warning));
        }
        saved
    }

    fn root(&self) -> Result<Arc<Root>, Failure> {
        let mut held = self.root.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(root) = held.as_ref().filter(|root| root.is_current()) {
            return Ok(Arc::clone(root));
        }
        let (root, news) = Root::open(&self.store.local_authority(), &self.local_names)?;
        if let Some(news) = news {
            self.link.send(&FromHelper::Warning(format!("{news}: `turnpike certs --root` prints it")));
        }
        Ok(Arc::clone(held.insert(Arc::new(root))))
    }
}
