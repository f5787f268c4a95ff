//! Applies the new text of a password file, which the master sends as a sealed memfd.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use ipc::ToMaster;

use crate::{
    context::Worker,
    log::log,
    prepare::Passwords,
    runtime::{self, Lane},
};

/// A longer text is parsed in the offload pool.
const MAX_ON_LOOP: u64 = 64 << 10;

/// Puts the text in force, and then reports to the master, which sends no newer version before that.
///
/// If the text cannot be read, for example because the worker had no descriptor left to receive it, nobody gets in
/// until the master has sent it again.
pub fn update(worker: &'static Worker, path: PathBuf, text: Option<OwnedFd>) {
    runtime::spawn(async move {
        let passwords = parse(&path, text).await.unwrap_or_else(|error| {
            log!(Error, "cannot take in the changed password file {}, so nobody gets in: {error}", path.display());
            Passwords::default()
        });
        let version = passwords.version();
        let old = worker.prepared.passwords.replace(&path, Arc::new(passwords));
        // Freeing a large table takes too long for the loop.
        Lane::Cpu.detach(move || drop(old));
        worker.master.send(&ToMaster::PasswordsInForce { path, version });
    });
}

async fn parse(path: &Path, text: Option<OwnedFd>) -> io::Result<Passwords> {
    let file = File::from(text.ok_or_else(|| io::Error::other("the worker is out of descriptors"))?);
    let (length, path) = (file.metadata()?.len(), path.to_owned());
    let job = move || {
        let mut text = vec![0; length as usize];
        // All workers share the file's offset.
        file.read_exact_at(&mut text, 0)?;
        Ok(Passwords::parse(&path, &text).0)
    };
    if length <= MAX_ON_LOOP { job() } else { runtime::offload(Lane::Cpu, job).await.map_err(io::Error::other)? }
}
