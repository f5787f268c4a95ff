//! The role of the certificate helper: it has the network and the certificate store, as a user of its own.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use certs::{FromHelper, ToHelper};
use ipc::Channel;
use nix::unistd::fchdir;

use super::{Confinement, Role, helper::HelperMessage};
use crate::{
    certificate_store::{self, StoreLock},
    config::LoadedConfig,
    sandbox::Writable,
    signals::SIGNALS,
    sys,
};

/// Everything that the certificate helper is forked with.
pub struct CertsRole<'a> {
    pub loaded: &'a LoadedConfig,
    pub store: &'a StoreLock,
}

impl CertsRole<'_> {
    /// Spells out what a running helper cannot change.
    pub fn identity(&self) -> String {
        let user = self.loaded.certs_account.as_ref().map(|account| account.uid);
        format!("{:?} {user:?} {}", self.store.identity, self.is_sandboxed())
    }

    /// A DNS hook would inherit the sandbox, and must be able to run other programs and write their files.
    fn is_sandboxed(&self) -> bool {
        self.loaded.config().server.sandbox && self.loaded.config().acme.dns_hook.is_none()
    }

    /// Makes the store the working directory, which the helper then reaches whatever the modes of those above it.
    fn enter(&self, store: File) -> io::Result<()> {
        fchdir(&store)?;
        self.loaded.certs_account.as_ref().map_or(Ok(()), |account| certificate_store::give_to(&store, account, 0))
    }
}

impl Role for CertsRole<'_> {
    fn title(&self) -> &str {
        "certificate helper"
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.store.as_fd()]
    }

    fn confinement(&self) -> Confinement<'_> {
        let writable = self.is_sandboxed().then_some(Writable::Tree(Path::new(".")));
        Confinement { account: self.loaded.certs_account.as_ref(), writable }
    }

    fn set_up(&self, mut descriptors: Vec<OwnedFd>) -> impl FnOnce(OwnedFd) -> i32 {
        // This closes the descriptor, so the lock ends with the master.
        let entered = self.enter(descriptors.remove(0).into());
        move |channel| {
            if let Err(error) = entered {
                let user = self.loaded.certs_account.as_ref().map_or("the server's user", |account| &account.name);
                let reason = format!("cannot give {} to {user}: {error}; chown it", self.store.path.display());
                let mut channel = Channel::<FromHelper, ToHelper>::new(channel);
                _ = channel.send(&FromHelper::Failed(reason), Vec::new()).and_then(|()| channel.flush());
                return 1;
            }
            // A hook would inherit ignored signals, and could then not end the programs that it runs.
            SIGNALS.into_iter().for_each(|signal| _ = sys::catch_and_discard(signal));
            certs::run(channel, &self.store.path)
        }
    }
}

impl HelperMessage for FromHelper {
    fn failure(&self) -> Option<&str> {
        if let Self::Failed(reason) = self { Some(reason) } else { None }
    }
}
