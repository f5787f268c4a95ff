//! Carrying out what the supervisor decides.

use std::{collections::BTreeSet, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use conf::Level;
use ipc::ToWorker;
use nix::{
    sys::signal::{Signal, kill},
    unistd,
};
use sd_notify::NotifyState;

use super::{Daemon, links::Needs, now};
use crate::{
    child::Child,
    control::Request,
    generation::Generation,
    listeners::Listeners,
    logs, shared,
    source::{Source, describe},
    supervisor::{Action, Event, Job, Outcome, Pid, Terms},
    sys, title,
    upgrade::{self, Rehearsal},
};

impl Daemon {
    /// Returns the event that answers the action, if one does so at once.
    pub(super) fn perform(&mut self, action: Action) -> Option<Event> {
        let plainly = |error: anyhow::Error| format!("{error:#}");
        match action {
            Action::Begin(job) => self.begin(job),
            Action::Prepare(number) => return Some(Event::Prepared(self.prepare(number).map_err(describe))),
            Action::Fork { generation, slot } => {
                return Some(Event::Forked { generation, slot, pid: self.fork(generation, slot).map_err(plainly) });
            }
            Action::Commit => self.commit(),
            Action::Rehearse => match Rehearsal::start(&self.state().0) {
                Ok(rehearsal) => self.rehearsal = Some(rehearsal),
                Err(error) => return Some(Event::Rehearsed(Err(plainly(error)))),
            },
            Action::Exec => {
                let (state, bequest) = self.state();
                let Err(error) = upgrade::exec(&state, bequest);
                return Some(Event::Rehearsed(Err(plainly(error))));
            }
            Action::Reopen => return Some(Event::Reopened(self.reopen())),
            Action::Conclude(job, outcome) => self.conclude(job, outcome),
            Action::Close => {
                self.discard();
                self.presence.listeners = Listeners::default();
                _ = sd_notify::notify(&[NotifyState::Stopping]);
            }
            Action::Send(pid, message) => self.links.send(pid, &message, Vec::new()),
            // The id of a process that has been reaped may belong to another by now.
            Action::Kill(pid) if self.ended.contains_key(&pid) => {}
            Action::Kill(pid) => _ = kill(unistd::Pid::from_raw(pid), Signal::SIGKILL),
            Action::Log(level, text) => self.journal.log(level, &text),
            Action::Exit(outcome) => self.exit = Some(outcome),
        }
        None
    }

    fn begin(&mut self, job: Job) {
        self.clients.begin(Request::Job(job));
        if matches!(job, Job::Reload | Job::Upgrade)
            && let Ok(since) = NotifyState::monotonic_usec_now()
        {
            _ = sd_notify::notify(&[NotifyState::Reloading, since]);
        }
    }

    fn prepare(&mut self, number: u64) -> Result<Terms> {
        let prepared = Generation::prepare(&self.source, number, &self.presence)?;
        self.shared.ledger.expect(&prepared.0.loaded.plan.config);
        // Or each worker would inherit the pages that the parser has left.
        sys::trim_heap();
        Ok(self.prepared.insert(prepared).0.terms)
    }

    fn fork(&mut self, number: u64, slot: usize) -> Result<Pid> {
        self.rotate_ticket_keys();
        let prepared = self.prepared.as_ref().map(|(generation, presence)| (generation, presence));
        let current = self.current.as_ref().map(|generation| (generation, &self.presence));
        let (generation, presence) = (prepared.into_iter().chain(current))
            .find(|(generation, _)| generation.number == number)
            .context("its config went with the binary before the upgrade; reload the server")?;
        let config = &generation.loaded.plan.config;
        let child = Child {
            title: format!("worker {slot}, generation {number}"),
            loaded: &generation.loaded,
            listeners: presence.listeners.of_slot(slot),
            logs: &generation.logs,
            greeting: self.shared.greeting(config, now()),
        };
        let (pid, link) = child.fork()?;
        let log_files = generation.log_files().map(|(_, path)| path.clone()).collect();
        let password_files = generation.loaded.plan.password_versions();
        self.links.insert(
            pid,
            link,
            Needs { log_files, password_files, ticket_keys: shared::has_tls(config), confirms: true },
        );
        Ok(pid)
    }

    fn commit(&mut self) {
        let Some((generation, presence)) = self.prepared.take() else { return };
        let is_dropped = |name: &&str| presence.listeners.names().all(|kept| kept != *name);
        let dropped: Vec<_> = self.presence.listeners.names().filter(is_dropped).map(String::from).collect();
        for pid in self.links.pids(|_| !dropped.is_empty()) {
            self.links.send(pid, &ToWorker::Abandon(dropped.clone()), Vec::new());
        }
        self.presence = presence;
        generation.direct(&mut self.journal);
        self.journal.log(Level::Warn, &generation.loaded.warnings);
        if let Err(error) = self.presence.listeners.steer() {
            self.journal.log(Level::Warn, &format!("connections may spread unevenly over the workers: {error}"));
        }
        if matches!(self.source, Source::File(_)) && self.presence.control.is_none() {
            let advice = "set server.control_socket, or use signals";
            self.journal.log(Level::Warn, &format!("no runtime directory can hold the control socket; {advice}"));
        }
        self.shared.prune_upstreams(&generation.loaded.plan.config);
        self.shared.ledger.follow(&generation.loaded.plan.config, now());
        title::set(&format!("master, generation {} ({})", generation.number, self.source));
        self.current = Some(generation);
        sys::trim_heap();
    }

    /// Drops what a job has set up and not committed.
    fn discard(&mut self) {
        (self.prepared, self.rehearsal, self.rehearsed) = (None, None, false);
    }

    fn conclude(&mut self, job: Job, outcome: Outcome) {
        self.discard();
        self.presence.control.iter().for_each(|control| control.publish());
        let outcome = outcome.map_err(|reason| match job {
            Job::Start | Job::Reopen => reason,
            Job::Reload => format!("{reason}\nthe reload failed; the running config stays"),
            Job::Upgrade => format!("{reason}\nthe upgrade failed; the running workers stay"),
        });
        match &outcome {
            Ok(done) if job == Job::Start => self.announce(done),
            Ok(done) => self.journal.log(Level::Info, done),
            Err(reason) => self.journal.log(Level::Error, reason),
        }
        let (Ok(said) | Err(said)) = &outcome;
        _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(said.lines().last().unwrap_or_default())]);

        let loaded = self.current.as_ref().filter(|_| job != Job::Reopen).map(|current| &current.loaded);
        let warnings = loaded.map_or("", |loaded| &loaded.warnings);
        let outcome = outcome.map(|done| format!("{warnings}\n{done}").trim_start().to_owned());
        self.clients.answer(Request::Job(job), &outcome, now());
    }

    fn announce(&mut self, done: &str) {
        let listeners = &self.presence.listeners;
        let names = listeners.names().collect::<Vec<_>>().join(", ");
        let place = listeners.addresses().next().map_or_else(|| names.clone(), url);
        match &self.source {
            Source::File(_) => self.journal.log(Level::Info, &format!("{done}, listening on {names}")),
            Source::Serve { .. } => self.journal.write(format!("Serving {} at {place} (Ctrl-C stops)", self.source)),
            Source::Proxy { .. } => self.journal.write(format!("Proxying {place} to {} (Ctrl-C stops)", self.source)),
        }
    }

    /// Moves every process to new descriptors, draining workers too. A file that fails keeps its old one.
    fn reopen(&mut self) -> Result<(), String> {
        let own = self.current.iter().flat_map(Generation::log_files).map(|(_, path)| path);
        let paths: BTreeSet<_> = self.links.needs().flat_map(|needs| &needs.log_files).chain(own).cloned().collect();
        let failures: Vec<_> = paths.iter().filter_map(|path| self.reopen_file(path).err().map(describe)).collect();
        self.current.iter().for_each(|current| current.direct(&mut self.journal));
        if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
    }

    fn reopen_file(&mut self, path: &Path) -> Result<()> {
        let file = logs::open(path)?;
        for pid in self.links.pids(|needs| needs.log_files.iter().any(|own| own == path)) {
            self.links.send(pid, &ToWorker::Reopen(path.to_string_lossy().into()), vec![file.try_clone()?]);
        }
        if let Some(current) = &mut self.current {
            let index = current.log_files().find(|(_, own)| *own == path).map(|(index, _)| index);
            if let Some(index) = index {
                current.logs[index] = file;
            }
        }
        Ok(())
    }
}

/// Where a browser on this machine finds `address`.
fn url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}/", address.port())
    } else {
        format!("http://{address}/")
    }
}
