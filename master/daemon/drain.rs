//! `turnpike drain` and `turnpike undrain`: takes a backend out of service, waits for its last request, and brings it back.
//!
//! The master marks the address in all workers, and then polls their counters until none has a request in flight there.
//! Polling also covers the workers of an earlier release, which know no marks but begin no requests after an upgrade.

use std::{collections::BTreeSet, mem, time::Duration};

use conf::Level;
use ipc::Time;

use super::{
    Daemon,
    stats::{FinishedRound, Requester},
};
use crate::{control::Request, supervisor::Outcome};

/// The pause between polls is a tenth of the time waited so far, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// The most backends that an error lists.
const MAX_LISTED: usize = 20;

/// The commands that wait for the workers.
#[derive(Default)]
pub struct DrainCommands {
    waiting: Vec<Command>,
    /// When to ask for the next round of counters.
    pub next_poll: Option<Time>,
}

/// One command that waits.
struct Command {
    request: Request,
    began: Time,
    /// Only a later round than this shows the command's effect.
    after_round: u64,
    /// Whether the config or a worker has had the address. An old worker may have one that the config has lost.
    is_known: bool,
    /// Whether the previous round found nothing in flight. One round could miss a stream on its way to a new worker.
    was_idle: bool,
}

impl Daemon {
    /// Changes the marks for a `Request::Drain` or `Request::Undrain`. The answer follows from a later round of counters.
    pub(super) fn begin_drain_command(&mut self, request: Request) {
        let (Request::Drain { address, .. } | Request::Undrain { address }) = &request else { return };
        let is_known = self.backends().any(|(spellings, _)| spellings.contains(address));
        let changed = match request {
            _ if self.current.is_none() && self.pending.is_none() => {
                Err("error: the workers are those from before a failed upgrade; reload the server first".into())
            }
            Request::Undrain { .. } if !is_known => Err(self.unknown(address)),
            Request::Undrain { .. } => self.unmark(address),
            _ => Ok(self.shared.drained.0.insert(address.clone())),
        };
        match changed {
            Err(reason) => return self.clients.reply(&request, &Err(reason), Time::exact()),
            Ok(true) if is_known => {
                let change = if matches!(request, Request::Drain { .. }) { "out of" } else { "back in" };
                self.log.write(Level::Info, &format!("the backend {address} is {change} service, by command"));
            }
            Ok(_) => {}
        }
        self.send_marks();
        let (began, after_round) = (Time::exact(), self.stats.rounds_begun());
        self.drains.waiting.retain(|earlier| earlier.request != request);
        self.drains.waiting.push(Command { request, began, after_round, is_known, was_idle: false });
        self.stats.request(Requester::Drain);
    }

    /// Asks for a round of counters, if one is due.
    pub(super) fn poll_drains(&mut self) {
        if self.drains.next_poll.take_if(|due| *due <= Time::exact()).is_some() {
            self.stats.request(Requester::Drain);
        }
    }

    /// Answers the commands that `round` shows to be done, and schedules the next poll for the others.
    pub(super) fn settle_drains(&mut self, round: &FinishedRound) {
        let now = Time::exact();
        for mut command in mem::take(&mut self.drains.waiting) {
            match (round.number > command.after_round).then(|| self.outcome(&mut command, round)).flatten() {
                Some(outcome) => self.clients.reply(&command.request, &outcome, now),
                // The mark stays even if the client has gone.
                None if self.clients.pending().all(|request| *request != command.request) => {}
                None => self.drains.waiting.push(command),
            }
        }
        let pauses = self.drains.waiting.iter().map(|command| ((now - command.began) / 10).clamp(MIN_PAUSE, MAX_PAUSE));
        self.drains.next_poll = pauses.min().map(|pause| now + pause);
    }

    /// Returns the answer to a command, or `None` if it has to wait on.
    fn outcome(&mut self, command: &mut Command, round: &FinishedRound) -> Option<Outcome> {
        let (address, timeout_ms) = match &command.request {
            Request::Drain { address, timeout_ms } => (address, *timeout_ms),
            Request::Undrain { address } => return Some(Ok(format!("{address} is in service"))),
            _ => return None,
        };
        let views: Vec<_> = self.shared.metrics.views_of(address).collect();
        let in_flight = views.iter().map(|(_, view)| view.in_flight).fold(0, u64::saturating_add);
        let is_serving = |pid| self.supervisor.serving().any(|worker| worker.pid == pid);
        let is_used = views.iter().any(|&(pid, view)| view.out_of_service.is_none() && is_serving(pid));
        command.is_known |= !views.is_empty();
        let is_idle = round.is_complete && in_flight == 0 && !is_used && self.handover.is_empty();
        let was_idle = mem::replace(&mut command.was_idle, is_idle);

        if is_used && !self.shared.drained.0.contains(address) {
            Some(Err(format!("error: {address} was put back in service before its last request ended")))
        } else if is_idle && was_idle {
            self.forget_stray_mark(address);
            Some(if command.is_known { Ok(self.drained(address)) } else { Err(self.unknown(address)) })
        } else if !is_idle && Time::exact() - command.began >= Duration::from_millis(timeout_ms) {
            let cause = match in_flight {
                0 if round.is_complete => "connections are moving to new workers".into(),
                0 => "a worker does not answer".into(),
                1 => "1 request is still in flight".into(),
                _ => format!("{in_flight} requests are still in flight"),
            };
            Some(Err(format!("error: gave up waiting for {address} (--timeout): {cause}. It stays out of service")))
        } else {
            None
        }
    }

    /// Removes the marks for `address`, and for the addresses of its name. Returns whether there were any.
    fn unmark(&mut self, address: &String) -> Result<bool, String> {
        let own: Vec<_> = self.backends().filter(|(spellings, _)| spellings.contains(address)).collect();
        if own.iter().all(|&(_, is_down)| is_down) {
            return Err(format!("error: {address} has `down = true` in the config; remove that, and reload"));
        }
        let marks = &self.shared.drained.0;
        if let Some(name) =
            own.iter().map(|(spellings, _)| &spellings[0]).find(|name| *name != address && marks.contains(*name))
        {
            return Err(format!("error: {address} is drained as an address of {name}; undrain that"));
        }
        let named = own.iter().filter(|(spellings, _)| spellings[0] == *address).flat_map(|(spellings, _)| spellings);
        let removed: Vec<_> = named.chain([address]).filter_map(|mark| self.shared.drained.0.take(mark)).collect();
        Ok(!removed.is_empty())
    }

    /// Removes the mark for an address that no config has, so that it cannot hold back a backend that is added later.
    fn forget_stray_mark(&mut self, address: &String) {
        let is_serving = |pid| self.supervisor.serving().any(|worker| worker.pid == pid);
        let is_live = self.shared.metrics.views_of(address).any(|(pid, _)| is_serving(pid));
        if !is_live && !self.backends().any(|(spellings, _)| spellings.contains(address)) {
            self.shared.drained.0.remove(address);
            self.send_marks();
        }
    }

    fn send_marks(&mut self) {
        for pid in self.channels.pids(|_| true) {
            self.channels.send(pid, &self.shared.drained.message(), Vec::new());
        }
    }

    /// Returns each backend of the running and the starting config: its spellings, the config's own first, and whether it
    /// is `down`.
    fn backends(&self) -> impl Iterator<Item = (Vec<String>, bool)> + '_ {
        let generations = self.current.iter().chain(self.pending.iter().map(|(generation, _)| generation));
        let upstreams = generations.flat_map(|generation| &generation.loaded.config().upstreams);
        upstreams
            .flat_map(|upstream| &upstream.servers)
            .map(|server| (self.shared.names.spellings(&server.address), server.down))
    }

    fn drained(&self, address: &str) -> String {
        let servers = self.shared.metrics.totals(&self.supervisor, Time::exact()).servers;
        let emptied = servers.iter().filter(|(_, servers)| {
            servers.iter().any(|server| server.address == address || server.name.as_deref() == Some(address))
                && servers.iter().all(|server| server.out_of_service.is_some())
        });
        let warnings = emptied
            .map(|(name, _)| format!("warning: upstream {name} has no backend in service, so its requests get 503\n"));
        warnings.chain([format!("{address} is drained: it has no request in flight")]).collect()
    }

    fn unknown(&self, address: &str) -> String {
        let known: BTreeSet<_> = self.backends().flat_map(|(spellings, _)| spellings).collect();
        let listed =
            known.iter().take(MAX_LISTED).map(String::as_str).chain((known.len() > MAX_LISTED).then_some("..."));
        let listed = if known.is_empty() { "none".into() } else { listed.collect::<Vec<_>>().join(", ") };
        format!("error: no upstream has a backend at {address}; the running config has {listed}")
    }
}
