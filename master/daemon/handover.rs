//! Connections on their way from old workers to the current generation.
//!
//! Each side confirms how many of a batch it has taken, and the sender keeps its descriptors until then. So no
//! connection is lost where a process is short of descriptors, or the kernel refuses to have more in flight.

use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use conf::Level;
use ipc::{Handed, MAX_DESCRIPTORS, ToWorker};

use super::{Daemon, now};
use crate::supervisor::{Pid, Time};

/// The most connections that the master holds, however many descriptors it may have.
const MAX_HELD: usize = 16 * MAX_DESCRIPTORS;
/// A message takes no more connections once their unparsed input reaches this size.
const BATCH_BYTES: usize = 128 << 10;
/// A worker that does not wait for confirmations is not read while there is no room for a batch, but for no longer
/// than this without progress.
const PATIENCE: Duration = Duration::from_secs(3);

type Batch = Vec<(Handed, Rc<OwnedFd>)>;

pub struct HandoverQueue {
    /// Those that no worker is being offered.
    waiting: VecDeque<(Handed, Rc<OwnedFd>)>,
    offers: BTreeMap<Pid, Offers>,
    /// The most that may be waiting and on offer together.
    capacity: usize,
    /// When the queue was last empty or got shorter.
    moved_at: Time,
    /// Counts batches, so that connections which come one by one are spread too.
    turn: usize,
}

#[derive(Default)]
struct Offers {
    /// Oldest first.
    unconfirmed: VecDeque<Batch>,
    /// Whether the worker left some of the last batch. It then gets one batch at a time.
    is_full: bool,
}

impl HandoverQueue {
    pub fn new(open_files: usize) -> Self {
        let capacity = (open_files / 2).min(MAX_HELD);
        Self { waiting: VecDeque::new(), offers: BTreeMap::new(), capacity, moved_at: Time::ZERO, turn: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Until when workers that do not wait for confirmations are to be left unread.
    pub fn congested_until(&self, now: Time) -> Option<Time> {
        let is_congested = !self.is_empty() && self.len() + MAX_DESCRIPTORS > self.capacity;
        Some(self.moved_at + PATIENCE).filter(|&until| is_congested && now < until)
    }

    /// Takes a worker's answer to its oldest batch.
    pub fn confirm(&mut self, pid: Pid, taken: usize) {
        let Some(offers) = self.offers.get_mut(&pid) else { return };
        let Some(batch) = offers.unconfirmed.pop_front() else { return };
        offers.is_full = taken < batch.len();
        batch.into_iter().skip(taken).rev().for_each(|connection| self.waiting.push_front(connection));
        if taken > 0 {
            self.moved_at = now();
        }
    }

    /// Closes what was on offer to a worker that has ended. It may have begun to serve them.
    pub fn forget(&mut self, pid: Pid) {
        self.offers.remove(&pid);
    }

    fn len(&self) -> usize {
        self.waiting.len() + self.offers.values().flat_map(|offers| &offers.unconfirmed).map(Vec::len).sum::<usize>()
    }

    fn may_offer_to(&self, pid: Pid) -> bool {
        self.offers.get(&pid).is_none_or(|offers| !offers.is_full || offers.unconfirmed.is_empty())
    }

    fn next_batch(&mut self, most: usize) -> Batch {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some(next) = self.waiting.pop_front()
        {
            bytes += next.0.input.0.len();
            batch.push(next);
        }
        batch
    }
}

impl Daemon {
    /// Takes as many of an old worker's connections as there is room for.
    pub(super) fn take_connections(&mut self, pid: Pid, handed: Vec<Handed>, descriptors: Vec<OwnedFd>) {
        let (queue, confirms) = (&mut self.handover, self.links.confirms(pid));
        if queue.is_empty() {
            queue.moved_at = now();
        }
        let offered = handed.len();
        let room = if confirms { queue.capacity } else { MAX_HELD }.saturating_sub(queue.len());
        let taken = offered.min(descriptors.len()).min(room);
        queue.waiting.extend(handed.into_iter().zip(descriptors.into_iter().map(Rc::new)).take(taken));
        if confirms {
            self.links.send(pid, &ToWorker::Taken(taken), Vec::new());
        } else if taken < offered {
            let lost = offered - taken;
            let text = format!("closed {lost} idle connections that found no room; raise the limit on open files");
            self.journal.log(Level::Warn, &text);
        }
        self.place_connections();
    }

    /// Deals the waiting connections out evenly among the serving workers that have room.
    pub(super) fn place_connections(&mut self) {
        let queue = &mut self.handover;
        if self.supervisor.is_stopping() {
            queue.waiting.clear();
        }
        while !queue.waiting.is_empty() {
            let serving = self.supervisor.serving().map(|worker| worker.pid);
            let mut takers: Vec<_> =
                serving.filter(|&pid| self.links.keeps_up(pid) && queue.may_offer_to(pid)).collect();
            let Some(first) = queue.turn.checked_rem(takers.len()) else { return };
            takers.rotate_left(first);
            let share = queue.waiting.len().div_ceil(takers.len()).min(MAX_DESCRIPTORS);
            for pid in takers {
                let batch = queue.next_batch(share);
                if batch.is_empty() {
                    break;
                }
                let (handed, descriptors) = batch.iter().cloned().unzip();
                self.links.send_shared(pid, &ToWorker::Adopt(handed), descriptors);
                if self.links.confirms(pid) {
                    queue.offers.entry(pid).or_default().unconfirmed.push_back(batch);
                }
                queue.turn += 1;
            }
        }
    }
}
