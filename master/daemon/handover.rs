//! Hands client connections over from old workers to the current generation.
//!
//! Each receiver confirms how many connections of a batch it took, and the sender keeps its descriptors until then. So
//! no connection is lost if a process runs out of descriptors, or the kernel refuses to have more in flight.

use std::{
    collections::{BTreeMap, VecDeque},
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use conf::Level;
use ipc::{HandedConnection, MAX_DESCRIPTORS, Time, ToWorker};

use crate::{
    child::WorkerChannels,
    logs::MasterLog,
    supervisor::{Pid, Supervisor},
};

/// The most descriptors that the master holds, however high RLIMIT_NOFILE is.
const MAX_HELD: usize = 16 * MAX_DESCRIPTORS;
/// A batch is closed once the unparsed input of its connections reaches this size.
const BATCH_BYTES: usize = 128 << 10;
/// While the queue is full, the master stops reading from workers that do not wait for confirmations. This is the
/// longest such pause without progress.
const MAX_PAUSE: Duration = Duration::from_secs(3);

/// A connection with its descriptors.
type Held = (HandedConnection, Vec<Rc<OwnedFd>>);
type Batch = Vec<Held>;

/// The connections that the master holds between an old worker and a new one.
pub struct HandoverQueue {
    /// The connections that have not been offered to a worker yet.
    waiting: VecDeque<Held>,
    offers: BTreeMap<Pid, Offers>,
    /// The limit on the descriptors of waiting and offered connections together.
    capacity: usize,
    /// When the queue was last empty or got shorter.
    last_progress: Time,
    /// Counts batches, to rotate the first receiver. This also spreads connections that arrive one at a time.
    turn: usize,
}

/// The batches that have been sent to one new worker.
#[derive(Default)]
struct Offers {
    /// The batches that await confirmation, oldest first.
    unconfirmed: VecDeque<Batch>,
    /// Whether the worker declined part of the last batch. It then gets one batch at a time.
    is_full: bool,
}

impl HandoverQueue {
    pub fn new(open_files: usize) -> Self {
        let capacity = (open_files / 2).min(MAX_HELD);
        Self { waiting: VecDeque::new(), offers: BTreeMap::new(), capacity, last_progress: Time::ZERO, turn: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.offers.values().all(|offers| offers.unconfirmed.is_empty())
    }

    /// If the queue is full, returns until when workers that do not wait for confirmations are left unread.
    pub fn congested_until(&self, now: Time) -> Option<Time> {
        let is_congested = !self.is_empty() && self.descriptors() + MAX_DESCRIPTORS > self.capacity;
        Some(self.last_progress + MAX_PAUSE).filter(|&until| is_congested && now < until)
    }

    /// Handles a worker's confirmation of its oldest batch, and requeues the connections that it did not take.
    pub fn confirm(&mut self, pid: Pid, taken: usize) {
        let Some(offers) = self.offers.get_mut(&pid) else { return };
        let Some(batch) = offers.unconfirmed.pop_front() else { return };
        offers.is_full = taken < batch.len();
        batch.into_iter().skip(taken).rev().for_each(|connection| self.waiting.push_front(connection));
        if taken > 0 {
            self.last_progress = Time::exact();
        }
    }

    /// Closes the connections offered to a worker that has exited. They cannot be reused, as it may have read from
    /// them.
    pub fn forget(&mut self, pid: Pid) {
        self.offers.remove(&pid);
    }

    /// Queues as many of an old worker's connections as fit, and confirms that number.
    pub fn receive(
        &mut self,
        pid: Pid,
        handed: Vec<HandedConnection>,
        descriptors: Vec<OwnedFd>,
        channels: &mut WorkerChannels,
        log: &mut MasterLog,
    ) {
        let confirms = channels.confirms(pid);
        if self.is_empty() {
            self.last_progress = Time::exact();
        }
        let offered = handed.len();
        let room = if confirms { self.capacity } else { MAX_HELD }.saturating_sub(self.descriptors());
        let before = self.waiting.len();
        let descriptors = descriptors.into_iter().take(room).map(Rc::new).collect();
        self.waiting.extend(HandedConnection::with_descriptors(handed, descriptors));
        let taken = self.waiting.len() - before;
        if confirms {
            channels.send(pid, &ToWorker::Taken(taken), Vec::new());
        } else if taken < offered {
            let lost = offered - taken;
            let text = format!("closed {lost} idle connections that found no room; raise the limit on open files");
            log.write(Level::Warn, &text);
        }
    }

    /// Offers the waiting connections evenly to the serving workers that have room.
    pub fn distribute(&mut self, supervisor: &Supervisor, channels: &mut WorkerChannels) {
        if supervisor.is_stopping() {
            self.waiting.clear();
        }
        while !self.waiting.is_empty() {
            let serving = supervisor.serving().map(|worker| worker.pid);
            let mut receivers: Vec<_> =
                serving.filter(|&pid| channels.is_flushed(pid) && self.may_offer_to(pid)).collect();
            let Some(first) = self.turn.checked_rem(receivers.len()) else { return };
            receivers.rotate_left(first);
            let share = self.waiting.len().div_ceil(receivers.len());
            for pid in receivers {
                let batch = self.next_batch(share);
                if batch.is_empty() {
                    break;
                }
                let (handed, descriptors): (_, Vec<_>) = batch.iter().cloned().unzip();
                channels.send_shared(pid, &ToWorker::Adopt(handed), descriptors.concat());
                if channels.confirms(pid) {
                    self.offers.entry(pid).or_default().unconfirmed.push_back(batch);
                }
                self.turn += 1;
            }
        }
    }

    fn descriptors(&self) -> usize {
        let offered = self.offers.values().flat_map(|offers| &offers.unconfirmed).flatten();
        self.waiting.iter().chain(offered).map(|(_, descriptors)| descriptors.len()).sum()
    }

    fn may_offer_to(&self, pid: Pid) -> bool {
        self.offers.get(&pid).is_none_or(|offers| !offers.is_full || offers.unconfirmed.is_empty())
    }

    fn next_batch(&mut self, most: usize) -> Batch {
        let (mut batch, mut bytes, mut room) = (Vec::new(), 0, MAX_DESCRIPTORS);
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some(next) = self.waiting.pop_front_if(|(_, descriptors)| descriptors.len() <= room)
        {
            (bytes, room) = (bytes + next.0.data_length(), room - next.1.len());
            batch.push(next);
        }
        batch
    }
}
