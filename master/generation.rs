//! A generation: one loaded config, and the files that the master holds open for it.
//!
//! A new generation shares sockets with the current one where it can. Dropping either closes and removes only what the
//! other does not use.

use std::{
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    rc::Rc,
};

use anyhow::{Result, bail};
use conf::LogTarget;

use crate::{
    certificate_store::{OpenError, StoreLock},
    config::{ConfigSource, LoadedConfig},
    logs::{self, MasterLog},
    sockets::Sockets,
    supervisor::Limits,
};

/// A loaded config that workers can be forked with.
pub struct Generation {
    pub number: u64,
    pub loaded: Rc<LoadedConfig>,
    /// One descriptor for each of the config's log targets.
    pub logs: Vec<OwnedFd>,
    pub limits: Limits,
    /// The certificate store. `None` if the config needs none, or while it cannot be opened.
    pub store: Option<Rc<StoreLock>>,
}

impl Generation {
    /// Loads the config, and opens its logs and sockets. Sockets in `held` are reused where their address is unchanged.
    pub fn prepare(
        source: &ConfigSource,
        number: u64,
        held: &Sockets,
        current: Option<&Self>,
    ) -> Result<(Self, Sockets)> {
        let loaded = Rc::new(source.load()?);
        let (config, server) = (loaded.config(), &loaded.config().server);
        let workers = loaded.prepared.workers;
        let limits = Limits { workers, drain_timeout: server.drain_timeout, stop_timeout: server.stop_timeout };

        // The pid file is written last, so that a second instance fails before it overwrites that of the first.
        let listeners = held.listeners.successor(config, workers)?;
        let logs = logs::open_all(config)?;
        let held_store = current.and_then(|current| current.store.as_ref());
        let store = match config.certificate_store().map(|path| StoreLock::take(&path, held_store)) {
            Some(Err(OpenError::InUse(error))) => bail!(error),
            // Other sites must be served even on a full disk, so the daemon reports any other error, and tries again.
            opened => opened.and_then(Result::ok),
        };
        let config_file = if let ConfigSource::File(file) = source { Some(&**file) } else { None };
        let sockets = held.successor(listeners, config, config_file)?;
        Ok((Self { number, loaded, logs, limits, store }, sockets))
    }

    /// Returns the path of each log file, with its index in `logs`.
    pub fn log_files(&self) -> impl Iterator<Item = (usize, &PathBuf)> {
        self.loaded.config().log.targets.iter().enumerate().filter_map(|(index, target)| match target {
            LogTarget::File(path) => Some((index, path)),
            LogTarget::Stdout | LogTarget::Stderr | LogTarget::Syslog(_) => None,
        })
    }

    /// Sends the master's lines to this generation's error log.
    pub fn redirect_log(&self, log: &mut MasterLog) {
        let config = &self.loaded.config().log;
        log.redirect(self.logs[config.error].as_fd(), &config.targets[config.error], config.level);
    }
}
