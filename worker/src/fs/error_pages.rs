//! The files of `error_pages`. The master reads them, so that they are at hand when the disk is what has failed.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use conf::{Config, Report};
use foldhash::HashMap;

const MAX_LENGTH: u64 = 1 << 20;

/// Each file once, by its path.
pub struct ErrorPages(HashMap<PathBuf, Vec<u8>>);

impl ErrorPages {
    pub fn load(config: &Config, report: &mut Report) -> Self {
        let of_sites = config
            .sites
            .iter()
            .flat_map(|site| std::iter::once(&site.settings).chain(site.routes.iter().map(|route| &route.settings)));
        let mut pages = HashMap::default();
        for page in of_sites.chain([&config.defaults]).flat_map(|settings| &settings.error_pages) {
            let path = &page.file.path;
            if !pages.contains_key(path) {
                let bytes = read(path).unwrap_or_else(|error| {
                    let message = format!("cannot read the error page {}: {error}", path.display());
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

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    match fs::File::open(path)?.take(MAX_LENGTH + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_LENGTH => Ok(bytes),
        _ => Err(io::Error::other("it is longer than 1 MiB")),
    }
}
