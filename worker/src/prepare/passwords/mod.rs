//! The password files of a config. The master reads them, and sends each change to the workers.

mod crypt;
mod hash;
mod table;

use std::{
    io, mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use conf::{Config, FileRef, Report};
use foldhash::HashMap;

use crate::prepare::{Findings, preload};

pub use self::table::Passwords;

const MAX_MEBIBYTES: u64 = 64;

/// Every file that some `basic_auth` names, with its latest contents.
#[derive(Default)]
pub struct PasswordFiles(HashMap<PathBuf, Mutex<Arc<Passwords>>>);

impl PasswordFiles {
    pub(crate) fn read(config: &Config, report: &mut Report) -> Self {
        let mut files = Self::default();
        for auth in config.all_settings().filter_map(|settings| settings.basic_auth.as_ref()) {
            if !files.0.contains_key(&auth.file.path) {
                files.0.insert(auth.file.path.clone(), Mutex::new(Arc::new(load(&auth.file, config, report))));
            }
        }
        files
    }

    /// Reads the text of a password file. This blocks, so only the master calls it.
    pub fn read_text(path: &Path) -> io::Result<Vec<u8>> {
        preload::text(path, MAX_MEBIBYTES)
    }

    /// The path of each file, with the [`Passwords::version`] that is in force.
    pub fn versions(&self) -> Vec<(PathBuf, u64)> {
        self.0.iter().map(|(path, file)| (path.clone(), lock(file).version())).collect()
    }

    /// Puts new contents in force, and returns the old ones. A path that the config does not name is ignored.
    pub fn replace(&self, path: &Path, passwords: Arc<Passwords>) -> Option<Arc<Passwords>> {
        Some(mem::replace(&mut lock(self.0.get(path)?), passwords))
    }

    /// Returns the current users of a file. `path` must come from the config that these files were read for.
    pub(crate) fn get(&self, path: &Path) -> Arc<Passwords> {
        lock(&self.0[path]).clone()
    }
}

fn lock(file: &Mutex<Arc<Passwords>>) -> MutexGuard<'_, Arc<Passwords>> {
    file.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads a file at a start or reload, where a faulty line is an error in the config.
fn load(file: &FileRef, config: &Config, report: &mut Report) -> Passwords {
    let path = file.path.display();
    let text = match PasswordFiles::read_text(&file.path) {
        Ok(text) => text,
        Err(cause) => {
            report.push(config.error(file.origin, format!("cannot read the password file {path}: {cause}")));
            return Passwords::default();
        }
    };
    let (passwords, Findings { errors, warnings }) = Passwords::parse(&file.path, &text);
    let hint = format!("`htpasswd -B {path} USER` sets a password");
    report.extend(errors.into_iter().map(|error| config.error(file.origin, error).hint(&hint)));
    report.extend(warnings.into_iter().map(|warning| config.warning(file.origin, warning)));
    passwords
}
