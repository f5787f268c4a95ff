//! Watches the password files, network lists and flag files of all running workers, and sends them each change.
//!
//! The master reads the files because workers may lack permission. It polls, because inotify misses a swapped symbolic
//! link and changes on a network file system.

mod poll;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Write},
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use conf::Level;
use ipc::{FileChange, FileKind, FileState, Time, ToWorker, WatchedFile};
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};
use worker::Prepared;

use self::poll::{FilePoller, MIN_AGE};
use super::Daemon;
use crate::{child::WorkerChannels, logs::MasterLog, supervisor::Pid};

const POLL_EVERY: Duration = Duration::from_millis(200);

/// The master's polling state for all watched files.
#[derive(Default)]
pub struct FileWatch {
    /// Each file's poller, and the version that it has last read.
    files: BTreeMap<WatchedFile, (FilePoller, Option<u64>)>,
    next_poll: Time,
    /// The workers that have been sent a change, and have not yet reported it in force.
    unconfirmed: BTreeSet<(Pid, WatchedFile)>,
}

impl Daemon {
    pub(super) fn poll_watched_files(&mut self) {
        let generations = self.current.iter().chain(self.pending.iter().map(|(generation, _)| generation));
        let configs: Vec<_> = generations.map(|generation| &generation.loaded.prepared).collect();
        self.watch.poll(&mut self.channels, &configs, &mut self.log);
    }
}

impl FileWatch {
    /// Returns when the next poll is due. A server without watched files is never woken for it.
    pub fn deadline(&self, channels: &WorkerChannels) -> Option<Time> {
        channels.info().any(|info| !info.watched_files.is_empty()).then_some(self.next_poll)
    }

    /// Polls the files if that is due. A change goes to the workers, and into the `configs` that later workers fork with.
    fn poll(&mut self, channels: &mut WorkerChannels, configs: &[&Prepared], log: &mut MasterLog) {
        if Time::exact() < self.next_poll {
            return;
        }
        self.next_poll = Time::exact() + POLL_EVERY;
        let holders = channels.file_holders();
        self.files.retain(|file, _| holders.contains_key(file));
        self.unconfirmed.retain(|(pid, file)| holders.get(file).is_some_and(|all| all.contains_key(pid)));
        for (file, versions) in holders {
            self.poll_file(&file, &versions, channels, configs, log);
        }
        if self.files.values().any(|(poller, _)| poller.was_postponed) {
            self.next_poll = self.next_poll.min(Time::exact() + MIN_AGE);
        }
    }

    /// Records that a worker has put the change that it was sent in force.
    pub fn confirm(&mut self, pid: Pid, file: WatchedFile) {
        self.unconfirmed.remove(&(pid, file));
    }

    /// Polls one file. `versions` holds the version that each worker with this file uses.
    fn poll_file(
        &mut self,
        file: &WatchedFile,
        versions: &BTreeMap<Pid, u64>,
        channels: &mut WorkerChannels,
        configs: &[&Prepared],
        log: &mut MasterLog,
    ) {
        let Self { files, unconfirmed, .. } = self;
        let behind = |latest: Option<u64>| -> Vec<Pid> {
            let outdated = versions.iter().filter(|&(_, &own)| Some(own) != latest).map(|(&pid, _)| pid);
            outdated.filter(|&pid| !unconfirmed.contains(&(pid, file.clone()))).collect()
        };
        let (poller, last_version) = files.entry(file.clone()).or_default();
        let Some(read) = poller.poll(file, !behind(*last_version).is_empty()) else { return };
        let (state, text) = read.as_ref().map_or((FileState::Missing, &[][..]), |(state, text)| (*state, text));
        let version = Prepared::file_version(state, text);
        let outdated = behind(Some(version));
        let has_changed = last_version.replace(version).map_or(!outdated.is_empty(), |old| old != version);
        if !has_changed && outdated.is_empty() {
            return;
        }
        let change = FileChange { file: file.clone(), state, length: text.len() };
        if let Err(error) = self.send(&change, text, &outdated, channels) {
            log.write(Level::Error, &format!("cannot send {} to the workers: {error}", file.path.display()));
        }
        let findings = Prepared::apply_change(configs, &change, text);
        if has_changed {
            let (level, line) = describe(file, read.as_ref().err());
            log.write(level, &line);
            if read.is_ok() {
                for error in findings.errors {
                    log.write(Level::Error, &format!("{error}; that user cannot get in"));
                }
                findings.warnings.iter().for_each(|warning| log.write(Level::Warn, warning));
            }
        }
    }

    fn send(
        &mut self,
        change: &FileChange,
        text: &[u8],
        pids: &[Pid],
        channels: &mut WorkerChannels,
    ) -> io::Result<()> {
        let memfd = (!text.is_empty() && !pids.is_empty()).then(|| sealed(text)).transpose()?.map(Rc::new);
        for &pid in pids {
            channels.send_shared(pid, &ToWorker::FileChanged(change.clone()), memfd.iter().cloned().collect());
            self.unconfirmed.insert((pid, change.file.clone()));
        }
        Ok(())
    }
}

/// Puts the text into a sealed memfd, so that no worker can change what another reads.
fn sealed(text: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("turnpike-watched", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all(text)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK))?;
    Ok(file.into())
}

/// Returns the log line for a file that has changed, or that cannot be read any more.
fn describe(file: &WatchedFile, error: Option<&io::Error>) -> (Level, String) {
    let path = file.path.display();
    let (name, effect) = match file.kind {
        FileKind::Flag if error.is_none() => return (Level::Info, format!("the file {path} now exists")),
        FileKind::Flag => return (Level::Info, format!("the file {path} no longer exists")),
        FileKind::Passwords => ("password file", "nobody gets in"),
        FileKind::Allow => ("allow list", "it lets nobody in"),
        FileKind::Deny => ("deny list", "its last networks stay banned"),
    };
    match error {
        Some(error) => (Level::Error, format!("cannot read the {name} {path}, so {effect}: {error}")),
        None => (Level::Info, format!("the {name} {path} has changed")),
    }
}
