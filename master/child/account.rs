//! The user that workers run as.

use std::ffi::CString;

use anyhow::{Context, Result, bail};
use nix::unistd::{self, Gid, Uid, User};

/// Looked up at load, so that a fork asks no name service.
#[derive(Debug)]
pub struct Account {
    name: String,
    pub uid: Uid,
    gid: Gid,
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

    /// Becomes this user, for good.
    pub(super) fn assume(&self) -> Result<()> {
        if unistd::geteuid() == self.uid {
            return Ok(());
        }
        unistd::setgroups(&self.groups)
            .and_then(|()| unistd::setresgid(self.gid, self.gid, self.gid))
            .and_then(|()| unistd::setresuid(self.uid, self.uid, self.uid))
            .with_context(|| format!("cannot become {:?}; start as root, or remove server.user", self.name))
    }
}
