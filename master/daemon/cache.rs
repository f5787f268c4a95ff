//! Runs the cache helper, gives each worker a channel to it, and has a worker carry out `turnpike purge`.

use std::os::unix::net::UnixStream;

use conf::Level;
use ipc::{
    Time, ToWorker,
    cache::{CacheOrder, FromHelper, Purge, PurgeOutcome, ToHelper, describe_purged},
    metrics::StoreStats,
};

use super::Daemon;
use crate::{
    child::{CacheRole, helper::Helper},
    control::Request,
    supervisor::Pid,
};

/// The most messages that are read from the helper in one turn.
const MESSAGES_PER_TURN: usize = 16;

/// The master's part of the response cache.
pub struct ResponseCache {
    pub helper: Helper<ToHelper, FromHelper>,
    /// The `server.cache_size` that the running helper has been told.
    size: Option<u64>,
    purges: Vec<PurgeCommand>,
    last_id: u64,
}

/// A `turnpike purge` that has not been answered.
struct PurgeCommand {
    id: u64,
    purges: Vec<Purge>,
    /// The worker that is carrying it out. Workers know how URLs are stored, and outlast a restart of the helper.
    worker: Option<Pid>,
}

impl ResponseCache {
    /// `inherited` is the helper from before an upgrade.
    pub fn new(inherited: Option<Pid>) -> Self {
        // An answer to the master before an upgrade must not pass for one to this master.
        let last_id = Time::exact().as_micros();
        Self { helper: Helper::new("the cache helper", inherited), size: None, purges: Vec::new(), last_id }
    }

    pub fn queue_purge(&mut self, purges: Vec<Purge>) {
        if !self.purges.iter().any(|other| other.worker.is_none() && other.purges == purges) {
            self.last_id += 1;
            self.purges.push(PurgeCommand { id: self.last_id, purges, worker: None });
        }
    }
}

impl Daemon {
    /// Does what is due in this turn for the cache helper and the purges.
    pub(super) fn poll_cache(&mut self) {
        for _ in 0..MESSAGES_PER_TURN {
            match self.cache.helper.receive().map(|(message, _)| message) {
                None => break,
                Some(FromHelper::Report(stats)) => {
                    let evictions = self.shared.response_cache.evictions.wrapping_add(stats.evictions);
                    self.shared.response_cache = StoreStats { evictions, ..stats };
                }
                Some(FromHelper::Warning(text)) => self.log.write(Level::Warn, &text),
                Some(FromHelper::Detached(pid)) => self.link_to_cache(pid),
                Some(FromHelper::Failed(_)) => {}
            }
        }

        // A pending generation comes first, since its workers serve before it is committed.
        let generations = self.pending.iter().map(|(generation, _)| generation).chain(&self.current);
        let loaded = generations.map(|generation| &generation.loaded).find(|it| it.config().cache_store().is_some());
        let (role, size) = (loaded.map(|loaded| CacheRole(loaded)), loaded.map(|it| it.config().server.cache.size));
        let identity = role.as_ref().map(CacheRole::identity);
        let role = || role.expect("a helper that is wanted has a config");
        if self.cache.helper.supervise(identity.as_deref(), role, &mut self.log) {
            self.cache.size = None;
            self.channels.pids(|_| true).into_iter().for_each(|pid| self.link_to_cache(pid));
        }
        if std::mem::replace(&mut self.cache.size, size) != size
            && let Some(size) = size
        {
            self.cache.helper.send(&ToHelper::Size(size), Vec::new());
        }
        self.dispatch_purges();
    }

    /// Gives a worker that caches a channel to the helper.
    pub(super) fn link_to_cache(&mut self, pid: Pid) {
        if !self.cache.helper.is_running() || !self.channels.pids(|info| info.caches).contains(&pid) {
            return;
        }
        match UnixStream::pair() {
            Ok((helpers, workers)) => {
                self.cache.helper.send(&ToHelper::Attach(pid), vec![helpers.into()]);
                self.channels.send(pid, &ToWorker::Cache(CacheOrder::Link), vec![workers.into()]);
            }
            Err(error) => self.log.write(Level::Error, &format!("worker {pid} runs without the cache: {error}")),
        }
    }

    /// Returns the store's figures, if the config has a cache.
    pub(super) fn cache_stats(&self) -> Option<StoreStats> {
        self.cache.size.map(|max_bytes| StoreStats { max_bytes, ..self.shared.response_cache })
    }

    /// Takes a worker's answer to a purge.
    pub(super) fn on_purged(&mut self, pid: Pid, id: u64, outcome: PurgeOutcome) {
        let is_answered = |command: &mut PurgeCommand| (command.id, command.worker) == (id, Some(pid));
        let outcome = outcome.map(describe_purged).map_err(|reason| format!("error: {reason}"));
        for command in self.cache.purges.extract_if(.., is_answered) {
            self.clients.answer(&Request::Purge(command.purges), &outcome, Time::exact());
        }
    }

    /// Hands each purge to a worker, and to another if that one dies. A purge waits while an equal one is in progress,
    /// since that may have begun before the change that it is for.
    fn dispatch_purges(&mut self) {
        if self.cache.purges.is_empty() {
            return;
        }
        let refusal = match &self.current {
            _ if self.supervisor.is_stopping() => Some("the server is stopping"),
            Some(current) if current.loaded.config().cache_store().is_none() => Some("no route has `cache`"),
            _ => None,
        };
        if let Some(reason) = refusal {
            for command in self.cache.purges.drain(..) {
                self.clients.reply(&Request::Purge(command.purges), &Err(format!("error: {reason}")), Time::exact());
            }
        }
        let caching = self.channels.pids(|info| info.caches);
        let Some(pid) = self.supervisor.serving().map(|worker| worker.pid).find(|pid| caching.contains(pid)) else {
            return;
        };
        let commands = &mut self.cache.purges;
        for index in 0..commands.len() {
            let (earlier, command) = (&commands[..index], &commands[index]);
            let is_running = command.worker.is_some_and(|worker| caching.contains(&worker));
            if !is_running && earlier.iter().all(|other| other.purges != command.purges) {
                let order = CacheOrder::Purge(command.id, command.purges.clone());
                self.clients.begin(&Request::Purge(command.purges.clone()));
                self.channels.send(pid, &ToWorker::Cache(order), Vec::new());
                commands[index].worker = Some(pid);
            }
        }
    }
}
