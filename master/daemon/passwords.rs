//! Watches the password files of all running workers, and sends them each change.
//!
//! The master reads the files because workers may lack permission. It polls, because inotify misses a swapped symbolic
//! link and changes on a network file system.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use conf::Level;
use ipc::{Time, ToWorker};
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};
use worker::Prepared;

use crate::{child::WorkerChannels, logs::MasterLog, supervisor::Pid};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// `htpasswd` rewrites a file in place, so a file that changed more recently than this may be half written.
const MIN_AGE: Duration = Duration::from_millis(50);
/// The coarsest file timestamp resolution. Within this time, a file may change again and keep its metadata.
const TIMESTAMP_STEP: Duration = Duration::from_secs(2);

/// The master's polling state for all password files.
#[derive(Default)]
pub struct PasswordWatch {
    files: BTreeMap<PathBuf, WatchedFile>,
    next_poll: Time,
    /// The workers that have been sent a file's text, and have not yet reported it in force.
    unconfirmed: BTreeSet<(Pid, PathBuf)>,
}

/// What the master has last seen of one password file.
#[derive(Default)]
struct WatchedFile {
    /// The metadata at the last read. `None` forces another read.
    meta: Option<FileMeta>,
    /// The version of the text at the last read, or `None` before the first.
    version: Option<u64>,
    was_postponed: bool,
}

/// The metadata by which a change to a file is detected.
#[derive(PartialEq, Eq)]
struct FileMeta {
    identity: (u64, u64),
    length: u64,
    changed: SystemTime,
}

impl FileMeta {
    fn of(path: &Path) -> Option<Self> {
        let meta = fs::metadata(path).ok()?;
        let changed = Duration::new(meta.ctime().try_into().ok()?, meta.ctime_nsec().try_into().ok()?);
        Some(Self { identity: (meta.dev(), meta.ino()), length: meta.len(), changed: SystemTime::UNIX_EPOCH + changed })
    }

    fn is_younger_than(&self, age: Duration) -> bool {
        self.changed.elapsed().unwrap_or_else(|ahead| ahead.duration()) < age
    }
}

impl WatchedFile {
    /// Reads the file if it may have changed, or if `is_needed`.
    fn poll(&mut self, path: &Path, is_needed: bool) -> Option<io::Result<Vec<u8>>> {
        let meta = FileMeta::of(path);
        if meta.is_some() && meta == self.meta && !is_needed {
            return None;
        }
        // A read is postponed only once in a row, or a file that is written constantly would never be read.
        self.was_postponed = !self.was_postponed && meta.as_ref().is_some_and(|meta| meta.is_younger_than(MIN_AGE));
        if self.was_postponed {
            return None;
        }
        let text = Prepared::read_password_file(path);
        self.meta = meta.filter(|meta| text.is_ok() && !meta.is_younger_than(TIMESTAMP_STEP));
        Some(text)
    }
}

impl PasswordWatch {
    /// Returns when the next [`poll`](Self::poll) is due. A server without `basic_auth` is never woken for it.
    pub fn deadline(&self, channels: &WorkerChannels) -> Option<Time> {
        channels.info().any(|info| !info.password_files.is_empty()).then_some(self.next_poll)
    }

    /// Polls the files if that is due. A change goes to the workers, and into the `configs` that later workers fork with.
    pub fn poll(&mut self, channels: &mut WorkerChannels, configs: &[&Prepared], log: &mut MasterLog) {
        if Time::exact() < self.next_poll {
            return;
        }
        self.next_poll = Time::exact() + POLL_EVERY;
        let holders = channels.password_holders();
        self.files.retain(|path, _| holders.contains_key(path));
        self.unconfirmed.retain(|(pid, path)| holders.get(path).is_some_and(|all| all.contains_key(pid)));
        for (path, versions) in holders {
            self.poll_file(&path, &versions, channels, configs, log);
        }
    }

    /// Records that a worker has put the text that it was sent in force.
    pub fn confirm(&mut self, pid: Pid, path: PathBuf) {
        self.unconfirmed.remove(&(pid, path));
    }

    /// Polls one file. `versions` holds the version that each worker with this file uses.
    fn poll_file(
        &mut self,
        path: &Path,
        versions: &BTreeMap<Pid, u64>,
        channels: &mut WorkerChannels,
        configs: &[&Prepared],
        log: &mut MasterLog,
    ) {
        let Self { files, unconfirmed, .. } = self;
        let behind = |latest: Option<u64>| -> Vec<Pid> {
            let outdated = versions.iter().filter(|&(_, &own)| Some(own) != latest).map(|(&pid, _)| pid);
            outdated.filter(|&pid| !unconfirmed.contains(&(pid, path.to_owned()))).collect()
        };
        let watched = files.entry(path.to_owned()).or_default();
        let Some(read) = watched.poll(path, !behind(watched.version).is_empty()) else { return };
        // An unreadable file counts as empty, so it admits nobody.
        let text = read.as_deref().unwrap_or_default();
        let version = Prepared::password_version(text);
        let outdated = behind(Some(version));
        let has_changed = watched.version.replace(version).map_or(!outdated.is_empty(), |old| old != version);
        if let Err(error) = self.send(path, text, &outdated, channels) {
            log.write(Level::Error, &format!("cannot send {} to the workers: {error}", path.display()));
        }
        if has_changed || !outdated.is_empty() {
            let findings = Prepared::replace_passwords(configs.iter().copied(), path, text);
            let path = path.display();
            match read {
                _ if !has_changed => {}
                Err(error) => log
                    .write(Level::Error, &format!("cannot read the password file {path}, so nobody gets in: {error}")),
                Ok(_) => {
                    log.write(Level::Info, &format!("the password file {path} has changed"));
                    for error in findings.errors {
                        log.write(Level::Error, &format!("{error}; that user cannot get in"));
                    }
                    findings.warnings.iter().for_each(|warning| log.write(Level::Warn, warning));
                }
            }
        }
    }

    /// Sends the text to `workers` in a sealed memfd, so that no worker can change what another reads.
    fn send(&mut self, path: &Path, text: &[u8], workers: &[Pid], channels: &mut WorkerChannels) -> io::Result<()> {
        if workers.is_empty() {
            return Ok(());
        }
        let mut file =
            File::from(memfd_create("turnpike-passwords", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.write_all(text)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK))?;
        for &pid in workers {
            channels.send(pid, &ToWorker::Passwords(path.into()), vec![file.try_clone()?.into()]);
            self.unconfirmed.insert((pid, path.into()));
        }
        Ok(())
    }
}
