//! The user that workers run as.

use std::{ffi::CString, fs, io};

use anyhow::{Context, Result, bail};
use nix::unistd::{self, Gid, Uid, User};

/// The kernel's overflow id, which is `nobody` wherever that user exists.
const NOBODY: &str = "65534";

/// A user with its groups. It is looked up at load, so that a fork makes no call to the name service.
#[derive(Debug)]
pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
}

impl Account {
    /// Finds a user by name or number. A number needs no entry in the user database, which containers often lack.
    pub fn find(name: &str) -> Result<Self> {
        let number = name.parse().ok().filter(|&number| number != u32::MAX);
        let user = number.map_or_else(|| User::from_name(name), |number| User::from_uid(Uid::from_raw(number)));
        let (uid, gid, groups) = match (user, number) {
            (Ok(Some(user)), _) => (user.uid, user.gid, unistd::getgrouplist(&CString::new(user.name)?, user.gid)?),
            (_, Some(number)) => (Uid::from_raw(number), Gid::from_raw(number), Vec::new()),
            (Ok(None), None) => bail!("server.user: there is no user {name:?} on this machine"),
            (Err(error), None) => bail!("server.user: cannot look up {name:?}: {error}"),
        };
        Ok(Self { name: name.into(), uid, gid, groups })
    }

    /// Returns the user that a root master's workers run as without `server.user`: `turnpike`, else `nobody`.
    ///
    /// Returns `None` in a user namespace that maps neither, such as one with a single user.
    pub fn default_for_root() -> Option<Self> {
        let found = ["turnpike", "nobody", NOBODY].into_iter().filter_map(|name| Self::find(name).ok());
        found.filter(|account| !account.uid.is_root()).find(|account| is_mapped(account.uid))
    }

    /// Switches root's effective ids to this user until the returned guard is dropped. Does nothing unless run as root.
    pub fn impersonate(&self) -> io::Result<Option<impl Drop + use<>>> {
        if !unistd::geteuid().is_root() || self.uid.is_root() {
            return Ok(None);
        }
        let own = RootCredentials { gid: unistd::getegid(), groups: unistd::getgroups()? };
        unistd::setgroups(&self.groups)?;
        unistd::setegid(self.gid)?;
        unistd::seteuid(self.uid)?;
        Ok(Some(own))
    }

    /// Switches the process to this user permanently.
    pub fn switch_to(&self) -> Result<()> {
        if unistd::geteuid() == self.uid {
            return Ok(());
        }
        unistd::setgroups(&self.groups)
            .and_then(|()| unistd::setresgid(self.gid, self.gid, self.gid))
            .and_then(|()| unistd::setresuid(self.uid, self.uid, self.uid))
            .with_context(|| format!("cannot become {:?}; start as root, or remove server.user", self.name))
    }
}

/// Whether this process's user namespace has `uid`. Each line of `uid_map` is: first id, id outside, count.
pub fn is_mapped(uid: Uid) -> bool {
    let Ok(map) = fs::read_to_string("/proc/self/uid_map") else { return true };
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.as_raw().into()))
    })
}

/// A guard that restores root's effective ids and groups when it is dropped.
struct RootCredentials {
    gid: Gid,
    groups: Vec<Gid>,
}

impl Drop for RootCredentials {
    fn drop(&mut self) {
        // Errors are ignored: each call can fail only if the call that it undoes has failed too.
        let _ = (unistd::seteuid(Uid::from_raw(0)), unistd::setegid(self.gid), unistd::setgroups(&self.groups));
    }
}
