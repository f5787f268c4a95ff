//! Checks at load that the workers' user can use the roots, unix sockets and temporary directory of the config.

use std::{collections::HashSet, fs, io, os::unix::fs::MetadataExt, path::Path};

use conf::{Action, Address, Config, Diagnostic, Origin};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags},
    unistd::{AccessFlags, Gid, Group, faccessat, geteuid},
};

use crate::account::Account;

/// Reports the paths that workers would be denied access to. `account` is `None` if they keep this process's user.
///
/// A denial is an error if the master is root and drops privileges. Otherwise it is a warning, because `check` may run
/// as a different user than the server. Missing paths are not reported here, since a deploy may create them later.
pub fn permissions(config: &Config, account: Option<&Account>) -> Vec<Diagnostic> {
    let own = geteuid();
    let other = account.filter(|account| account.uid != own);
    if other.is_some() && !own.is_root() {
        // Only root can test another user's permissions.
        return Vec::new();
    }
    let denials = match as_user(other, || denials(config)) {
        Ok(denials) => denials,
        Err(error) => {
            let message = format!("cannot give up root for the workers: {error}");
            let hint = "grant CAP_SETUID and CAP_SETGID, start as another user, or set server.user = \"root\"";
            return vec![config.error(config.server.user_origin, message).hint(hint)];
        }
    };
    let user = other.map_or_else(|| own.to_string(), |account| account.name.clone());
    let describe = |Denial { path_use, origin, blocker }: Denial| {
        let message = format!("the workers' user ({user}) cannot {}", path_use.action());
        let diagnostic = if other.is_some() { config.error(origin, message) } else { config.warning(origin, message) };
        diagnostic.hint(hint(&blocker, &user))
    };
    denials.into_iter().map(describe).collect()
}

/// A path that workers use, and what for.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PathUse<'a> {
    Root(&'a Path),
    Listing(&'a Path),
    Index(&'a Path, &'a str),
    Socket(&'a Path),
    TempDir(&'a Path),
}

/// A use of a path that the workers' user is denied.
struct Denial<'a> {
    path_use: PathUse<'a>,
    origin: Origin,
    /// The file or directory whose permissions are in the way.
    blocker: Box<Path>,
}

impl PathUse<'_> {
    fn blocker(&self) -> Option<Box<Path>> {
        match *self {
            Self::Root(root) => blocker(root, AccessFlags::X_OK).filter(|_| !root.is_file()),
            // A root that cannot be entered is already reported as `Root`.
            Self::Listing(root) if is_denied(root, AccessFlags::X_OK) => None,
            Self::Listing(root) => blocker(root, AccessFlags::R_OK),
            Self::Index(root, name) => {
                let file = root.join(name);
                fs::symlink_metadata(&file).ok().filter(fs::Metadata::is_file)?;
                blocker(&file, AccessFlags::R_OK)
            }
            Self::Socket(socket) => blocker(socket, AccessFlags::W_OK),
            Self::TempDir(dir) => blocker(dir, AccessFlags::W_OK | AccessFlags::X_OK).filter(|_| !dir.is_file()),
        }
    }

    fn action(&self) -> String {
        match self {
            Self::Root(root) => format!("read the root {}", root.display()),
            Self::Listing(root) => format!("list the root {}", root.display()),
            Self::Index(root, name) => format!("read the index file {}", root.join(name).display()),
            Self::Socket(socket) => format!("connect to unix:{}", socket.display()),
            Self::TempDir(dir) => format!("write in {} (server.temp_dir)", dir.display()),
        }
    }
}

fn as_user<T>(account: Option<&Account>, run: impl FnOnce() -> T) -> io::Result<T> {
    let _rights = account.map(Account::impersonate).transpose()?;
    Ok(run())
}

fn denials(config: &Config) -> Vec<Denial<'_>> {
    let mut seen = HashSet::new();
    let distinct = path_uses(config).into_iter().filter(|(path_use, _)| seen.insert(path_use.clone()));
    distinct.filter_map(|(path_use, origin)| Some(Denial { blocker: path_use.blocker()?, path_use, origin })).collect()
}

fn path_uses(config: &Config) -> Vec<(PathUse<'_>, Origin)> {
    let mut path_uses = Vec::new();
    for route in config.sites.iter().flat_map(|site| &site.routes) {
        let mut add = |path_use| path_uses.push((path_use, route.origin));
        let settings = &route.settings;
        for dir in route.action.root().into_iter().flat_map(|root| &root.dirs) {
            add(PathUse::Root(dir.base()));
            if let (Action::Files { .. }, conf::RootDir::Fixed(root)) = (&route.action, dir) {
                settings.index.iter().for_each(|name| add(PathUse::Index(root, name)));
                if settings.listing {
                    add(PathUse::Listing(root));
                }
            }
        }
        settings.accel_redirect.iter().for_each(|accel| add(PathUse::Root(&accel.root)));
    }
    let server = &config.server;
    for upstream_server in config.upstreams.iter().flat_map(|upstream| &upstream.servers) {
        if let Address::Unix(path) = &upstream_server.address {
            path_uses.push((PathUse::Socket(path), server.user_origin));
        }
    }
    if !config.upstreams.is_empty() {
        path_uses.push((PathUse::TempDir(&server.temp_dir), server.user_origin));
    }
    path_uses
}

/// If `access` to `path` is denied, returns the cause: the outermost parent that cannot be entered, else `path` itself.
fn blocker(path: &Path, access: AccessFlags) -> Option<Box<Path>> {
    is_denied(path, access)
        .then(|| path.ancestors().skip(1).filter(|dir| is_denied(dir, AccessFlags::X_OK)).last().unwrap_or(path).into())
}

fn is_denied(path: &Path, access: AccessFlags) -> bool {
    faccessat(AT_FDCWD, path, access, AtFlags::AT_EACCESS) == Err(Errno::EACCES)
}

fn hint(blocker: &Path, user: &str) -> String {
    let otherwise = "or set server.user to a user who has access";
    let Ok(found) = fs::metadata(blocker) else { return format!("give {user} access, {otherwise}") };
    let group = Group::from_gid(Gid::from_raw(found.gid())).ok().flatten();
    let group = group.map_or_else(|| found.gid().to_string(), |group| group.name);
    let mode = found.mode() & 0o7777;
    let summary = format!("{} has mode {mode:04o} and belongs to the group {group}", blocker.display());
    let group_has_more = mode >> 3 & !mode & 0o7 != 0;
    // Many services share `nobody`, so the hint must not suggest adding that user to a group.
    match (group_has_more && found.gid() != 0, user) {
        (true, "nobody") => format!("{summary}: set server.user to a member of {group}"),
        (true, _) => format!("{summary}: run `usermod -aG {group} {user}`, {otherwise}"),
        (false, _) => format!("{summary}: give {user} access with chmod, chown or setfacl, {otherwise}"),
    }
}
