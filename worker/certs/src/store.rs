//! The store's directories, and its reads and atomic writes. docs/certificate-store.md describes the format.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use conf::split_scheme;

use crate::failure::Failure;

/// The version of the format. It changes only if an older release could not safely ignore what a newer one adds.
const VERSION: &str = "1";
const VERSION_FILE: &str = "version";
/// The most that is read of any file.
const MAX_FILE: u64 = 1 << 20;
/// More than an account, a certificate and its state take together.
const ROOM_FOR_ORDER: usize = 32 << 10;

/// Checks that a directory is missing, empty or a store that this release can open. One that this user may not read
/// passes too.
pub fn check_version(store: &Path) -> Result<(), String> {
    let is_foreign = |name: &std::ffi::OsStr| !["version", "version.tmp", "lost+found"].iter().any(|own| name == *own);
    let has_foreign_files =
        || fs::read_dir(store).into_iter().flatten().flatten().any(|it| is_foreign(&it.file_name()));
    // Opening a FIFO would stall the master.
    let file = Some(store.join(VERSION_FILE)).filter(|file| file.is_file());
    match file.map(|file| read_text(&file)) {
        Some(Ok(version)) if version.trim() != VERSION => Err(format!(
            "has format version {:.20}, and this release reads only version {VERSION}; use the release that wrote it",
            version.trim()
        )),
        None if has_foreign_files() => Err("holds other files, and is not a certificate store".into()),
        _ => Ok(()),
    }
}

/// A directory of the store. It is created with its first file.
#[derive(Debug, Clone, PartialEq)]
pub struct Dir {
    /// The path to use. The helper's is relative, since its user may be unable to enter the directories above the store.
    path: PathBuf,
    /// The path to show in messages.
    shown: PathBuf,
}

impl Dir {
    pub fn new(path: &Path, shown: &Path) -> Self {
        Self { path: path.into(), shown: shown.into() }
    }

    /// Prepares the store, which this directory is the top of, for one writer. Returns a lock that the caller must keep.
    ///
    /// Waits for the helper of a master that has just been killed, which exits as soon as it notices.
    pub fn open_for_writing(&self) -> Result<File, Failure> {
        check_version(&self.path).map_err(|cause| Failure::outage(format!("{} {cause}", self.shown.display())))?;
        if let Some(mode) = self.path.metadata().ok().map(|it| it.permissions().mode()).filter(|mode| mode & 0o077 != 0)
        {
            // A backup may have been restored with other modes. On a read-only disk, it must be served as it is.
            _ = fs::set_permissions(&self.path, fs::Permissions::from_mode(mode & 0o700));
        }
        if self.read(VERSION_FILE)?.is_none() {
            self.write(VERSION_FILE, format!("{VERSION}\n"))?;
        }
        let lock =
            File::open(self.path.join(VERSION_FILE)).map_err(|error| self.failure("read", VERSION_FILE, &error))?;
        // On a file system without locks, the master's waiting for the last helper's exit has to do.
        _ = lock.lock();
        Ok(lock)
    }

    pub fn local_authority(&self) -> Self {
        self.join("local")
    }

    /// Returns the directory of the ACME authority with this URL.
    pub fn acme_authority(&self, url: &str) -> Self {
        let rest = split_scheme(url).map_or(url, |(_, rest)| rest).trim_end_matches('/');
        let name = rest.replace(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it), "_");
        self.join("acme").join(&name[..name.len().min(255)])
    }

    pub fn acme_authorities(&self) -> Vec<Self> {
        let all = self.join("acme");
        all.children().iter().map(|name| all.join(name)).collect()
    }

    /// Returns the directory of a host, within that of an authority.
    pub fn name(&self, host: &str) -> Self {
        self.join("names").join(&host.replace('*', "+"))
    }

    /// Returns the hosts that an authority's directory has.
    pub fn names(&self) -> Vec<String> {
        self.join("names").children().iter().map(|name| name.replace('+', "*")).collect()
    }

    /// Reads a file. Returns `None` if it is missing.
    pub fn read(&self, file: &str) -> Result<Option<String>, Failure> {
        match read_text(&self.path.join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.failure("read", file, &error)),
        }
    }

    /// Replaces a file. After a crash or a power cut at any point, it has either all its old contents or all the new.
    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> Result<(), Failure> {
        let temporary = self.path.join(format!("{file}.tmp"));
        let written = create_dirs(&self.path)
            .and_then(|()| write_synced(&temporary, contents.as_ref()))
            .and_then(|()| fs::rename(&temporary, self.path.join(file)))
            .and_then(|()| File::open(&self.path)?.sync_all());
        written.map_err(|error| {
            _ = fs::remove_file(&temporary);
            self.failure("write", file, &error)
        })
    }

    /// Proves that what an order yields could be written here.
    pub fn check_room(&self) -> Result<(), Failure> {
        let probe = self.path.join("probe.tmp");
        let written = create_dirs(&self.path).and_then(|()| write_synced(&probe, &[b'.'; ROOM_FOR_ORDER]));
        _ = fs::remove_file(&probe);
        written.map_err(|error| self.failure("write in", "", &error))
    }

    /// Returns the path of a file, for messages.
    pub fn show(&self, file: &str) -> String {
        self.shown.join(file).display().to_string()
    }

    fn join(&self, name: &str) -> Self {
        Self { path: self.path.join(name), shown: self.shown.join(name) }
    }

    fn children(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    fn failure(&self, verb: &str, file: &str, error: &io::Error) -> Failure {
        let advice = "check the free space and permissions of server.state_dir";
        Failure::outage(format!("cannot {verb} {}: {error}; {advice}", self.show(file)))
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

fn write_synced(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(contents)?;
    file.sync_all()
}

/// Creates a directory and its missing parents, and makes each new entry durable.
fn create_dirs(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dirs(parent)?;
    // In recursive mode it is no error that another thread has just created the directory.
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    File::open(parent)?.sync_all()
}
