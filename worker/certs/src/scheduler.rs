//! The helper's main loop. It follows the config, starts each job when it is due, and reports the results.

use std::{
    collections::{BTreeMap, HashSet},
    os::fd::OwnedFd,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use conf::Issuer;

use crate::{
    entry::Entry,
    failure::Failure,
    job::{Authorities, Task},
    link::Link,
    message::{FromHelper, Settings, ToHelper},
    record::unix_now,
    store::Dir,
};

/// The most jobs that run at once for each issuer, so that a slow authority does not hold up local names.
const MAX_JOBS: usize = 8;
/// The longest sleep, after which a jump of the system's clock or a suspend is noticed.
const MAX_SLEEP: Duration = Duration::from_secs(10);
/// The most names in one message.
const BATCH: usize = 64;

/// What wakes the main loop.
enum Event {
    /// A message from the master. `None` means that the master is gone.
    Master(Option<ToHelper>),
    /// A job has ended. An order has an outcome in words.
    Finished(Box<Entry>, Option<Result<String, String>>),
}

/// Runs the helper until the master closes the channel, and returns its exit status.
///
/// The working directory must be the store. `shown` is its path, for messages.
pub fn run(channel: OwnedFd, shown: &Path) -> i32 {
    let link = Link::new(channel);
    let Err(failure) = serve(&link, Dir::new(Path::new("."), shown)) else { return 0 };
    link.send(&FromHelper::Failed(failure.message));
    1
}

fn serve(link: &Arc<Link>, store: Dir) -> Result<(), Failure> {
    let _lock = store.open_for_writing()?;
    let (sender, events) = mpsc::channel();
    let from_master = sender.clone();
    link.listen(move |message| drop(from_master.send(Event::Master(message)))).map_err(Failure::outage)?;
    let mut scheduler = Scheduler {
        link: Arc::clone(link),
        store,
        sender,
        authorities: None,
        entries: BTreeMap::new(),
        running: BTreeMap::new(),
        requested: HashSet::new(),
    };
    loop {
        match events.recv_timeout(scheduler.start_due_jobs()?) {
            // An order in progress is on disk, and the next helper resumes it.
            Ok(Event::Master(None)) => return Ok(()),
            Ok(Event::Master(Some(ToHelper::Configure(settings)))) => scheduler.configure(*settings),
            Ok(Event::Master(Some(ToHelper::ChallengeInForce(name)))) => link.confirm(&name),
            Ok(Event::Master(Some(ToHelper::Renew(name)))) => drop(scheduler.requested.insert(name)),
            Ok(Event::Finished(entry, outcome)) => scheduler.finish(*entry, outcome),
            Err(_) => {}
        }
    }
}

/// The state of the main loop.
struct Scheduler {
    link: Arc<Link>,
    store: Dir,
    sender: mpsc::Sender<Event>,
    /// `None` until the first config has arrived.
    authorities: Option<Arc<Authorities>>,
    entries: BTreeMap<String, Entry>,
    /// The names that have a job. It may outlast the name's place in the config.
    running: BTreeMap<String, Issuer>,
    /// The names that the operator has asked to renew.
    requested: HashSet<String>,
}

impl Scheduler {
    fn configure(&mut self, settings: Settings) {
        let authorities = Authorities::new(&self.store, &settings, &self.link, self.authorities.as_deref());
        let mut old = std::mem::take(&mut self.entries);
        for (names, issuer) in [(settings.acme_names, Issuer::Acme), (settings.local_names, Issuer::Local)] {
            for batch in names.chunks(BATCH) {
                let entries: Vec<_> =
                    batch.iter().map(|name| authorities.entry(name, issuer, old.remove(name))).collect();
                self.link.send(&FromHelper::Reports(entries.iter().map(|entry| authorities.report(entry)).collect()));
                self.entries.extend(entries.into_iter().map(|entry| (entry.name.clone(), entry)));
            }
        }
        self.requested.retain(|name| self.entries.contains_key(name));
        self.authorities = Some(Arc::new(authorities));
    }

    /// Starts as many due jobs as there is room for. Returns the time until the next is due.
    fn start_due_jobs(&mut self) -> Result<Duration, Failure> {
        let Some(authorities) = self.authorities.clone() else { return Ok(MAX_SLEEP) };
        let (now, instant) = (unix_now(), Instant::now());
        let (mut due, mut sleep) = (Vec::new(), MAX_SLEEP);
        for entry in self.entries.values().filter(|entry| !self.running.contains_key(&entry.name)) {
            match self.next_task(entry, now, instant) {
                (Duration::ZERO, task) => due.push((task, entry)),
                (wait, _) => sleep = sleep.min(wait),
            }
        }
        // Names that keep failing go last, so that they delay no other.
        due.sort_by_key(|&(task, entry)| (task, entry.record.retry.is_some(), entry.record.due(now)));
        for (task, entry) in due {
            if self.has_room_for(entry) {
                self.spawn_job(Arc::clone(&authorities), task, entry.clone())?;
                self.running.insert(entry.name.clone(), entry.issuer);
            }
        }
        Ok(sleep)
    }

    /// Returns the time until a name's next task, and that task.
    fn next_task(&self, entry: &Entry, now: i64, instant: Instant) -> (Duration, Task) {
        if self.requested.contains(&entry.name) {
            return (Duration::ZERO, Task::RequestedOrder);
        }
        let order = (entry.time_to_order(now, instant), Task::Order);
        // During a back-off, the authority is not asked anything.
        if entry.issuer == Issuer::Local || entry.certificate.is_none() || entry.record.retry.is_some() {
            return order;
        }
        order.min((entry.check_at.saturating_duration_since(instant), Task::CheckWindow))
    }

    fn has_room_for(&self, entry: &Entry) -> bool {
        // A name and its wildcard share one TXT record, which a hook may be unable to give two values.
        let base = entry.name.trim_start_matches("*.");
        self.running.values().filter(|&&issuer| issuer == entry.issuer).count() < MAX_JOBS
            && !self.running.keys().any(|other| other.trim_start_matches("*.") == base)
    }

    fn spawn_job(&self, authorities: Arc<Authorities>, task: Task, mut entry: Entry) -> Result<(), Failure> {
        let sender = self.sender.clone();
        let job = move || {
            let outcome = authorities.perform(task, &mut entry);
            _ = sender.send(Event::Finished(Box::new(entry), outcome));
        };
        let spawned = thread::Builder::new().spawn(job);
        spawned.map(drop).map_err(|error| Failure::outage(format!("cannot start a thread: {error}")))
    }

    fn finish(&mut self, entry: Entry, outcome: Option<Result<String, String>>) {
        self.running.remove(&entry.name);
        let current = self.entries.get_mut(&entry.name).filter(|current| current.dir == entry.dir);
        // If a reload has removed the name or changed its authority, the result only stays on disk.
        let (Some(current), Some(authorities)) = (current, &self.authorities) else { return };
        *current = authorities.entry(&entry.name.clone(), entry.issuer, Some(entry));
        let report = authorities.report(current);
        self.link.send(&FromHelper::Reports(vec![report]));
        if let Some(outcome) = outcome {
            self.link.send(&outcome.clone().map_or_else(FromHelper::Error, FromHelper::Info));
            if self.requested.remove(&current.name) {
                self.link.send(&FromHelper::Renewed(current.name.clone(), outcome));
            }
        }
    }
}
