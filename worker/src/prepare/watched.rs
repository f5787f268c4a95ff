//! The files that change while the server runs: password files, network lists and the flags of `exists`.
//!
//! The master reads them, at load and whenever they change. Master and workers then apply a change in the same way, so
//! a worker that is forked later starts with the current contents.

use std::{
    collections::BTreeMap,
    fs, io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use conf::{Config, ListKind, NetworkFile, NetworkSet, Report};
use ipc::{FileChange, FileKind, FileState, WatchedFile};
use xxhash_rust::xxh3::xxh3_64;

use super::{PasswordFiles, Passwords, Prepared, network_list, preload};

/// The errors and warnings about the lines of a watched file.
#[derive(Default)]
pub struct Findings {
    /// Lines that lock a user out by mistake. At load they are errors in the config.
    pub errors: Vec<String>,
    /// Skipped lines, locked users, and a file with no users.
    pub warnings: Vec<String>,
}

/// The version of each watched file that is in force.
pub struct Versions(Mutex<BTreeMap<WatchedFile, u64>>);

/// One version of a watched file, parsed.
#[derive(Clone)]
pub enum Contents {
    Passwords(Arc<Passwords>),
    Networks(Arc<NetworkSet>),
    Exists(bool),
}

impl Versions {
    /// Fills in the config's network files and flags. A file that cannot be read is an error. A bad line is only a
    /// warning, or one mistake of a script would keep the server from starting.
    pub fn load(config: &Config, passwords: &PasswordFiles, report: &mut Report) -> Self {
        let passwords = passwords.versions().into_iter();
        let mut versions: BTreeMap<_, _> =
            passwords.map(|(path, version)| (WatchedFile { kind: FileKind::Passwords, path }, version)).collect();
        for list in &config.watched.networks {
            let (file, origin) = (WatchedFile { kind: kind_of(list), path: list.file.path.clone() }, list.file.origin);
            let text = Prepared::read_watched(&file).unwrap_or_else(|cause| {
                let message = format!("cannot read the list of networks {}: {cause}", file.path.display());
                report.push(config.error(origin, message).hint("it must exist, and may be empty"));
                Vec::new()
            });
            let (networks, findings) = network_list::parse(&file.path, &text);
            report.extend(findings.warnings.into_iter().map(|warning| config.warning(origin, warning)));
            list.replace(networks.into());
            versions.insert(file, Prepared::file_version(FileState::Whole, &text));
        }
        for flag in &config.watched.flags {
            let file = WatchedFile { kind: FileKind::Flag, path: flag.path.clone() };
            flag.set_exists(Prepared::read_watched(&file).is_ok());
            let state = if flag.exists() { FileState::Whole } else { FileState::Missing };
            versions.insert(file, Prepared::file_version(state, b""));
        }
        Self(Mutex::new(versions))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<WatchedFile, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    /// Parses the text of a change. `kept` comes from [`Prepared::kept_networks`].
    pub fn parse(change: &FileChange, text: &[u8], kept: Option<&NetworkSet>) -> (Self, Findings) {
        let WatchedFile { kind, path } = &change.file;
        match kind {
            FileKind::Passwords => {
                let (passwords, findings) = Passwords::parse(path, text);
                (Self::Passwords(passwords.into()), findings)
            }
            FileKind::Allow | FileKind::Deny => {
                let (networks, findings) = network_list::parse(path, text);
                let union = kept.map(|kept| kept.union(&networks));
                (Self::Networks(union.unwrap_or(networks).into()), findings)
            }
            FileKind::Flag => (Self::Exists(change.state != FileState::Missing), Findings::default()),
        }
    }
}

impl Prepared {
    /// Returns each watched file, with the version that is in force.
    pub fn file_versions(&self) -> Vec<(WatchedFile, u64)> {
        self.versions.lock().clone().into_iter().collect()
    }

    /// Reads the text of a watched file. This blocks, so only the master calls it.
    pub fn read_watched(file: &WatchedFile) -> io::Result<Vec<u8>> {
        match file.kind {
            FileKind::Passwords => PasswordFiles::read_text(&file.path),
            FileKind::Allow | FileKind::Deny => preload::text(&file.path, network_list::MAX_MEBIBYTES),
            FileKind::Flag => fs::metadata(&file.path).map(|_| Vec::new()),
        }
    }

    /// Returns the number by which workers report this version of a file.
    pub fn file_version(state: FileState, text: &[u8]) -> u64 {
        match state {
            FileState::Missing => 0,
            FileState::Partial => !xxh3_64(text),
            FileState::Whole => xxh3_64(text),
        }
    }

    /// Parses a change, and puts it in force in each of `configs` that names the file.
    pub fn apply_change(configs: &[&Self], change: &FileChange, text: &[u8]) -> Findings {
        let kept = configs.iter().find_map(|prepared| prepared.kept_networks(change));
        let (contents, findings) = Contents::parse(change, text, kept.as_deref());
        for prepared in configs {
            prepared.put_in_force(&change.file, Self::file_version(change.state, text), contents.clone());
        }
        findings
    }

    /// Returns the networks that outlast a change. Every file fails closed: only a whole file can lift a ban, while
    /// `allow` and passwords admit no more than the text names.
    pub(crate) fn kept_networks(&self, change: &FileChange) -> Option<Arc<NetworkSet>> {
        let keeps = change.file.kind == FileKind::Deny && change.state != FileState::Whole;
        self.network_file(&change.file).filter(|_| keeps).map(NetworkFile::networks)
    }

    /// Replaces a file's contents, and returns the old ones. A file that the config does not name is ignored.
    pub(crate) fn put_in_force(&self, file: &WatchedFile, version: u64, contents: Contents) -> Option<Contents> {
        *self.versions.lock().get_mut(file)? = version;
        match contents {
            Contents::Passwords(passwords) => self.passwords.replace(&file.path, passwords).map(Contents::Passwords),
            Contents::Networks(networks) => Some(Contents::Networks(self.network_file(file)?.replace(networks))),
            Contents::Exists(exists) => {
                self.config.watched.flags.iter().find(|flag| flag.path == file.path)?.set_exists(exists);
                None
            }
        }
    }

    fn network_file(&self, file: &WatchedFile) -> Option<&NetworkFile> {
        let mut lists = self.config.watched.networks.iter().map(AsRef::as_ref);
        lists.find(|list| kind_of(list) == file.kind && list.file.path == file.path)
    }
}

fn kind_of(list: &NetworkFile) -> FileKind {
    match list.kind {
        ListKind::Allow => FileKind::Allow,
        ListKind::Deny => FileKind::Deny,
    }
}
