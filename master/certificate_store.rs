//! The master's hold on the certificate store: it creates and locks the directory, and chooses the user who works in it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    },
    path::{Path, PathBuf},
    rc::Rc,
};

use conf::Config;
use nix::{
    dir::Dir,
    fcntl::{OFlag, openat},
    sys::stat::Mode,
    unistd::geteuid,
};

use crate::account::{Account, is_mapped};

/// The helper's user, which the package creates.
const USER: &str = "turnpike-certs";
/// The helper's id where that user is missing, as in a container. Distributions give it to nobody else.
const SPARE_ID: &str = "65533";
/// The depth of the deepest file in the store.
const MAX_DEPTH: usize = 5;

/// The open directory of the store. While it lives, no other server can use the store.
pub struct StoreLock {
    dir: File,
    pub path: PathBuf,
    /// The device and the inode.
    pub identity: (u64, u64),
}

/// Why the store cannot be opened.
#[derive(Debug)]
pub enum OpenError {
    /// Another server has it.
    InUse(String),
    /// The disk or its permissions are in the way, which may pass.
    Unavailable(String),
}

impl StoreLock {
    /// Creates the directory if it is missing, and locks it. Returns `held` if that is the same directory.
    pub fn take(path: &Path, held: Option<&Rc<Self>>) -> Result<Rc<Self>, OpenError> {
        let unavailable = |error: io::Error| {
            let advice = "check the free space and permissions of server.state_dir";
            OpenError::Unavailable(format!("cannot open {}: {error}; {advice}", path.display()))
        };
        let dir = create(path).map_err(unavailable)?;
        let identity = dir.metadata().map(|found| (found.dev(), found.ino())).map_err(unavailable)?;
        if let Some(held) = held.filter(|held| held.identity == identity) {
            return Ok(Rc::clone(held));
        }
        // Any other error means that the file system has no locks.
        if let Err(TryLockError::WouldBlock) = dir.try_lock() {
            let advice = "give each server a state_dir of its own, with server.state_dir or --state-dir";
            return Err(OpenError::InUse(format!("another server is using {}; {advice}", path.display())));
        }
        Ok(Rc::new(Self { dir, path: path.into(), identity }))
    }

    /// Whether the directory has been deleted, or another has taken its path.
    pub fn is_gone(&self) -> bool {
        match self.path.symlink_metadata() {
            Ok(found) => (found.dev(), found.ino()) != self.identity,
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }
}

impl AsFd for StoreLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), |parent| DirBuilder::new().recursive(true).mode(0o755).create(parent))?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path),
    }
}

/// Returns the user that a root master's helper runs as: the store's owner, else `turnpike-certs`, else a spare id. It
/// is never root or the workers' user. `None` keeps the master's user.
pub fn helper_account(config: &Config, workers: Option<&Account>) -> Option<Account> {
    let store = config.certificate_store().filter(|_| geteuid().is_root())?;
    let owner = fs::symlink_metadata(store).ok().map(|found| found.uid().to_string());
    let candidates = owner.as_deref().into_iter().chain([USER, SPARE_ID]).filter_map(|name| Account::find(name).ok());
    let is_own = |account: &Account| !account.uid.is_root() && workers.is_none_or(|workers| workers.uid != account.uid);
    candidates.filter(is_own).find(|account| is_mapped(account.uid))
}

/// Gives a directory and all in it to `account`, as is needed at the first start and after root has restored a backup.
/// Follows no link, and leaves a file alone that has another name, which may be outside.
pub fn give_to(file: &File, account: &Account, depth: usize) -> io::Result<()> {
    let found = file.metadata()?;
    if found.is_dir() && depth < MAX_DEPTH {
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        for entry in Dir::openat(file, ".", flags, Mode::empty())?.iter().flatten() {
            if ![c".", c"..", c"lost+found"].contains(&entry.file_name())
                && let Ok(child) = openat(file, entry.file_name(), flags, Mode::empty())
            {
                // The helper reports each file that it cannot use.
                _ = give_to(&child.into(), account, depth + 1);
            }
        }
    }
    let is_ours = found.is_dir() || found.is_file() && found.nlink() == 1;
    if is_ours && found.uid() != account.uid.as_raw() {
        fchown(file, Some(account.uid.as_raw()), Some(account.gid.as_raw()))?;
    }
    Ok(())
}
