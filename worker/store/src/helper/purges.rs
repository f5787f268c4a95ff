//! Carries out purges: voids the fills, deletes the files, and answers once every worker has forgotten them.

use std::time::Duration;

use ipc::{
    Time,
    cache::{FromStore, Purge},
};

use super::{
    directory::{Directory, STEP},
    fills::Fills,
    peers::{PeerId, Peers},
};
use crate::{
    name,
    summary::{self, Summary},
};

/// How long a purge waits for a worker that does not answer.
const WORKER_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a file could not be deleted.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// A sweep looks at the clock after each file, and after this many entries of the index.
const ENTRIES_PER_CHECK: usize = 1024;
/// While files cannot be deleted, this many waiting purges are merged into one of everything.
const MAX_BLOCKED: usize = 1024;

/// The steps of a purge, in order.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arrived,
    Admitted,
    /// The last purge of the job has got to this position of the index.
    Sweeping(usize),
    /// A file could not be deleted. The sweep starts again at this time.
    Blocked(Time),
    /// The files are gone, and the workers have until `deadline` to confirm the announcement with this number.
    Waiting {
        number: u64,
        deadline: Time,
    },
}

/// One worker's request.
struct Job {
    /// Who waits for the answer. A job that is blocked has had its answer, and still goes on.
    asker: Option<(PeerId, u64)>,
    /// The purges that have yet to be swept.
    purges: Vec<Purge>,
    stage: Stage,
    removed: u64,
}

/// The purges in progress, oldest first.
#[derive(Default)]
pub struct Purges {
    jobs: Vec<Job>,
}

impl Purges {
    pub fn push(&mut self, peer: PeerId, id: u64, purges: Vec<Purge>) {
        self.jobs.push(Job { asker: Some((peer, id)), purges, stage: Stage::Arrived, removed: 0 });
    }

    /// Lets the next `step` start the purges that have arrived so far.
    pub fn admit(&mut self) {
        self.jobs.iter_mut().filter(|job| job.stage == Stage::Arrived).for_each(|job| job.stage = Stage::Admitted);
    }

    /// Advances each purge. Files are deleted only once the scan `has_listed` them all.
    pub fn step(&mut self, has_listed: bool, directory: &mut Directory, fills: &mut Fills, peers: &mut Peers) {
        let now = Time::exact();
        // Each job has a share, so that a long sweep holds up no invalidation.
        let share = STEP / self.jobs.len().max(1) as u32;
        for job in &mut self.jobs {
            match job.stage {
                Stage::Admitted => {
                    job.purges.iter().for_each(|purge| fills.void(purge, directory));
                    job.stage = Stage::Sweeping(0);
                }
                Stage::Blocked(until) if until <= now => job.stage = Stage::Sweeping(0),
                _ => {}
            }
            if let Stage::Sweeping(position) = job.stage
                && has_listed
            {
                job.stage = job.sweep(position, Time::exact() + share, directory).unwrap_or_else(|| Stage::Waiting {
                    number: peers.announce(directory.take_changed()),
                    deadline: now + WORKER_TIMEOUT,
                });
            }
            if let Stage::Blocked(_) = job.stage
                && let Some((peer, id)) = job.asker.take()
            {
                peers.set_suspended(true);
                let cause = directory.error.as_ref().map(ToString::to_string).unwrap_or_default();
                let reason = format!("cannot delete files in server.cache_dir, so the cache is off for now: {cause}");
                peers.send(peer, &FromStore::Purged(id, Err(reason)), None);
            }
        }
    }

    /// Answers the purges that all workers have confirmed, or that have waited too long.
    pub fn answer(&mut self, peers: &mut Peers) {
        self.jobs.retain(|job| {
            let Stage::Waiting { number, deadline } = job.stage else { return true };
            let outcome = match peers.lagging_workers(number).first() {
                None => Ok(job.removed),
                Some(_) if Time::exact() < deadline => return true,
                Some(pid) => Err(format!("the files are deleted, but worker {pid} has not confirmed the purge")),
            };
            job.asker
                .into_iter()
                .for_each(|(peer, id)| peers.send(peer, &FromStore::Purged(id, outcome.clone()), None));
            false
        });
        let blocked = self.jobs.iter().filter(|job| job.asker.is_none()).count();
        peers.set_suspended(blocked > 0);
        if blocked > MAX_BLOCKED {
            self.jobs.retain(|job| job.asker.is_some());
            self.jobs.push(Job { asker: None, purges: vec![Purge::All], stage: Stage::Sweeping(0), removed: 0 });
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let due = |job: &Job| match job.stage {
            Stage::Arrived | Stage::Admitted | Stage::Sweeping(_) => Time::ZERO,
            Stage::Blocked(deadline) | Stage::Waiting { deadline, .. } => deadline,
        };
        self.jobs.iter().map(due).min()
    }
}

impl Job {
    /// Deletes matching files until `deadline`. Returns the stage to go on in, or `None` once none is left.
    fn sweep(&mut self, mut position: usize, deadline: Time, directory: &mut Directory) -> Option<Stage> {
        while let Some(purge) = self.purges.last() {
            let required = Summary::required_by(purge);
            let url = if let Purge::Url(url) = purge { Some(name::url(url)) } else { None };
            loop {
                let candidate = match url.map(|url| directory.index.any_of_url(url)) {
                    Some(None) => break,
                    Some(found) => found,
                    None if position >= directory.index.end() => break,
                    None => directory.index.at(position).filter(|it| it.summary.contains(&required)).map(|it| it.name),
                };
                position += 1;
                // A file that cannot be read counts as a match, since workers may still have it in memory.
                let is_match = |&name: &_| {
                    matches!(purge, Purge::Url(_) | Purge::All)
                        || Directory::read(name).map_or(true, |(it, _)| summary::matches(purge, &it.url, &it.tags))
                };
                if let Some(name) = candidate.filter(is_match) {
                    if !directory.remove(name) {
                        return Some(Stage::Blocked(Time::exact() + RETRY_PAUSE));
                    }
                    self.removed += 1;
                }
                if (candidate.is_some() || position.is_multiple_of(ENTRIES_PER_CHECK)) && Time::exact() >= deadline {
                    return Some(Stage::Sweeping(position));
                }
            }
            self.purges.pop();
            position = 0;
        }
        None
    }
}
