//! What the master prepares for its workers, with its privileges, before it forks.

mod error_pages;
mod passwords;
mod pem;
mod preload;
mod private_files;
mod tls;

use std::{io, thread};

use conf::{Config, Report};

use crate::{fs::PrivateFiles, tls::Tls};

pub use self::{
    error_pages::ErrorPages,
    passwords::{Findings, PasswordFiles, Passwords},
};

/// A config, with the files that it names read and checked.
pub struct Prepared {
    /// The validated config.
    pub config: Config,
    /// How many workers run on it.
    pub workers: usize,
    pub(crate) tls: Tls,
    pub(crate) error_pages: ErrorPages,
    pub(crate) private_files: PrivateFiles,
    /// The password files, which change while workers run.
    pub passwords: PasswordFiles,
}

impl Prepared {
    /// Adds what is wrong to `report`, and gives `None` if that holds an error.
    ///
    /// While the guard that `as_worker` gives lives, the process has only the workers' rights to files.
    pub fn new<G>(config: Config, report: &mut Report, as_worker: impl Fn() -> io::Result<G>) -> Option<Self> {
        // This heeds the affinity mask and the cgroup's quota.
        let workers = config.server.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let tls = tls::load(&config, report);
        let passwords = PasswordFiles::read(&config, report);
        let private_files = private_files::find(&config);
        let error_pages = ErrorPages::load(&config, report, as_worker);
        (!report.has_errors()).then_some(Self { config, error_pages, private_files, workers, tls, passwords })
    }
}
