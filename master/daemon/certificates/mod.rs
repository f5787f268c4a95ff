//! Keeps the workers' certificates current: runs the helper for the automatic ones, and watches the files of the others.

mod files;
mod relay;

use std::{collections::BTreeMap, time::Duration};

use certs::{FromHelper, Settings, ToHelper};
use conf::Level;
use ipc::{CertificateUpdate, Time, ToWorker, metrics::CertificateStatus};

use self::{files::PairWatch, relay::ChallengeWait};
use super::Daemon;
use crate::{
    certificate_store::{OpenError, StoreLock},
    child::{CertsRole, WorkerChannels, helper::Helper},
    control::Request,
    generation::Generation,
    shared::SharedState,
    supervisor::Pid,
};

/// How often the master tries again to open a store that it could not.
const STORE_RETRY: Duration = Duration::from_secs(5);

/// The master's state for all certificates.
pub struct Certificates {
    pub helper: Helper<ToHelper, FromHelper>,
    /// The generation whose settings the running helper has.
    configured: Option<u64>,
    /// Why the store cannot be opened, and when to try again.
    store_error: Option<(String, Time)>,
    /// Why no helper is running, as the names' states last said it.
    fault: Option<String>,
    /// The challenges that some workers have not confirmed, by name.
    challenges: BTreeMap<String, ChallengeWait>,
    last_challenge: u64,
    /// The names that `turnpike certs --renew` waits for, and whether the running helper has been asked.
    renewals: BTreeMap<String, bool>,
    files: PairWatch,
}

impl Certificates {
    /// `inherited` is the helper from before an upgrade.
    pub fn new(inherited: Option<Pid>) -> Self {
        Self {
            helper: Helper::new("the certificate helper", inherited),
            configured: None,
            store_error: None,
            fault: None,
            challenges: BTreeMap::new(),
            last_challenge: 0,
            renewals: BTreeMap::new(),
            files: PairWatch::default(),
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let store_retry = self.store_error.as_ref().map(|(_, retry_at)| *retry_at);
        [self.helper.deadline(), store_retry, self.files.deadline()].into_iter().flatten().min()
    }

    pub fn request_renewal(&mut self, name: String) {
        self.renewals.entry(name).or_default();
    }

    /// Returns the state of every certificate of the serving generation.
    pub fn statuses(&self, current: Option<&Generation>, shared: &SharedState) -> Vec<CertificateStatus> {
        let Some(loaded) = current.map(|current| &current.loaded) else { return Vec::new() };
        shared.certificates.statuses(loaded.config()).chain(self.files.statuses(&loaded.prepared)).collect()
    }
}

impl Daemon {
    /// Does what is due in this turn.
    pub(super) fn poll_certificates(&mut self) {
        self.read_certificate_helper();
        self.open_store();
        self.supervise_certificate_helper();
        self.report_helper_fault();
        self.confirm_challenges();
        self.forward_renewals();
        if let Some(current) = &self.current {
            let updates = self.certificates.files.poll(current, &mut self.log);
            broadcast(&mut self.channels, updates);
        }
    }

    /// Lets the certificates of the serving generation's files stand in for the names that `next` makes automatic, so
    /// that a site that leaves certbot has no gap.
    pub(super) fn adopt_file_certificates(&mut self, next: &Generation) {
        let (names, known) = (&next.loaded.config().managed_names, &mut self.shared.certificates);
        for files in self.current.iter().flat_map(|current| current.loaded.prepared.certificate_files()) {
            for host in files.hosts().iter().filter(|host| names.contains_key(*host)) {
                if let Some(identity) = (!known.has_certificate(host)).then(|| files.identity_for(host)).flatten() {
                    known.record(CertificateStatus { name: host.clone(), ..files.status() }, Some(identity));
                }
            }
        }
    }

    /// Lets go of a store that has been deleted, in which every write would fail. A new helper then gets a new one.
    fn drop_deleted_store(&mut self) {
        if let Some(store) = self.current.as_mut().and_then(|current| current.store.take_if(|store| store.is_gone())) {
            self.log
                .write(Level::Warn, &format!("{} has been deleted or replaced; opening it anew", store.path.display()));
        }
    }

    /// Opens the store if the generation has none.
    fn open_store(&mut self) {
        let current = self.current.as_mut().filter(|current| current.store.is_none());
        let Some((path, current)) = current.and_then(|it| Some((it.loaded.config().certificate_store()?, it))) else {
            self.certificates.store_error = None;
            return;
        };
        if self.certificates.store_error.as_ref().is_some_and(|(_, retry_at)| Time::exact() < *retry_at) {
            return;
        }
        let previous = self.certificates.store_error.take();
        match StoreLock::take(&path, None) {
            Ok(store) => current.store = Some(store),
            Err(OpenError::InUse(error) | OpenError::Unavailable(error)) => {
                if previous.is_none_or(|(previous, _)| previous != error) {
                    self.log.write(Level::Error, &error);
                }
                self.certificates.store_error = Some((error, Time::exact() + STORE_RETRY));
            }
        }
    }

    fn supervise_certificate_helper(&mut self) {
        let current = self.current.as_ref().filter(|_| !self.supervisor.is_stopping());
        let role = current.and_then(|it| Some(CertsRole { loaded: &it.loaded, store: it.store.as_deref()? }));
        let (this, identity) = (&mut self.certificates, role.as_ref().map(CertsRole::identity));
        if this.helper.supervise(identity.as_deref(), || role.expect("it has an identity"), &mut self.log) {
            this.configured = None;
            this.challenges.clear();
            this.renewals.values_mut().for_each(|is_asked| *is_asked = false);
        }
        if let Some(current) = current.filter(|it| this.helper.is_running() && this.configured != Some(it.number)) {
            this.configured = Some(current.number);
            let settings = Settings::new(current.loaded.config(), current.loaded.prepared.acme_roots());
            this.helper.send(&ToHelper::Configure(Box::new(settings)), Vec::new());
        }
    }

    /// Makes the lack of a helper the last error of every name. The next helper's reports replace it.
    fn report_helper_fault(&mut self) {
        let this = &mut self.certificates;
        let fault = this.store_error.as_ref().map(|(error, _)| error.clone()).or_else(|| this.helper.error());
        if fault == std::mem::replace(&mut this.fault, fault.clone()) {
            return;
        }
        let (Some(fault), Some(current)) = (fault, &self.current) else { return };
        let known = &mut self.shared.certificates;
        let failed = |status: CertificateStatus| CertificateStatus {
            failures: status.failures.max(1),
            last_error: Some(fault.clone()),
            ..status
        };
        let statuses: Vec<_> = known.statuses(current.loaded.config()).map(failed).collect();
        broadcast(&mut self.channels, statuses.into_iter().filter_map(|status| known.record(status, None)).collect());
    }

    /// Passes `turnpike certs --renew` on to the helper, or answers it if that cannot be done.
    fn forward_renewals(&mut self) {
        let Some(config) = self.current.as_ref().map(|current| current.loaded.config()) else { return };
        let Certificates { helper, renewals, fault, .. } = &mut self.certificates;
        renewals.retain(|name, is_asked| {
            let unknown = || format!("{name} has no automatic certificate; `turnpike certs` lists those that do");
            if let Some(reason) = (!config.managed_names.contains_key(name)).then(unknown).or(fault.clone()) {
                let request = Request::RenewCertificate(name.clone());
                self.clients.reply(&request, &Err(format!("error: {reason}")), Time::exact());
                return false;
            }
            if helper.is_running() && !std::mem::replace(is_asked, true) {
                helper.send(&ToHelper::Renew(name.clone()), Vec::new());
            }
            true
        });
    }
}

/// Sends updates to every worker, since a draining one may still be in a handshake.
fn broadcast(channels: &mut WorkerChannels, updates: Vec<CertificateUpdate>) {
    if !updates.is_empty() {
        let message = ToWorker::Certificates(updates);
        channels.pids(|_| true).into_iter().for_each(|pid| channels.send(pid, &message, Vec::new()));
    }
}
