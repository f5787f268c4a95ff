//! The role of the cache helper: it alone changes the files of the response cache, as the workers' user.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::fs::{DirBuilderExt, MetadataExt, chown},
    },
    path::Path,
};

use anyhow::{Result, bail};
use ipc::cache::FromHelper;
use nix::unistd::fchdir;

use super::{Confinement, Role, helper::HelperMessage};
use crate::{account::Account, config::LoadedConfig, safe_path, sandbox::Writable};

/// The config that the cache helper is forked with.
pub struct CacheRole<'a>(pub &'a LoadedConfig);

impl CacheRole<'_> {
    /// Spells out what a running helper cannot change.
    pub fn identity(&self) -> String {
        let (server, user) = (&self.0.config().server, self.0.account.as_ref().map(|account| account.uid));
        format!("{:?} {user:?} {}", server.cache.dir, server.sandbox)
    }
}

impl Role for CacheRole<'_> {
    fn title(&self) -> &str {
        "cache helper"
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn confinement(&self) -> Confinement<'_> {
        let writable = self.0.config().server.sandbox.then_some(Writable::Files(Path::new(".")));
        Confinement { account: self.0.account.as_ref(), writable }
    }

    fn set_up(&self, _: Vec<OwnedFd>) -> impl FnOnce(OwnedFd) -> i32 {
        let dir = &self.0.config().server.cache.dir;
        let entered = enter(dir, self.0.account.as_ref());
        let entered = entered.map_err(|error| format!("cannot use {} (server.cache_dir): {error}", dir.display()));
        move |channel| store::run(channel, entered)
    }
}

/// Creates the directory if it is missing, and makes it the working directory. The helper and the workers then reach it
/// whatever the modes of those above it. This runs in the child, so a stalled disk does not hold up the master.
fn enter(dir: &Path, account: Option<&Account>) -> Result<()> {
    if let Some(cause) = safe_path::find_untrusted_link(dir) {
        bail!(cause);
    }
    dir.parent().map_or(Ok(()), |parent| DirBuilder::new().recursive(true).mode(0o755).create(parent))?;
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => fchdir(safe_path::open_dir(dir)?)?,
    }
    let found = fs::metadata(".")?;
    let is_open_to_all = found.mode() & 0o003 == 0o003;
    if let Some(account) = account.filter(|account| account.uid.as_raw() != found.uid() && !is_open_to_all)
        && store::holds_nothing_else(Path::new("."))
    {
        // On a read-only disk the files may still be read. The helper reports what it cannot write.
        _ = chown(".", Some(account.uid.as_raw()), Some(account.gid.as_raw()));
    }
    Ok(())
}

impl HelperMessage for FromHelper {
    fn failure(&self) -> Option<&str> {
        if let Self::Failed(reason) = self { Some(reason) } else { None }
    }
}
