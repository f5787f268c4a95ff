//! The role of a worker: it serves clients on the listeners, as `server.user`.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    rc::Rc,
};

use anyhow::Result;
use ipc::{Time, ToWorker, quic::SocketInfo};
use worker::Boot;

use super::{Confinement, Role};
use crate::{account::Account, config::LoadedConfig, logs, sandbox::Writable};

/// Everything that one worker is forked with.
pub struct WorkerRole<'a> {
    pub title: String,
    pub loaded: &'a Rc<LoadedConfig>,
    /// The sockets to accept from, each with its index in `Config::listeners`.
    pub listeners: Vec<(usize, BorrowedFd<'a>)>,
    /// The UDP sockets for HTTP/3.
    pub quic_sockets: Vec<(SocketInfo, BorrowedFd<'a>)>,
    /// Until when clients may remember that this server had HTTP/3.
    pub http3_announced_until: Time,
    pub logs: &'a [OwnedFd],
    /// The shared state that the worker needs before its first accept. It is inherited in memory, because the
    /// channel's socket buffer may be too small for it.
    pub initial_messages: Vec<ToWorker>,
}

impl Role for WorkerRole<'_> {
    fn title(&self) -> &str {
        &self.title
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let quic_sockets = self.quic_sockets.iter().map(|&(_, socket)| socket);
        self.listeners
            .iter()
            .map(|&(_, socket)| socket)
            .chain(quic_sockets)
            .chain(self.logs.iter().map(AsFd::as_fd))
            .collect()
    }

    fn confinement(&self) -> Confinement<'_> {
        let server = &self.loaded.config().server;
        Confinement {
            account: self.loaded.account.as_ref(),
            writable: server.sandbox.then_some(Writable::Files(&server.temp_dir)),
        }
    }

    fn set_up(&self, mut descriptors: Vec<OwnedFd>) -> impl FnOnce(OwnedFd) -> i32 {
        let logs = descriptors.split_off(self.listeners.len() + self.quic_sockets.len());
        let quic_sockets = descriptors.split_off(self.listeners.len());
        let quic_sockets = self.quic_sockets.iter().map(|(info, _)| info.clone()).zip(quic_sockets).collect();
        // Only the master's user may read the logs, so this cannot wait until the main function.
        let torn_at = logs.iter().map(|log| logs::torn_at(log.as_fd())).collect();
        let listeners = self.listeners.iter().map(|&(index, _)| index).zip(descriptors).collect();
        let prepared = &Box::leak(Box::new(Rc::clone(self.loaded))).prepared;
        move |channel| {
            worker::run(Boot {
                prepared,
                channel,
                listeners,
                quic_sockets,
                http3_announced_until: self.http3_announced_until,
                logs,
                initial_messages: self.initial_messages.clone(),
                torn_at,
            })
        }
    }
}

/// Creates a spool file for a worker, as the worker's user. Landlock identifies a directory by its inode, so a worker
/// cannot itself write in a `temp_dir` that was created after it started.
pub fn spool_file(loaded: &LoadedConfig) -> Result<OwnedFd> {
    let _as_worker = loaded.account.as_ref().map(Account::impersonate).transpose()?;
    Ok(tempfile::tempfile_in(&loaded.config().server.temp_dir)?.into())
}
