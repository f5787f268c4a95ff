//! Checks that automatic certificates can be kept, and that the DNS hook can run. It creates and orders nothing.

use std::path::Path;

use conf::{Config, Diagnostic, Origin};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags},
    unistd::{AccessFlags, faccessat},
};

use crate::{account::Account, safe_path};

/// Returns the errors and warnings. `helper` is `None` if the helper keeps this process's user.
pub fn certificates(config: &Config, helper: Option<&Account>) -> Vec<Diagnostic> {
    if config.managed_names.is_empty() {
        return Vec::new();
    }
    store(config).into_iter().chain(dns_hook(config, helper)).collect()
}

fn store(config: &Config) -> Option<Diagnostic> {
    let (Some(state_dir), Some(store)) = (&config.server.state_dir, config.certificate_store()) else {
        let message = "automatic certificates need a directory, and this user has no home";
        return Some(config.error(Origin::default(), message).hint("set server.state_dir or XDG_STATE_HOME"));
    };
    let error = |cause: &str| {
        let message = format!("the certificate store {} {cause}", store.display());
        Some(config.error(state_dir.origin, message).hint("or choose another server.state_dir"))
    };
    if let Some(cause) = safe_path::find_untrusted_link(&store) {
        return error(&format!("cannot be used: {cause}"));
    }
    if store.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        return error("is a link or a file; make it a directory");
    }
    if let Err(cause) = certs::check_version(&store) {
        return error(&cause);
    }
    let nearest = store.ancestors().find(|dir| dir.exists()).filter(|dir| *dir != store)?;
    let cause = if nearest.is_dir() { access(nearest, AccessFlags::W_OK).err()? } else { Errno::ENOTDIR };
    let message = format!("cannot create {}, so no certificate can be ordered: {}", store.display(), cause.desc());
    Some(config.warning(state_dir.origin, message).hint("set server.state_dir to a directory that can be written"))
}

fn dns_hook(config: &Config, helper: Option<&Account>) -> Option<Diagnostic> {
    let hook = config.acme.dns_hook.as_ref()?;
    let _as_helper = helper.map(Account::impersonate);
    let cause = access(&hook.path, AccessFlags::X_OK).err().or(hook.path.is_dir().then_some(Errno::EISDIR))?;
    let user = helper.map_or(String::new(), |account| format!(" as the user {}", account.name));
    let message = format!("acme.dns_hook: cannot run {}{user}: {}", hook.path.display(), cause.desc());
    Some(config.error(hook.origin, message).hint("give the path of an executable file, with no arguments"))
}

fn access(path: &Path, flags: AccessFlags) -> nix::Result<()> {
    faccessat(AT_FDCWD, path, flags, AtFlags::AT_EACCESS)
}
