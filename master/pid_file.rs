//! Writes and removes `server.pid_file`.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process,
    rc::Rc,
};

use anyhow::{Context, Result};
use nix::fcntl::OFlag;

use crate::safe_path;

/// A pid file. It is removed on drop, unless another server has overwritten it.
pub struct PidFile(pub PathBuf);

impl PidFile {
    /// Writes this process's id to `path` unless it is there already. Reuses `held` if that has the same path.
    pub fn write(held: Option<&Rc<Self>>, path: &Path) -> Result<Rc<Self>> {
        if !is_ours(path) {
            let file = safe_path::create(path, OFlag::O_WRONLY | OFlag::O_TRUNC, 0o666);
            file.map_err(anyhow::Error::new)
                .and_then(|mut file| Ok(file.write_all(content().as_bytes())?))
                .with_context(|| format!("server.pid_file: cannot write {}", path.display()))?;
        }
        Ok(held.filter(|held| held.0 == path).cloned().unwrap_or_else(|| Self(path.into()).into()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if is_ours(&self.0) {
            _ = fs::remove_file(&self.0);
        }
    }
}

fn content() -> String {
    format!("{}\n", process::id())
}

fn is_ours(path: &Path) -> bool {
    path.is_file() && fs::read_to_string(path).is_ok_and(|found| found == content())
}
