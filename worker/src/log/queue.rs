//! The queue of lines for targets that stall together: the files of one file system, or one pipe, socket or terminal.
//!
//! A queue has one job in the offload pool at a time. That keeps its lines in order, lets a thousand files share one
//! job, and limits a stall to one thread and one queue's memory.

use std::{
    cell::{Cell, RefCell},
    mem,
    sync::Arc,
    time::Duration,
};

use super::write::{Loss, Output};
use crate::runtime::{self, Event, Lane};

/// Lines are batched for this long, or until they total this many bytes.
const DELAY: Duration = Duration::from_millis(100);
const FULL_BATCH: usize = 256 << 10;

/// Lines for one descriptor.
struct Batch {
    target: usize,
    output: Arc<Output>,
    lines: Vec<u8>,
    count: u64,
}

/// The position of a target's current batch in the queue. It is valid only until the offload pool takes that batch.
#[derive(Clone, Copy, Default)]
pub struct BatchPosition {
    round: u64,
    index: usize,
}

/// The result of writing one batch.
pub struct WriteResult {
    pub target: usize,
    /// The lines that were not written, and why.
    pub lost: Option<Loss>,
}

/// A bounded queue of log lines, which the offload pool writes in batches.
pub struct WriteQueue {
    batches: RefCell<Vec<Batch>>,
    /// Starts at one, and increases each time that `batches` is handed to the offload pool.
    round: Cell<u64>,
    queued: Cell<usize>,
    max_queued: usize,
    /// The buffer of the last full batch. Reusing it spares a busy log from having the kernel map memory again and
    /// again.
    spare: Cell<Vec<u8>>,
    is_urgent: Cell<bool>,
    /// The target and the number of lines of each batch that the offload pool has.
    in_pool: RefCell<Vec<(usize, u64)>>,
    changed: Event,
}

impl WriteQueue {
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
        output: &Arc<Output>,
        position: &mut BatchPosition,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let mut batches = self.batches.borrow_mut();
        if position.round != self.round.get() {
            *position = BatchPosition { round: self.round.get(), index: batches.len() };
            batches.push(Batch { target, output: Arc::clone(output), lines: self.spare.take(), count: 0 });
        }
        let batch = &mut batches[position.index];
        let start = batch.lines.len();
        write(&mut batch.lines);
        batch.count += 1;
        let before = self.queued.replace(self.queued.get() + batch.lines.len() - start);
        if before == 0 {
            self.changed.notify();
        }
        if self.queued.get() >= FULL_BATCH.min(self.max_queued / 2) {
            self.flush_soon();
        }
    }

    /// Makes the queued lines due at once, skipping the batching delay.
    pub fn flush_soon(&self) {
        if self.queued.get() > 0 && !self.is_urgent.replace(true) {
            self.changed.notify();
        }
    }

    pub async fn flush(&self) {
        self.flush_soon();
        self.changed.wait_until(|| self.queued.get() == 0 && self.in_pool.borrow().is_empty()).await;
    }

    /// Discards all lines that are not known to be written, and returns them as lost.
    pub fn abandon(&self, cause: &str) -> Vec<WriteResult> {
        drop(self.take_batches());
        self.lose_pooled(cause)
    }

    /// Writes batches as they come due, and calls `note` with each result.
    pub async fn run(&self, note: impl Fn(WriteResult)) {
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

    fn lose_pooled(&self, cause: &str) -> Vec<WriteResult> {
        let lost = |(target, count)| WriteResult { target, lost: Some((count, cause.into())) };
        self.in_pool.take().into_iter().map(lost).collect()
    }

    async fn write(&self) -> Vec<WriteResult> {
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
    fn write(mut self, spare: &mut Vec<u8>) -> WriteResult {
        let lost = self.output.write(&self.lines);
        if (FULL_BATCH / 2..2 * FULL_BATCH).contains(&self.lines.len()) {
            self.lines.clear();
            mem::swap(spare, &mut self.lines);
        }
        WriteResult { target: self.target, lost }
    }
}
