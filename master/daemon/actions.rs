//! Carries out the supervisor's actions.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use conf::Level;
use ipc::{Time, ToWorker};
use nix::{
    sys::signal::{Signal, kill},
    unistd,
};
use sd_notify::NotifyState;

use super::Daemon;
use crate::{
    child::{self, WorkerInfo, WorkerRole},
    config::ConfigSource,
    control::Request,
    error::format_error,
    generation::Generation,
    listeners::Listeners,
    logs, quick_site, shared,
    supervisor::{Action, Event, Job, Limits, Outcome, Pid},
    sys, title,
    upgrade::{self, DryRun},
};

impl Daemon {
    /// Performs an action. Returns the resulting event if the action completes at once.
    pub(super) fn perform(&mut self, action: Action) -> Option<Event> {
        let to_text = |error: anyhow::Error| format!("{error:#}");
        match action {
            Action::Begin(job) => self.begin(job),
            Action::Prepare(number) => return Some(Event::Prepared(self.prepare(number).map_err(format_error))),
            Action::Fork { generation, slot } => {
                return Some(Event::Forked { generation, slot, pid: self.fork(generation, slot).map_err(to_text) });
            }
            Action::Commit => self.commit(),
            Action::StartDryRun => match DryRun::start(&self.state().0) {
                Ok(dry_run) => self.dry_run = Some(dry_run),
                Err(error) => return Some(Event::DryRunEnded(Err(to_text(error)))),
            },
            Action::Exec => {
                let (state, fds) = self.state();
                let Err(error) = upgrade::exec(&state, fds);
                return Some(Event::DryRunEnded(Err(to_text(error))));
            }
            Action::Reopen => return Some(Event::Reopened(self.reopen())),
            Action::Finish(job, outcome) => self.finish(job, outcome),
            Action::Close => {
                self.discard();
                self.sockets.listeners = Listeners::default();
                // systemd then waits for `server.stop_timeout`, even past `TimeoutStopSec`. The library's own variant
                // of this message holds only 71 minutes.
                let left = self.supervisor.stop_deadline().unwrap_or_default() - Time::exact();
                let extension = format!("EXTEND_TIMEOUT_USEC={}", left.as_micros());
                _ = sd_notify::notify(&[NotifyState::Stopping, NotifyState::Custom(&extension)]);
            }
            Action::Send(pid, message) => self.channels.send(pid, &message, Vec::new()),
            // A reaped worker must not be signalled, because its process id may have been reused.
            Action::Kill(pid) if self.exited.contains_key(&pid) => {}
            Action::Kill(pid) => _ = kill(unistd::Pid::from_raw(pid), Signal::SIGKILL),
            Action::Log(level, text) => self.log.write(level, &text),
            Action::Exit(outcome) => self.exit = Some(outcome),
        }
        None
    }

    fn begin(&mut self, job: Job) {
        self.clients.begin(&Request::Job(job));
        if matches!(job, Job::Reload | Job::Upgrade)
            && let Ok(since) = NotifyState::monotonic_usec_now()
        {
            _ = sd_notify::notify(&[NotifyState::Reloading, since]);
        }
    }

    fn prepare(&mut self, number: u64) -> Result<Limits> {
        let pending = Generation::prepare(&self.source, number, &self.sockets, self.current.as_ref())?;
        self.quic.add_generation(number, pending.0.loaded.config(), pending.0.limits.workers)?;
        self.adopt_file_certificates(&pending.0);
        self.shared.metrics.add_names(pending.0.loaded.config());
        // Without this, each worker would inherit the pages that the parser has freed.
        sys::trim_heap();
        Ok(self.pending.insert(pending).0.limits)
    }

    fn fork(&mut self, number: u64, slot: usize) -> Result<Pid> {
        self.rotate_ticket_keys();
        let pending = self.pending.as_ref().map(|(generation, sockets)| (generation, sockets));
        let current = self.current.as_ref().map(|generation| (generation, &self.sockets));
        let (generation, sockets) = (pending.into_iter().chain(current))
            .find(|(generation, _)| generation.number == number)
            .context("its config went with the binary before the upgrade; reload the server")?;
        let config = generation.loaded.config();
        let mut initial_messages = self.shared.initial_messages(config, Time::exact());
        if number != self.supervisor.generation() {
            initial_messages.extend(self.await_flows(&sockets.listeners));
        }
        let role = WorkerRole {
            title: format!("worker {slot}, generation {number}"),
            loaded: &generation.loaded,
            listeners: sockets.listeners.of_slot(slot),
            quic_sockets: self.quic.of_worker(number, slot),
            http3_announced_until: self.quic.announced_until(),
            logs: &generation.logs,
            initial_messages,
        };
        let (pid, channel) = child::fork(&role)?;
        let log_files = generation.log_files().map(|(_, path)| path.clone()).collect();
        let watched_files = generation.loaded.prepared.file_versions();
        self.channels.insert(
            pid,
            channel,
            WorkerInfo {
                log_files,
                watched_files,
                ticket_keys: shared::has_tls(config),
                confirms: true,
                caches: config.cache_store().is_some(),
            },
        );
        self.link_to_cache(pid);
        Ok(pid)
    }

    fn commit(&mut self) {
        let Some((generation, sockets)) = self.pending.take() else { return };
        let is_dropped = |name: &&str| sockets.listeners.names().all(|kept| kept != *name);
        let dropped: Vec<_> = self.sockets.listeners.names().filter(is_dropped).map(String::from).collect();
        for pid in self.channels.pids(|_| !dropped.is_empty()) {
            self.channels.send(pid, &ToWorker::Abandon(dropped.clone()), Vec::new());
        }
        self.sockets = sockets;
        self.steer_quic();
        generation.redirect_log(&mut self.log);
        self.log.write(Level::Warn, &generation.loaded.warnings);
        if let Err(error) = self.sockets.listeners.steer() {
            self.log.write(Level::Warn, &format!("connections may spread unevenly over the workers: {error}"));
        }
        if matches!(self.source, ConfigSource::File(_)) && self.sockets.control.is_none() {
            let advice = "set server.control_socket, or use signals";
            self.log.write(Level::Warn, &format!("no runtime directory can hold the control socket; {advice}"));
        }
        self.shared.prune_upstreams(generation.loaded.config());
        self.shared.certificates.prune(generation.loaded.config());
        self.shared.metrics.on_commit(generation.loaded.config(), Time::exact());
        title::set(&format!("master, generation {} ({})", generation.number, self.source));
        self.current = Some(generation);
        sys::trim_heap();
    }

    /// Drops what a job has set up but not committed.
    fn discard(&mut self) {
        (self.pending, self.dry_run, self.exec_pending) = (None, None, false);
    }

    fn finish(&mut self, job: Job, outcome: Outcome) {
        self.discard();
        self.sockets.control.iter().for_each(|control| control.publish());
        let outcome = outcome.map_err(|reason| match job {
            Job::Start | Job::Reopen => reason,
            Job::Reload => format!("{reason}\nthe reload failed; the running config stays"),
            Job::Upgrade => format!("{reason}\nthe upgrade failed; the running workers stay"),
        });
        if matches!(job, Job::Reload | Job::Upgrade) {
            self.shared.metrics.reloads.record(outcome.as_ref().err().map(|reason| logs::summary(reason)));
        }
        match &outcome {
            Ok(done) if job == Job::Start => self.announce(done),
            Ok(done) => self.log.write(Level::Info, done),
            Err(reason) => self.log.write(Level::Error, reason),
        }
        let (Ok(text) | Err(text)) = &outcome;
        _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(text.lines().last().unwrap_or_default())]);

        let loaded = self.current.as_ref().filter(|_| job != Job::Reopen).map(|current| &current.loaded);
        let warnings = loaded.map_or("", |loaded| &loaded.warnings);
        let outcome = outcome.map(|done| format!("{warnings}\n{done}").trim_start().to_owned());
        self.clients.answer(&Request::Job(job), &outcome, Time::exact());
    }

    fn announce(&mut self, done: &str) {
        let listeners = &self.sockets.listeners;
        let names = listeners.names().collect::<Vec<_>>().join(", ");
        let https = self.current.as_ref().and_then(|current| quick_site::https_url(current.loaded.config()));
        let address = https.or_else(|| listeners.addresses().next().map(url)).unwrap_or_else(|| names.clone());
        match &self.source {
            ConfigSource::File(_) => self.log.write(Level::Info, &format!("{done}, listening on {names}")),
            ConfigSource::Serve { .. } => {
                self.log.write_raw(format!("Serving {} at {address} (Ctrl-C stops)", self.source))
            }
            ConfigSource::Proxy { .. } => {
                self.log.write_raw(format!("Proxying {address} to {} (Ctrl-C stops)", self.source))
            }
        }
    }
}

/// Returns the URL at which a browser on this machine reaches `address`.
fn url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}/", address.port())
    } else {
        format!("http://{address}/")
    }
}
