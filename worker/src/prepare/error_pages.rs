//! The files of `error_pages`. The master reads them, so that they are at hand when the disk is what has failed.

use std::{
    io,
    path::{Path, PathBuf},
};

use conf::{Config, Report};
use foldhash::HashMap;

use crate::prepare::preload;

const MAX_MEBIBYTES: u64 = 1;

/// The contents of the error pages, by path.
pub struct ErrorPages(HashMap<PathBuf, Vec<u8>>);

impl ErrorPages {
    /// Reads each page with the workers' rights. A page often lies among a site's own files, where a link could
    /// otherwise publish what only root may read.
    pub fn load<G>(config: &Config, report: &mut Report, as_worker: impl Fn() -> io::Result<G>) -> Self {
        let mut pages = HashMap::default();
        for page in config.all_settings().flat_map(|settings| &settings.error_pages) {
            let path = &page.file.path;
            if !pages.contains_key(path) {
                let bytes =
                    as_worker().and_then(|_rights| preload::bytes(path, MAX_MEBIBYTES)).unwrap_or_else(|error| {
                        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
                        let hint = if is_denied { "; the workers' user (server.user) needs access" } else { "" };
                        let message = format!("cannot read the error page {}: {error}{hint}", path.display());
                        report.push(config.error(page.file.origin, message));
                        Vec::new()
                    });
                pages.insert(path.clone(), bytes);
            }
        }
        Self(pages)
    }

    pub fn get(&self, path: &Path) -> Option<&[u8]> {
        self.0.get(path).map(Vec::as_slice)
    }
}
