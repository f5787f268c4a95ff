//! The destinations of all logs: their descriptors, and the lines that they have lost.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    fs::File,
    io, mem,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    sync::Arc,
    time::Duration,
};

use conf::{Level, LogTarget};
use foldhash::HashMap;
use futures_lite::future;

use super::{
    error, log,
    queue::{BatchPosition, WriteQueue, WriteResult},
    syslog::Syslog,
    write::{LogFile, Output},
};
use crate::{
    metrics,
    runtime::{self, Event, Lane},
};

/// The bytes that may wait in one write queue, and in all together. As much again may be in flight in the offload pool.
const MAX_QUEUED: usize = 8 << 20;
const MAX_QUEUED_IN_ALL: usize = 32 << 20;
/// Lost lines are reported at most this often, and a report names at most this many targets.
const REPORT_EVERY: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 10;

/// One log destination.
struct Target {
    output: Arc<Output>,
    queue: usize,
    position: BatchPosition,
}

/// All log destinations of a worker, with their write queues.
pub struct Targets {
    config: &'static conf::Log,
    targets: RefCell<Vec<Target>>,
    by_path: HashMap<Cow<'static, str>, usize>,
    queues: Vec<WriteQueue>,
    /// For each target, the number of lines lost since the last report, and the first cause.
    unreported: RefCell<BTreeMap<usize, (u64, Cow<'static, str>)>>,
    /// While this is set, losses are not reported, since the report would be lost too.
    error_log_is_failing: Cell<bool>,
    reportable: Event,
}

impl Targets {
    pub fn new(config: &'static conf::Log, descriptors: Vec<OwnedFd>, torn_at: &[Option<u64>]) -> io::Result<Self> {
        let (mut targets, mut queues) = (Vec::new(), HashMap::default());
        for ((file, &torn_at), target) in descriptors.into_iter().map(File::from).zip(torn_at).zip(&config.targets) {
            let (metadata, next) = (file.metadata()?, queues.len());
            let queue =
                *queues.entry((metadata.dev(), (!metadata.is_file()).then_some(metadata.ino()))).or_insert(next);
            let output = match target {
                LogTarget::Syslog(address) => Output::Syslog(Syslog::new(OwnedFd::from(file).into(), address)),
                _ => Output::File(LogFile::new(file, metadata.is_file(), torn_at)),
            };
            targets.push(Target { output: Arc::new(output), queue, position: BatchPosition::default() });
        }
        let paths = config.targets.iter().enumerate().filter_map(|(index, target)| match target {
            LogTarget::File(path) => Some((path.to_string_lossy(), index)),
            _ => None,
        });
        Ok(Self {
            config,
            targets: RefCell::new(targets),
            by_path: paths.collect(),
            queues: queues.iter().map(|_| WriteQueue::new(MAX_QUEUED.min(MAX_QUEUED_IN_ALL / queues.len()))).collect(),
            unreported: RefCell::default(),
            error_log_is_failing: Cell::new(false),
            reportable: Event::default(),
        })
    }

    pub fn start(&'static self) {
        // The master's own lines wait until a worker has resolved the name of their syslog server.
        let output = Arc::clone(&self.targets.borrow()[self.config.error].output);
        if matches!(*output, Output::Syslog(_)) {
            Lane::Log.detach(move || drop(output.write(b"")));
        }
        for queue in &self.queues {
            runtime::spawn(queue.run(|written| self.note(written)));
        }
        runtime::spawn(async {
            loop {
                self.reportable.wait_until(|| self.can_report()).await;
                self.report();
                runtime::sleep(REPORT_EVERY).await;
            }
        });
    }

    /// Queues the access line that `write` appends. `write` is passed the maximum length, and must not log.
    #[inline]
    pub fn add_access(&self, index: usize, write: impl FnOnce(&mut Vec<u8>, usize)) {
        self.add(index, |line, output| {
            if let Output::Syslog(_) = output {
                line.extend_from_slice(ipc::syslog::priority(Level::Info).as_bytes());
            }
            write(line, output.max_line());
        });
    }

    /// Queues an error line, which skips the batching delay.
    pub fn add_error(&self, index: usize, level: Level, message: fmt::Arguments<'_>) {
        self.add(index, |line, output| {
            let text = match output {
                Output::File(_) => ipc::log::error_line(level, message),
                Output::Syslog(_) => ipc::syslog::error_line(level, message),
            };
            line.extend_from_slice(text.as_bytes());
        });
        self.queue(index).flush_soon();
    }

    #[inline]
    fn add(&self, index: usize, write: impl FnOnce(&mut Vec<u8>, &Output)) {
        let Target { output, queue, position } = &mut self.targets.borrow_mut()[index];
        let queue = &self.queues[*queue];
        if queue.is_full() {
            return self.lose(index, 1, "it takes them more slowly than they come".into());
        }
        queue.add(index, output, position, |line| write(line, output));
    }

    /// Switches the target with this path to a new descriptor. Ignores a path that this generation does not log to.
    pub fn reopen(&self, path: &str, descriptor: Option<OwnedFd>) {
        let Some(&index) = self.by_path.get(path) else { return };
        let Some(new) = descriptor else { return log!(Error, "cannot reopen {path}; raise the limit on open files") };
        let target = &mut self.targets.borrow_mut()[index];
        let Output::File(old) = &*target.output else { return };
        let new = Arc::new(Output::File(old.reopened(new.into())));
        let replaced = mem::replace(&mut target.output, new);
        target.position = BatchPosition::default();
        self.queues[target.queue].flush_soon();
        // The last close of a deleted file frees its blocks, which takes time.
        Lane::Disk.detach(|| drop(replaced));
    }

    /// Flushes all logs within `limit`. The last quarter of that time is kept for reporting lost lines.
    pub async fn close(&self, limit: Duration) {
        let (give_up, end) = (runtime::now() + limit * 3 / 4, runtime::now() + limit);
        self.queues.iter().for_each(WriteQueue::flush_soon);
        for queue in &self.queues {
            future::or(queue.flush(), runtime::sleep_until(give_up)).await;
            queue.abandon("the worker had to exit before it took them").into_iter().for_each(|lost| self.note(lost));
        }
        self.report();
        future::or(self.queue(self.config.error).flush(), runtime::sleep_until(end)).await;
    }

    fn queue(&self, index: usize) -> &WriteQueue {
        &self.queues[self.targets.borrow()[index].queue]
    }

    fn note(&self, WriteResult { target, lost }: WriteResult) {
        if target == self.config.error {
            self.error_log_is_failing.set(lost.is_some());
        }
        match lost {
            Some((count, cause)) => self.lose(target, count, cause.into()),
            None if self.can_report() => self.reportable.notify(),
            None => {}
        }
    }

    #[cold]
    fn lose(&self, target: usize, count: u64, cause: Cow<'static, str>) {
        metrics::dropped_log_lines(count);
        self.unreported.borrow_mut().entry(target).or_insert((0, cause)).0 += count;
        self.reportable.notify();
    }

    fn can_report(&self) -> bool {
        let is_open = || !self.error_log_is_failing.get() && !self.queue(self.config.error).is_full();
        !self.unreported.borrow().is_empty() && is_open()
    }

    fn report(&self) {
        let mut losses = self.unreported.take().into_iter();
        for (target, (count, cause)) in losses.by_ref().take(MAX_NAMED) {
            let name = &self.config.targets[target];
            error::write(Level::Error, format_args!("dropped {count} log lines for {name}: {cause}"));
        }
        if let others @ 1.. = losses.len() {
            let count: u64 = losses.map(|(_, (count, _))| count).sum();
            error::write(Level::Error, format_args!("dropped {count} log lines for {others} more files"));
        }
    }
}
