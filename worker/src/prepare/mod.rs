//! Reads and checks the files that a config names. This code runs in the master, which may be root, before it forks the
//! workers.

mod certificate_files;
mod error_pages;
mod network_list;
mod passwords;
mod pem;
mod preload;
mod private_files;
mod revocation;
mod tls;
mod watched;

use std::{io, thread};

use conf::{Config, Report};

use crate::{fs::PrivateFiles, tls::Tls};

pub use self::{
    certificate_files::CertificateFiles,
    error_pages::ErrorPages,
    passwords::{PasswordFiles, Passwords},
    watched::{Contents, Findings},
};

/// A config, with the files that it names read and checked.
pub struct Prepared {
    /// The validated config.
    pub config: Config,
    /// The number of worker processes.
    pub workers: usize,
    pub(crate) tls: Tls,
    certificate_files: Vec<CertificateFiles>,
    acme_roots: Vec<ipc::Bytes>,
    pub(crate) error_pages: ErrorPages,
    pub(crate) private_files: PrivateFiles,
    /// The password files, which change while workers run.
    pub(crate) passwords: PasswordFiles,
    versions: watched::Versions,
}

impl Prepared {
    /// Reads the files. Adds any problems to `report`, and returns `None` if that holds an error.
    ///
    /// `as_worker` returns a guard. While it lives, the process has only the workers' rights to files.
    pub fn new<G>(config: Config, report: &mut Report, as_worker: impl Fn() -> io::Result<G>) -> Option<Self> {
        // This heeds the affinity mask and the cgroup's quota.
        let workers = config.server.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let tls::Loaded { tls, files: certificate_files, acme_roots } = tls::load(&config, report);
        let passwords = PasswordFiles::read(&config, report);
        let versions = watched::Versions::load(&config, &passwords, report);
        let private_files = private_files::find(&config);
        let error_pages = ErrorPages::load(&config, report, as_worker);
        (!report.has_errors()).then_some(Self {
            config,
            error_pages,
            private_files,
            workers,
            tls,
            certificate_files,
            acme_roots,
            passwords,
            versions,
        })
    }

    /// Returns each pair of certificate files that the config names.
    pub fn certificate_files(&self) -> &[CertificateFiles] {
        &self.certificate_files
    }

    /// Returns the certificates in `acme.ca`, in DER.
    pub fn acme_roots(&self) -> &[ipc::Bytes] {
        &self.acme_roots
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
