//! Finds the server's own files, which no client may download. The master can see them where a worker could not.

use std::path::{Path, PathBuf};

use conf::{CERTIFICATE_STORE, Config};

use crate::fs::PrivateFiles;

pub fn find(config: &Config) -> PrivateFiles {
    // Standard output and error hold the logs if they are redirected to files.
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].map(Path::new);
    let named = config.private_files.files.iter().map(PathBuf::as_path);
    let targets = named.clone().chain(streams).filter_map(|path| path.canonicalize().ok());
    let paths = targets.filter(|path| path.is_file()).chain(named.map(PathBuf::from)).collect();
    // The certificate store stays private after the last automatic site is gone.
    let store = config.server.state_dir.iter().map(|dir| dir.path.join(CERTIFICATE_STORE));
    let stores = store.filter(|store| !config.managed_names.is_empty() || store.exists());
    let directories = stores.chain(config.cache_store().map(|cache| cache.dir.clone())).collect();
    PrivateFiles::new(paths, directories, config.private_files.includes.clone())
}
