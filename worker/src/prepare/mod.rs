//! Reads and checks the files that a config names. This code runs in the master, which may be root, before it forks the
//! workers.

mod error_pages;
mod passwords;
mod pem;
mod preload;
mod private_files;
mod tls;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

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
    /// The number of worker processes.
    pub workers: usize,
    pub(crate) tls: Tls,
    pub(crate) error_pages: ErrorPages,
    pub(crate) private_files: PrivateFiles,
    /// The password files, which change while workers run.
    pub(crate) passwords: PasswordFiles,
}

impl Prepared {
    /// Reads the files. Adds any problems to `report`, and returns `None` if that holds an error.
    ///
    /// `as_worker` returns a guard. While it lives, the process has only the workers' rights to files.
    pub fn new<G>(config: Config, report: &mut Report, as_worker: impl Fn() -> io::Result<G>) -> Option<Self> {
        // This heeds the affinity mask and the cgroup's quota.
        let workers = config.server.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let tls = tls::load(&config, report);
        let passwords = PasswordFiles::read(&config, report);
        let private_files = private_files::find(&config);
        let error_pages = ErrorPages::load(&config, report, as_worker);
        (!report.has_errors()).then_some(Self { config, error_pages, private_files, workers, tls, passwords })
    }

    /// Returns the path of each password file, with the version that is in force.
    pub fn password_versions(&self) -> Vec<(PathBuf, u64)> {
        self.passwords.versions()
    }

    /// Reads a password file. This blocks, so only the master calls it.
    pub fn read_password_file(path: &Path) -> io::Result<Vec<u8>> {
        PasswordFiles::read_text(path)
    }

    /// Returns the version by which workers report a password file with this text.
    pub fn password_version(text: &[u8]) -> u64 {
        Passwords::version_of(text)
    }

    /// Parses the new text of a password file, and puts it in force in each of `configs` that names the file.
    pub fn replace_passwords<'a>(configs: impl Iterator<Item = &'a Self>, path: &Path, text: &[u8]) -> Findings {
        let (passwords, findings) = Passwords::parse(path, text);
        let passwords = Arc::new(passwords);
        configs.for_each(|prepared| drop(prepared.passwords.replace(path, passwords.clone())));
        findings
    }
}

#[cfg(test)]
impl Prepared {
    /// Prepares the config with this text, which must have no error.
    pub(crate) fn for_test(text: &str) -> &'static Self {
        let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        let (config, mut report) = conf::load(file.path()).unwrap();
        Box::leak(Box::new(Self::new(config, &mut report, || Ok(())).unwrap()))
    }
}
