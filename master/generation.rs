//! What the master holds for one config. A new generation shares what it can with the current one, so dropping
//! either of them closes and removes just what the other does not use.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    rc::Rc,
};

use anyhow::Result;
use conf::{FileRef, LogTarget, Report};
use serde::{Deserialize, Serialize};

use crate::{
    control::{self, ControlSocket},
    listeners::{self, Listeners},
    logs::{self, Journal},
    pid_file::PidFile,
    source::{Loaded, Source},
    supervisor::Terms,
    upgrade::Bequest,
};

/// A config that workers can be forked on.
pub struct Generation {
    pub number: u64,
    pub loaded: Rc<Loaded>,
    /// One for each of the config's log targets.
    pub logs: Vec<OwnedFd>,
    pub terms: Terms,
}

/// Where the server can be found. Unlike a [`Generation`], this outlives an upgrade.
#[derive(Default)]
pub struct Presence {
    pub listeners: Listeners,
    pub control: Option<Rc<ControlSocket>>,
    pid_file: Option<Rc<PidFile>>,
}

/// A [`Presence`] on its way through an upgrade.
#[derive(Serialize, Deserialize)]
pub struct Legacy {
    pub listeners: listeners::Legacy,
    control: Option<control::SocketLegacy>,
    pid_file: Option<PathBuf>,
}

impl Generation {
    /// Loads the config and opens all that it names, beside what is `held`.
    pub fn prepare(source: &Source, number: u64, held: &Presence) -> Result<(Self, Presence)> {
        let loaded = Rc::new(source.load()?);
        let (config, server) = (&loaded.plan.config, &loaded.plan.config.server);
        let workers = loaded.plan.workers;
        let terms = Terms { workers, drain_timeout: server.drain_timeout, stop_timeout: server.stop_timeout };

        // The pid file comes last: a second instance must fail before it overwrites that of the first.
        let listeners = held.listeners.successor(config, workers)?;
        let logs = logs::open_all(config)?;
        let blame = |file: Option<&FileRef>, error: anyhow::Error| {
            Report::from(config.error(file.map(|file| file.origin).unwrap_or_default(), format!("{error:#}")))
        };
        let placed = server.control_socket.as_ref();
        let control = match source {
            Source::File(file) => ControlSocket::succeed(held.control.as_ref(), file, placed.map(|it| &*it.path))
                .map_err(|error| blame(placed, error))?,
            Source::Serve { .. } | Source::Proxy { .. } => None,
        };
        let write = |file: &FileRef| {
            PidFile::write(held.pid_file.as_ref(), &file.path).map_err(|error| blame(Some(file), error))
        };
        let pid_file = server.pid_file.as_ref().map(write).transpose()?;
        Ok((Self { number, loaded, logs, terms }, Presence { listeners, control, pid_file }))
    }

    /// Each log file, with its index in `logs`.
    pub fn log_files(&self) -> impl Iterator<Item = (usize, &PathBuf)> {
        self.loaded.plan.config.log.targets.iter().enumerate().filter_map(|(index, target)| match target {
            LogTarget::File(path) => Some((index, path)),
            LogTarget::Stdout | LogTarget::Stderr => None,
        })
    }

    /// Sends the master's lines to this generation's error log.
    pub fn direct(&self, journal: &mut Journal) {
        let log = &self.loaded.plan.config.log;
        journal.redirect(self.logs[log.error].as_fd(), log.level);
    }
}

impl Presence {
    pub fn legacy<'a>(&'a self, bequest: &mut Bequest<'a>) -> Legacy {
        Legacy {
            listeners: self.listeners.legacy(bequest),
            control: self.control.as_ref().map(|control| control.legacy(bequest)),
            pid_file: self.pid_file.as_ref().map(|file| file.0.clone()),
        }
    }

    pub fn resume(legacy: Legacy) -> io::Result<Self> {
        Ok(Self {
            listeners: Listeners::resume(legacy.listeners)?,
            control: legacy.control.map(ControlSocket::resume).transpose()?.map(Rc::new),
            pid_file: legacy.pid_file.map(|path| PidFile(path).into()),
        })
    }
}
