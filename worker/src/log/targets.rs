//! The destinations of all logs: their descriptors, and the lines that they have lost.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    collections::BTreeMap,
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
    outlet::{Outlet, Place, Written},
    write::{Descriptor, PIPE_BUF},
};
use crate::{
    metrics,
    runtime::{self, Event, Lane},
};

/// The bytes that may wait in one outlet, and in all. As much again may be on its way in the pool.
const MAX_QUEUED: usize = 8 << 20;
const MAX_QUEUED_IN_ALL: usize = 32 << 20;
/// The longest line in a regular file. Elsewhere it is `PIPE_BUF`.
const MAX_LINE: usize = 64 << 10;
/// Losses are reported no more often, and for no more targets by name.
const REPORT_EVERY: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 10;

struct Target {
    descriptor: Arc<Descriptor>,
    outlet: usize,
    place: Place,
}

pub struct Targets {
    config: &'static conf::Log,
    targets: RefCell<Vec<Target>>,
    by_path: HashMap<Cow<'static, str>, usize>,
    outlets: Vec<Outlet>,
    /// By target: the lines lost since the last report, and the first cause.
    unreported: RefCell<BTreeMap<usize, (u64, Cow<'static, str>)>>,
    /// While it is, a report would only be one more line to report.
    error_log_is_failing: Cell<bool>,
    reportable: Event,
}

impl Targets {
    pub fn new(config: &'static conf::Log, descriptors: Vec<OwnedFd>, torn_at: &[Option<u64>]) -> io::Result<Self> {
        let (mut targets, mut outlets) = (Vec::new(), HashMap::default());
        for (file, &torn_at) in descriptors.into_iter().map(File::from).zip(torn_at) {
            let (facts, next) = (file.metadata()?, outlets.len());
            let outlet = *outlets.entry((facts.dev(), (!facts.is_file()).then_some(facts.ino()))).or_insert(next);
            targets.push(Target {
                descriptor: Descriptor::new(file, facts.is_file(), torn_at),
                outlet,
                place: Place::default(),
            });
        }
        let paths = config.targets.iter().enumerate().filter_map(|(index, target)| match target {
            LogTarget::File(path) => Some((path.to_string_lossy(), index)),
            _ => None,
        });
        Ok(Self {
            config,
            targets: RefCell::new(targets),
            by_path: paths.collect(),
            outlets: outlets.iter().map(|_| Outlet::new(MAX_QUEUED.min(MAX_QUEUED_IN_ALL / outlets.len()))).collect(),
            unreported: RefCell::default(),
            error_log_is_failing: Cell::new(false),
            reportable: Event::default(),
        })
    }

    pub fn start(&'static self) {
        for outlet in &self.outlets {
            runtime::spawn(outlet.run(|written| self.note(written)));
        }
        runtime::spawn(async {
            loop {
                self.reportable.wait_until(|| self.can_report()).await;
                self.report();
                runtime::sleep(REPORT_EVERY).await;
            }
        });
    }

    /// Queues the line that `write` appends, which is told how long it may be. It must not log.
    #[inline]
    pub fn add(&self, index: usize, write: impl FnOnce(&mut Vec<u8>, usize)) {
        let Target { descriptor, outlet, place } = &mut self.targets.borrow_mut()[index];
        let outlet = &self.outlets[*outlet];
        if outlet.is_full() {
            return self.lose(index, 1, "it takes them more slowly than they come".into());
        }
        let max_length = if descriptor.is_regular() { MAX_LINE } else { PIPE_BUF };
        outlet.add(index, descriptor, place, |line| write(line, max_length));
    }

    pub fn hurry(&self, index: usize) {
        self.outlet(index).hurry();
    }

    /// A path that this generation does not log to is ignored.
    pub fn reopen(&self, path: &str, descriptor: Option<OwnedFd>) {
        let Some(&index) = self.by_path.get(path) else { return };
        let Some(new) = descriptor else { return log!(Error, "cannot reopen {path}; raise the limit on open files") };
        let target = &mut self.targets.borrow_mut()[index];
        let new = target.descriptor.reopened(new.into());
        let replaced = mem::replace(&mut target.descriptor, new);
        target.place = Place::default();
        self.outlets[target.outlet].hurry();
        // The last close of a deleted file frees its blocks, which takes time.
        Lane::Disk.detach(|| drop(replaced));
    }

    /// Takes `limit` at most. The last quarter of it is for saying what was lost.
    pub async fn close(&self, limit: Duration) {
        let (give_up, end) = (runtime::now() + limit * 3 / 4, runtime::now() + limit);
        self.outlets.iter().for_each(Outlet::hurry);
        for outlet in &self.outlets {
            future::or(outlet.flush(), runtime::sleep_until(give_up)).await;
            outlet.abandon("the worker had to exit before it took them").into_iter().for_each(|lost| self.note(lost));
        }
        self.report();
        future::or(self.outlet(self.config.error).flush(), runtime::sleep_until(end)).await;
    }

    fn outlet(&self, index: usize) -> &Outlet {
        &self.outlets[self.targets.borrow()[index].outlet]
    }

    fn note(&self, Written { target, lost }: Written) {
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
        let is_open = || !self.error_log_is_failing.get() && !self.outlet(self.config.error).is_full();
        !self.unreported.borrow().is_empty() && is_open()
    }

    fn report(&self) {
        let mut losses = self.unreported.take().into_iter();
        for (target, (count, cause)) in losses.by_ref().take(MAX_NAMED) {
            let name = match &self.config.targets[target] {
                LogTarget::Stdout => "stdout".into(),
                LogTarget::Stderr => "stderr".into(),
                LogTarget::File(path) => path.to_string_lossy(),
            };
            error::write(Level::Error, format_args!("dropped {count} log lines for {name}: {cause}"));
        }
        if let others @ 1.. = losses.len() {
            let count: u64 = losses.map(|(_, (count, _))| count).sum();
            error::write(Level::Error, format_args!("dropped {count} log lines for {others} more files"));
        }
    }
}
