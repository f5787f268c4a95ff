//! The queue of lines for targets that stall together: the files of one file system, or one pipe, socket or terminal.
//!
//! An outlet has one job in the pool at a time. That keeps its lines in order, makes a thousand files cost one
//! hand-over, and leaves a stall with one thread and one outlet's memory.

use std::{
    cell::{Cell, RefCell},
    mem,
    sync::Arc,
    time::Duration,
};

use super::write::Descriptor;
use crate::runtime::{self, Event, Lane};

/// Lines wait for company for this long, or until they are this many bytes.
const DELAY: Duration = Duration::from_millis(100);
const FULL_BATCH: usize = 256 << 10;

/// Lines for one descriptor.
struct Batch {
    target: usize,
    descriptor: Arc<Descriptor>,
    lines: Vec<u8>,
    count: u64,
}

/// Where a target's next line goes, if its batch is still in the queue.
#[derive(Clone, Copy, Default)]
pub struct Place {
    round: u64,
    index: usize,
}

/// What became of a batch.
pub struct Written {
    pub target: usize,
    /// The lines that were not written, and why.
    pub lost: Option<(u64, String)>,
}

pub struct Outlet {
    batches: RefCell<Vec<Batch>>,
    /// Counts the times that `batches` was taken, from one.
    round: Cell<u64>,
    queued: Cell<usize>,
    max_queued: usize,
    /// Memory of the last full batch, which a busy log would otherwise have the kernel map again and again.
    spare: Cell<Vec<u8>>,
    is_urgent: Cell<bool>,
    /// The target and the number of lines of each batch that the pool has.
    in_pool: RefCell<Vec<(usize, u64)>>,
    changed: Event,
}

impl Outlet {
    pub fn new(max_queued: usize) -> Self {
        Self {
            batches: RefCell::default(),
            round: Cell::new(1),
            queued: Cell::new(0),
            max_queued,
            spare: Cell::default(),
            is_urgent: Cell::new(false),
            in_pool: RefCell::default(),
            changed: Event::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.queued.get() >= self.max_queued
    }

    /// Queues the line that `write` appends.
    #[inline]
    pub fn add(
        &self,
        target: usize,
        descriptor: &Arc<Descriptor>,
        place: &mut Place,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let mut batches = self.batches.borrow_mut();
        if place.round != self.round.get() {
            *place = Place { round: self.round.get(), index: batches.len() };
            batches.push(Batch { target, descriptor: Arc::clone(descriptor), lines: self.spare.take(), count: 0 });
        }
        let batch = &mut batches[place.index];
        let start = batch.lines.len();
        write(&mut batch.lines);
        batch.count += 1;
        let before = self.queued.replace(self.queued.get() + batch.lines.len() - start);
        if before == 0 {
            self.changed.notify();
        }
        if self.queued.get() >= FULL_BATCH.min(self.max_queued / 2) {
            self.hurry();
        }
    }

    /// Has what is queued written without the delay.
    pub fn hurry(&self) {
        if self.queued.get() > 0 && !self.is_urgent.replace(true) {
            self.changed.notify();
        }
    }

    pub async fn flush(&self) {
        self.hurry();
        self.changed.wait_until(|| self.queued.get() == 0 && self.in_pool.borrow().is_empty()).await;
    }

    /// Gives up on all that is not known to be written.
    pub fn abandon(&self, cause: &str) -> Vec<Written> {
        drop(self.take_batches());
        self.lose_pooled(cause)
    }

    /// Writes batches as they come due, and tells `note` of each.
    pub async fn run(&self, note: impl Fn(Written)) {
        loop {
            self.changed.wait_until(|| self.queued.get() > 0).await;
            let due = runtime::now() + DELAY;
            self.changed.wait_until(|| self.is_urgent.get() || runtime::poll_until(due).is_ready()).await;
            self.write().await.into_iter().for_each(&note);
            self.changed.notify();
        }
    }

    fn take_batches(&self) -> Vec<Batch> {
        let batches = self.batches.take();
        self.round.set(self.round.get() + 1);
        self.queued.set(0);
        self.is_urgent.set(false);
        self.in_pool.borrow_mut().extend(batches.iter().map(|batch| (batch.target, batch.count)));
        batches
    }

    fn lose_pooled(&self, cause: &str) -> Vec<Written> {
        let lost = |(target, count)| Written { target, lost: Some((count, cause.into())) };
        self.in_pool.take().into_iter().map(lost).collect()
    }

    async fn write(&self) -> Vec<Written> {
        let batches = self.take_batches();
        let job = move || {
            let mut spare = Vec::new();
            (batches.into_iter().map(|batch| batch.write(&mut spare)).collect(), spare)
        };
        let outcome = runtime::offload(Lane::Log, job).await;
        let (written, spare) = outcome.unwrap_or_else(|error| (self.lose_pooled(&error.to_string()), Vec::new()));
        self.in_pool.take();
        self.spare.set(spare);
        written
    }
}

impl Batch {
    fn write(mut self, spare: &mut Vec<u8>) -> Written {
        let mut rest = &self.lines[..];
        let failure = self.descriptor.write(&mut rest).err();
        let lost = failure.map(|error| (memchr::memchr_iter(b'\n', rest).count() as u64, error.to_string()));
        if (FULL_BATCH / 2..2 * FULL_BATCH).contains(&self.lines.len()) {
            self.lines.clear();
            mem::swap(spare, &mut self.lines);
        }
        Written { target: self.target, lost }
    }
}
