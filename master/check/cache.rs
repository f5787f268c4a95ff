//! Checks that the response cache can use its directory. It creates nothing.

use std::os::unix::fs::MetadataExt;

use conf::{Config, Diagnostic};
use nix::{
    fcntl::{AT_FDCWD, AtFlags},
    unistd::{AccessFlags, faccessat},
};

use crate::{account::Account, safe_path};

/// Returns an error for a directory that can never work, or a warning for one that does not work now.
pub fn cache_dir(config: &Config, workers: Option<&Account>) -> Option<Diagnostic> {
    let store = config.cache_store()?;
    let dir = store.dir.display();
    let error = |cause: &str| Some(config.error(store.origin, format!("server.cache_dir: {dir} {cause}")));
    if let Some(cause) = safe_path::find_untrusted_link(&store.dir) {
        return error(&format!("cannot be used: {cause}"));
    }
    let nearest = store.dir.ancestors().find(|dir| dir.exists())?;
    if !nearest.is_dir() {
        return error(&format!("cannot be a directory, since {} is a file", nearest.display()));
    }
    // The helper gives the workers' user a directory that is new, or that holds only its own files.
    let keeps_owner = |account: &&Account| {
        let is_owner = nearest.metadata().is_ok_and(|found| found.uid() == account.uid.as_raw());
        nearest == store.dir && (is_owner || !store::holds_nothing_else(nearest))
    };
    let _as_worker = workers.filter(keeps_owner).map(Account::impersonate);
    let cause = faccessat(AT_FDCWD, nearest, AccessFlags::W_OK | AccessFlags::X_OK, AtFlags::AT_EACCESS).err()?;
    let message = format!("cannot write in {dir}, so no response will be cached: {}", cause.desc());
    Some(config.warning(store.origin, message).hint("set server.cache_dir to an empty directory that can be written"))
}
