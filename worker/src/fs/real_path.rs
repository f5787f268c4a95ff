//! The real paths of configured directories: absolute, with no symbolic link and no `..`.

use std::{
    cell::RefCell,
    path::{Component, Path},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use super::{FileMeta, on_disk, root::CACHED};
use crate::runtime::{JobError, Time, now};

/// Remembers the last answer for each directory, and when it was checked. Only paths from the config or from `HostDirs`
/// are keys, which bounds its size.
#[derive(Default)]
pub struct RealPaths(RefCell<HashMap<&'static Path, (Rc<Path>, Time)>>);

impl RealPaths {
    /// Returns the current real path of `dir`.
    ///
    /// The last answer is checked on every call, since a deploy may delete the old release right after it has swapped
    /// the link. The offload pool is asked only if that answer is wrong, or if the kernel cannot check it from memory.
    pub async fn get(&self, dir: &'static Path) -> Result<Rc<Path>, JobError> {
        let mut real = self.0.borrow().get(dir).map_or_else(|| dir.into(), |(last, _)| Rc::clone(last));
        if !is_real_path(&real, dir) {
            real = Rc::from(Box::pin(on_disk(move || dir.canonicalize())).await?);
        }
        self.0.borrow_mut().insert(dir, (Rc::clone(&real), now()));
        Ok(real)
    }

    /// Like `get`, but does not check an answer that is younger than `max_age`.
    pub async fn recent(&self, dir: &'static Path, max_age: Duration) -> Result<Rc<Path>, JobError> {
        let last = self.0.borrow().get(dir).cloned();
        match last.filter(|&(_, checked)| now() < checked + max_age) {
            Some((real, _)) => Ok(real),
            None => self.get(dir).await,
        }
    }
}

/// Whether `real` is the real path of `dir`. Returns `false` if finding out would block.
fn is_real_path(real: &Path, dir: &Path) -> bool {
    let open = |path, flags| {
        openat2(AT_FDCWD, path, OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(CACHED | flags)).ok()
    };
    let Some(direct) = open(real, ResolveFlag::RESOLVE_NO_SYMLINKS) else { return false };
    if real == dir {
        return !dir.components().any(|part| part == Component::ParentDir);
    }
    let metas = open(dir, ResolveFlag::empty()).map(|linked| (FileMeta::cached(direct), FileMeta::cached(linked)));
    matches!(metas, Some((Ok(direct), Ok(linked))) if direct.is_same_file(&linked))
}
