//! Passes the helper's certificates and challenge answers on to the workers, and their confirmations back.
//!
//! The master does not parse a certificate, and accepts nothing about a name that the config lacks.

use certs::{FromHelper, NameReport, ToHelper};
use conf::Level;
use ipc::{CertificateUpdate, ChallengeAnswer, Time, log::is_unsafe, metrics::WorkerState};

use super::{Daemon, broadcast};
use crate::{control::Request, supervisor::Pid};

/// The most messages that are read from the helper before the workers get their turn.
const MESSAGES_PER_TURN: usize = 16;
/// The most characters that are kept of a text from the helper.
const MAX_TEXT: usize = 2000;
/// The most bytes in the chain and key of one name.
const MAX_IDENTITY: usize = 64 << 10;

/// A challenge whose answer some workers may not have yet.
pub struct ChallengeWait {
    number: u64,
    unconfirmed: Vec<Pid>,
}

impl Daemon {
    pub(super) fn read_certificate_helper(&mut self) {
        for _ in 0..MESSAGES_PER_TURN {
            let Some((message, _)) = self.certificates.helper.receive() else { return };
            match message {
                // `Helper` logs the reason when the process has exited.
                FromHelper::Failed(_) => {}
                FromHelper::Reports(reports) => {
                    let updates = reports.into_iter().filter_map(|report| self.record(report)).collect();
                    broadcast(&mut self.channels, updates);
                }
                FromHelper::Challenge(name, answer) => self.set_challenge(name, answer),
                FromHelper::Renewed(name, outcome) => {
                    let outcome = outcome.map(|it| self.clean(&it)).map_err(|it| format!("error: {}", self.clean(&it)));
                    self.certificates.renewals.remove(&name);
                    self.clients.reply(&Request::RenewCertificate(name), &outcome, Time::exact());
                }
                FromHelper::Info(text) => self.log.write(Level::Info, &self.clean(&text)),
                FromHelper::Warning(text) => self.log.write(Level::Warn, &self.clean(&text)),
                FromHelper::Error(text) => {
                    self.log.write(Level::Error, &self.clean(&text));
                    self.drop_deleted_store();
                }
            }
        }
    }

    /// Records that a worker answers the challenge with this number.
    pub(in crate::daemon) fn on_challenge_in_force(&mut self, pid: Pid, number: u64) {
        for wait in self.certificates.challenges.values_mut().filter(|wait| wait.number == number) {
            wait.unconfirmed.retain(|&other| other != pid);
        }
    }

    /// Tells the helper of each challenge that every worker that accepts connections now answers. A worker that is
    /// forked later starts with the answer.
    pub(super) fn confirm_challenges(&mut self) {
        let workers = self.supervisor.workers();
        let accepts = |pid: &Pid| workers.iter().any(|it| it.pid == *pid && it.state != WorkerState::Draining);
        let done = self.certificates.challenges.extract_if(.., |_, wait| !wait.unconfirmed.iter().any(accepts));
        for (name, _) in done {
            self.certificates.helper.send(&ToHelper::ChallengeInForce(name), Vec::new());
        }
    }

    fn record(&mut self, NameReport { mut status, identity }: NameReport) -> Option<CertificateUpdate> {
        let size =
            identity.iter().flat_map(|it| it.chain.iter().chain([&it.key])).map(|der| der.0.len()).sum::<usize>();
        if !self.is_managed(&status.name) || size > MAX_IDENTITY {
            return None;
        }
        status.last_error = status.last_error.map(|error| self.clean(&error));
        self.shared.certificates.record(status, identity)
    }

    fn set_challenge(&mut self, name: String, answer: Option<ChallengeAnswer>) {
        let this = &mut self.certificates;
        this.last_challenge += 1;
        let confirm = answer.is_some().then_some(this.last_challenge);
        if self.is_managed(&name) {
            self.shared.certificates.set_challenge(&name, answer.clone());
        } else if answer.is_some() {
            // A reload has removed the name. Its order is left to fail.
            return self.certificates.helper.send(&ToHelper::ChallengeInForce(name), Vec::new());
        }
        match confirm.map(|number| ChallengeWait { number, unconfirmed: self.channels.pids(|_| true) }) {
            Some(wait) => self.certificates.challenges.insert(name.clone(), wait),
            None => self.certificates.challenges.remove(&name),
        };
        broadcast(&mut self.channels, vec![CertificateUpdate::Challenge { name, answer, confirm }]);
    }

    fn is_managed(&self, name: &str) -> bool {
        self.current.as_ref().is_some_and(|current| current.loaded.config().managed_names.contains_key(name))
    }

    /// Makes a text that may quote the authority or the hook safe for a terminal, and masks the config's secrets in it.
    fn clean(&self, text: &str) -> String {
        let masked = self.current.as_ref().map_or(text.into(), |it| it.loaded.config().log.secrets.mask(text));
        masked.chars().take(MAX_TEXT).map(|character| if is_unsafe(character) { ' ' } else { character }).collect()
    }
}
