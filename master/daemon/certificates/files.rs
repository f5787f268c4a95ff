//! Watches the certificate files of the serving generation, and takes a renewed pair without a reload.
//!
//! The master reads them because workers may lack permission. It polls in short slices, and pauses in proportion to how
//! long a slice took, so neither thousands of files nor a slow disk take more than a fifth of its time.

use std::time::Duration;

use conf::Level;
use ipc::{CertificateUpdate, Time, log::utc, metrics::CertificateStatus};
use worker::{CertificateFiles, Prepared};

use crate::{
    file_meta::{FileMeta, TIMESTAMP_STEP},
    generation::Generation,
    logs::MasterLog,
};

/// The pause between two rounds over all files.
const POLL_EVERY: Duration = Duration::from_secs(2);
/// No further pair is polled in a turn in which polling has taken this long.
const SLICE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_secs(20);
/// A file that has changed more recently than this may be half written.
const MIN_AGE: Duration = Duration::from_millis(200);

/// The polling state for all pairs of files.
#[derive(Default)]
pub struct PairWatch {
    generation: Option<u64>,
    /// One for each of `Prepared::certificate_files`.
    pairs: Vec<WatchedPair>,
    /// The index of the next pair to poll.
    cursor: usize,
    next_poll: Time,
}

/// What the master has last seen of one pair.
#[derive(Default)]
struct WatchedPair {
    /// The metadata at the last read. `None` forces another read.
    settled: Option<[Option<FileMeta>; 2]>,
    was_postponed: bool,
    /// Why the last read was rejected, and whether that has been reported.
    error: Option<(String, bool)>,
}

impl PairWatch {
    pub fn deadline(&self) -> Option<Time> {
        (!self.pairs.is_empty()).then_some(self.next_poll)
    }

    /// Polls the next pairs if that is due, and returns the updates for the workers.
    pub fn poll(&mut self, generation: &Generation, log: &mut MasterLog) -> Vec<CertificateUpdate> {
        let (all, started) = (generation.loaded.prepared.certificate_files(), Time::exact());
        if self.generation != Some(generation.number) {
            let pairs = all.iter().map(|_| WatchedPair::default()).collect();
            *self = Self { generation: Some(generation.number), pairs, cursor: 0, next_poll: started + POLL_EVERY };
        }
        let mut updates = Vec::new();
        if started < self.next_poll {
            return updates;
        }
        while self.cursor < all.len() && Time::exact() - started < SLICE {
            updates.extend(self.pairs[self.cursor].poll(&all[self.cursor], log));
            self.cursor += 1;
        }
        let mut pause = ((Time::exact() - started) * 4).min(MAX_PAUSE);
        if self.cursor == all.len() {
            (self.cursor, pause) = (0, pause.max(POLL_EVERY));
        }
        self.next_poll = Time::exact() + pause;
        updates
    }

    pub fn statuses<'a>(&'a self, prepared: &'a Prepared) -> impl Iterator<Item = CertificateStatus> + 'a {
        prepared.certificate_files().iter().zip(&self.pairs).map(|(files, pair)| {
            let last_error = pair.error.clone().and_then(|(error, is_reported)| is_reported.then_some(error));
            CertificateStatus { failures: last_error.is_some().into(), last_error, ..files.status() }
        })
    }
}

impl WatchedPair {
    fn poll(&mut self, files: &CertificateFiles, log: &mut MasterLog) -> Option<CertificateUpdate> {
        let metas = files.paths().map(FileMeta::of);
        let has_changed_within = |age| metas.iter().flatten().any(|meta| meta.is_younger_than(age));
        // A read is postponed only once in a row, or a file that is written constantly would never be read.
        self.was_postponed = !self.was_postponed && has_changed_within(MIN_AGE);
        if self.settled == Some(metas) || self.was_postponed {
            return None;
        }
        let read = files.reread(certs::unix_now());
        self.settled = (read.is_ok() && !has_changed_within(TIMESTAMP_STEP)).then_some(metas);
        let previous = self.error.take();
        match read {
            Ok(None) => {}
            Ok(Some(update)) => {
                let (path, expiry) = (files.paths()[0].display(), utc(files.status().not_after.unwrap_or_default()));
                log.write(Level::Info, &format!("took the new certificate in {path}, valid until {expiry}"));
                return Some(update);
            }
            // A renewal writes two files, which do not match in between. So only an error that lasts is reported.
            Err(error) => {
                let was_reported = previous.filter(|(previous, _)| *previous == error).map(|(_, it)| it);
                if was_reported == Some(false) {
                    log.write(Level::Error, &format!("{} keeps its old certificate: {error}", files.name()));
                }
                self.error = Some((error, was_reported.is_some()));
            }
        }
        None
    }
}
