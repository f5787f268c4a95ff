//! The endpoints by which a running server is reached: its listeners, its control socket and its pid file.

use std::{
    io,
    path::{Path, PathBuf},
    rc::Rc,
};

use conf::{Config, FileRef, Report};
use serde::{Deserialize, Serialize};

use crate::{
    control::{ControlSocket, SavedControlSocket},
    inherited_fds::InheritedFds,
    listeners::{Listeners, SavedListeners},
    pid_file::PidFile,
};

/// The listeners, control socket and pid file of one generation. Unlike its config, they survive an upgrade.
#[derive(Default)]
pub struct Sockets {
    pub listeners: Listeners,
    pub control: Option<Rc<ControlSocket>>,
    pid_file: Option<Rc<PidFile>>,
}

/// [`Sockets`], as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
pub struct SavedSockets {
    pub listeners: SavedListeners,
    control: Option<SavedControlSocket>,
    pid_file: Option<PathBuf>,
}

impl Sockets {
    /// Builds the sockets of the next generation: adds the control socket and the pid file to its `listeners`, and
    /// reuses those of `self` where their paths are unchanged. Without a `config_file` there is no control socket.
    pub fn successor(&self, listeners: Listeners, config: &Config, config_file: Option<&Path>) -> Result<Self, Report> {
        let report = |file: Option<&FileRef>, error: anyhow::Error| {
            Report::from(config.error(file.map(|file| file.origin).unwrap_or_default(), format!("{error:#}")))
        };
        let configured = config.server.control_socket.as_ref();
        let control = match config_file {
            Some(file) => ControlSocket::successor(self.control.as_ref(), file, configured.map(|it| &*it.path))
                .map_err(|error| report(configured, error))?,
            None => None,
        };
        let write = |file: &FileRef| {
            PidFile::write(self.pid_file.as_ref(), &file.path).map_err(|error| report(Some(file), error))
        };
        Ok(Self { listeners, control, pid_file: config.server.pid_file.as_ref().map(write).transpose()? })
    }

    pub fn save<'a>(&'a self, fds: &mut InheritedFds<'a>) -> SavedSockets {
        SavedSockets {
            listeners: self.listeners.save(fds),
            control: self.control.as_ref().map(|control| control.save(fds)),
            pid_file: self.pid_file.as_ref().map(|file| file.0.clone()),
        }
    }

    pub fn restore(saved: SavedSockets) -> io::Result<Self> {
        Ok(Self {
            listeners: Listeners::restore(saved.listeners)?,
            control: saved.control.map(ControlSocket::restore).transpose()?.map(Rc::new),
            pid_file: saved.pid_file.map(|path| PidFile(path).into()),
        })
    }
}
