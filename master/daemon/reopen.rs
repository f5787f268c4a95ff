//! Reopens the log files, as after logrotate has moved them.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use ipc::ToWorker;

use super::Daemon;
use crate::{error::format_error, generation::Generation, logs};

impl Daemon {
    /// Gives every process new log descriptors, draining workers too. If a file cannot be opened, its old one stays in
    /// use.
    pub(super) fn reopen(&mut self) -> Result<(), String> {
        let own = self.current.iter().flat_map(Generation::log_files).map(|(_, path)| path);
        let paths: BTreeSet<_> = self.channels.info().flat_map(|info| &info.log_files).chain(own).cloned().collect();
        let failures: Vec<_> = paths.iter().filter_map(|path| self.reopen_file(path).err().map(format_error)).collect();
        self.current.iter().for_each(|current| current.redirect_log(&mut self.log));
        if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
    }

    fn reopen_file(&mut self, path: &Path) -> Result<()> {
        let file = logs::open(path)?;
        for pid in self.channels.pids(|info| info.log_files.iter().any(|own| own == path)) {
            self.channels.send(pid, &ToWorker::Reopen(path.to_string_lossy().into()), vec![file.try_clone()?]);
        }
        if let Some(current) = &mut self.current {
            let index = current.log_files().find(|(_, own)| *own == path).map(|(index, _)| index);
            if let Some(index) = index {
                current.logs[index] = file;
            }
        }
        Ok(())
    }
}
