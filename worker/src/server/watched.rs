//! Applies the new text of a watched file, which the master sends as a sealed memfd.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use ipc::{FileChange, FileState, ToMaster};

use crate::{
    context::Worker,
    log::log,
    prepare::{Contents, Prepared},
    runtime::{self, Lane},
};

/// A longer text is parsed in the offload pool.
const MAX_ON_LOOP: usize = 16 << 10;

/// Puts the change in force, and then reports to the master, which sends no newer version before that.
///
/// If the text cannot be read, for example because the worker had no descriptor left to receive it, the file counts as
/// missing until the master has sent it again.
pub fn update(worker: &'static Worker, change: FileChange, text: Option<OwnedFd>) {
    runtime::spawn(async move {
        let (prepared, file) = (worker.prepared, change.file.clone());
        let (version, contents) = parse(prepared, change, text).await.unwrap_or_else(|error| {
            log!(Error, "cannot take in the changed file {}, so it lets nobody in: {error}", file.path.display());
            let missing = FileChange { file: file.clone(), state: FileState::Missing, length: 0 };
            let contents = match prepared.kept_networks(&missing) {
                Some(kept) => Contents::Networks(kept),
                None => Contents::parse(&missing, b"", None).0,
            };
            (Prepared::file_version(missing.state, b""), contents)
        });
        if let Some(old) = prepared.put_in_force(&file, version, contents) {
            // Freeing a large table takes too long for the loop.
            Lane::Cpu.detach(move || drop(old));
        }
        worker.master.send(&ToMaster::FileInForce { file, version });
    });
}

/// Returns the version and the contents of a change.
async fn parse(prepared: &Prepared, change: FileChange, memfd: Option<OwnedFd>) -> io::Result<(u64, Contents)> {
    let kept = prepared.kept_networks(&change);
    let is_quick = change.length <= MAX_ON_LOOP && kept.is_none();
    let job = move || {
        let mut text = vec![0; change.length];
        if !text.is_empty() {
            let memfd = memfd.ok_or_else(|| io::Error::other("the worker is out of descriptors"))?;
            // All workers share the file's offset.
            File::from(memfd).read_exact_at(&mut text, 0)?;
        }
        Ok((Prepared::file_version(change.state, &text), Contents::parse(&change, &text, kept.as_deref()).0))
    };
    if is_quick { job() } else { runtime::offload(Lane::Cpu, job).await.map_err(io::Error::other)? }
}
