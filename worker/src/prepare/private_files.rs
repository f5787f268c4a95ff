//! Finds the server's own files, which no client may download. The master can see them where a worker could not.

use std::path::{Path, PathBuf};

use conf::Config;

use crate::fs::PrivateFiles;

pub fn find(config: &Config) -> PrivateFiles {
    // Standard output and error hold the logs if they are redirected to files.
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].map(Path::new);
    let named = config.private_files.files.iter().map(PathBuf::as_path);
    let targets = named.clone().chain(streams).filter_map(|path| path.canonicalize().ok());
    let paths = targets.filter(|path| path.is_file()).chain(named.map(PathBuf::from)).collect();
    PrivateFiles::new(paths, config.private_files.includes.clone())
}
