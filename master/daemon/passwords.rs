//! Watches the password files of all living workers, and sends them each change.
//!
//! The master reads the files because workers may lack the right to. It polls, since inotify misses a swapped symbolic
//! link and a change on a network file system.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use conf::Level;
use ipc::ToWorker;
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};
use worker::Prepared;

use super::{Daemon, now};
use crate::supervisor::{Pid, Time};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// `htpasswd` rewrites a file in place, so one that is younger than this may be half written.
const SETTLE: Duration = Duration::from_millis(50);
/// Timestamps can be this coarse, so a file may change again within this time and keep its metadata.
const TIMESTAMP_STEP: Duration = Duration::from_secs(2);

/// What the master has last seen of each password file.
#[derive(Default)]
pub struct PasswordWatch {
    files: BTreeMap<PathBuf, Watched>,
    next_poll: Time,
    /// The workers that have been sent a file's text, and have not yet reported it in force.
    unconfirmed: BTreeSet<(Pid, PathBuf)>,
}

#[derive(Default)]
struct Watched {
    /// `None` if the file has to be read again whatever its metadata says.
    meta: Option<FileMeta>,
    /// `None` until the first read.
    version: Option<u64>,
    was_postponed: bool,
}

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

impl Watched {
    /// Reads the file if it may have changed, or if `is_needed`.
    fn poll(&mut self, path: &Path, is_needed: bool) -> Option<io::Result<Vec<u8>>> {
        let meta = FileMeta::of(path);
        if meta.is_some() && meta == self.meta && !is_needed {
            return None;
        }
        // It is postponed only once, or a file that is written all the time would never be read.
        self.was_postponed = !self.was_postponed && meta.as_ref().is_some_and(|meta| meta.is_younger_than(SETTLE));
        if self.was_postponed {
            return None;
        }
        let text = Prepared::read_password_file(path);
        self.meta = meta.filter(|meta| text.is_ok() && !meta.is_younger_than(TIMESTAMP_STEP));
        Some(text)
    }
}

impl Daemon {
    /// When `poll_password_files` next has work. A server without `basic_auth` is never woken for it.
    pub(super) fn password_deadline(&self) -> Option<Time> {
        self.links.needs().any(|needs| !needs.password_files.is_empty()).then_some(self.passwords.next_poll)
    }

    pub(super) fn poll_password_files(&mut self) {
        if now() < self.passwords.next_poll {
            return;
        }
        self.passwords.next_poll = now() + POLL_EVERY;
        let holders = self.links.password_holders();
        self.passwords.files.retain(|path, _| holders.contains_key(path));
        self.passwords.unconfirmed.retain(|(pid, path)| holders.get(path).is_some_and(|all| all.contains_key(pid)));
        for (path, versions) in holders {
            self.poll_password_file(&path, &versions);
        }
    }

    /// Handles a worker's report of the version that it now uses.
    pub(super) fn on_passwords_in_force(&mut self, pid: Pid, path: PathBuf, version: u64) {
        self.links.set_password_version(pid, &path, version);
        self.passwords.unconfirmed.remove(&(pid, path));
    }

    /// `versions` holds the version that each worker with this file uses.
    fn poll_password_file(&mut self, path: &Path, versions: &BTreeMap<Pid, u64>) {
        let PasswordWatch { files, unconfirmed, .. } = &mut self.passwords;
        let behind = |latest: Option<u64>| -> Vec<Pid> {
            let outdated = versions.iter().filter(|&(_, &own)| Some(own) != latest).map(|(&pid, _)| pid);
            outdated.filter(|&pid| !unconfirmed.contains(&(pid, path.to_owned()))).collect()
        };
        let watched = files.entry(path.to_owned()).or_default();
        let Some(read) = watched.poll(path, !behind(watched.version).is_empty()) else { return };
        // A file that cannot be read counts as empty, so nobody gets in.
        let text = read.as_deref().unwrap_or_default();
        let version = Prepared::password_version(text);
        let outdated = behind(Some(version));
        let is_news = watched.version.replace(version).map_or(!outdated.is_empty(), |old| old != version);
        if let Err(error) = self.send_passwords(path, text, &outdated) {
            self.journal.log(Level::Error, &format!("cannot send {} to the workers: {error}", path.display()));
        }
        if is_news || !outdated.is_empty() {
            self.adopt_passwords(path, &read, is_news);
        }
    }

    fn send_passwords(&mut self, path: &Path, text: &[u8], workers: &[Pid]) -> io::Result<()> {
        if workers.is_empty() {
            return Ok(());
        }
        let mut file =
            File::from(memfd_create("turnpike-passwords", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.write_all(text)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK))?;
        for &pid in workers {
            self.links.send(pid, &ToWorker::Passwords(path.into()), vec![file.try_clone()?.into()]);
            self.passwords.unconfirmed.insert((pid, path.into()));
        }
        Ok(())
    }

    /// Updates the master's own copy, which a worker that is forked later starts with. Logs the change if it `is_news`.
    fn adopt_passwords(&mut self, path: &Path, read: &io::Result<Vec<u8>>, is_news: bool) {
        let generations = self.current.iter().chain(self.prepared.iter().map(|(generation, _)| generation));
        let configs = generations.map(|generation| &generation.loaded.plan);
        let findings = Prepared::replace_passwords(configs, path, read.as_deref().unwrap_or_default());
        let path = path.display();
        match read {
            _ if !is_news => {}
            Err(error) => {
                self.journal
                    .log(Level::Error, &format!("cannot read the password file {path}, so nobody gets in: {error}"));
            }
            Ok(_) => {
                self.journal.log(Level::Info, &format!("the password file {path} has changed"));
                for error in findings.errors {
                    self.journal.log(Level::Error, &format!("{error}; that user cannot get in"));
                }
                findings.warnings.iter().for_each(|warning| self.journal.log(Level::Warn, warning));
            }
        }
    }
}
