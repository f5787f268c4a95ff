//! `server.sandbox`: confines a child process with Landlock.

use std::path::Path;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus,
    path_beneath_rules,
};

/// Whether a config asks for a sandbox that the kernel lacks, has turned off, or denies to this container.
pub fn is_missing(server: &conf::Server) -> bool {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    server.sandbox && required.handle_access(AccessFs::Execute).and_then(Ruleset::create).is_err()
}

/// The only place in which a confined child may write.
#[derive(Clone, Copy)]
pub enum Writable<'a> {
    /// The files in this directory.
    Files(&'a Path),
    /// The files in this directory, and new directories too.
    Tree(&'a Path),
}

/// Forbids this thread, and those that it starts, to execute anything or to write outside `writable`, as far as the
/// kernel supports. Logs that are already open, or that the master opens later, stay writable.
pub fn enter(writable: Writable<'_>) -> Result<RulesetStatus, RulesetError> {
    // Later ABI versions count connecting to a unix socket as a write, and a proxy must be able to connect.
    let writing = AccessFs::from_write(ABI::V3);
    let files = AccessFs::WriteFile | AccessFs::MakeReg | AccessFs::RemoveFile | AccessFs::Truncate;
    let (dir, rights) = match writable {
        Writable::Files(dir) => (dir, files),
        Writable::Tree(dir) => (dir, files | AccessFs::MakeDir),
    };
    let rules = Ruleset::default().handle_access(writing | AccessFs::Execute)?.create()?;
    Ok(rules.add_rules(path_beneath_rules([dir], rights))?.restrict_self()?.ruleset)
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::net::{UnixListener, UnixStream},
        process::Command,
        thread,
    };

    use super::*;

    #[test]
    fn a_worker_may_read_connect_and_spool_but_not_write_elsewhere_or_execute() {
        let [spool, site] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [page, socket, planted] = ["page", "app.sock", "planted"].map(|name| site.path().join(name));
        fs::write(&page, "page").unwrap();
        let _app = UnixListener::bind(&socket).unwrap();
        let confined = || {
            assert_ne!(
                enter(Writable::Files(spool.path())).unwrap(),
                RulesetStatus::NotEnforced,
                "this test needs a kernel with Landlock"
            );
            fs::read(&page).unwrap();
            UnixStream::connect(&socket).unwrap();
            tempfile::tempfile_in(&spool).unwrap();
            let tries = [fs::write(&page, ""), fs::write(&planted, ""), Command::new("true").status().map(drop)];
            assert_eq!(tries.map(|tried| tried.is_err()), [true; 3]);
        };
        thread::scope(|scope| scope.spawn(confined).join().unwrap());
    }
}
