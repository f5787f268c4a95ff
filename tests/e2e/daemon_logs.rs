//! Log rotation, and logs that block or are full.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    os::unix::fs::OpenOptionsExt,
};

use nix::{sys::stat::Mode, unistd::mkfifo};

use crate::{
    daemon::{busy, saying, started},
    harness::*,
};

/// Makes a named pipe, and holds it open without reading.
fn unread_pipe(setup: &Setup) -> File {
    mkfifo(&setup.path("pipe"), Mode::S_IRWXU).unwrap();
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(setup.path("pipe")).unwrap()
}

#[test]
fn a_rotation_under_load_moves_every_process_and_loses_or_tears_no_line() {
    let (mut server, request) = busy(Setup::new(), "[log]\naccess = 'hits'\nerror = 'errors'\n[server]\nworkers = 2");
    assert_eq!(server.cli(&["reload"]).code, Some(0));
    let (address, mut sent) = (server.address(), 0);
    let load = Load::default().with(move || {
        assert_eq!(Conn::open(&address).get(&format!("/n{sent}")).status, 200);
        sent += 1;
    });
    for round in 0..3 {
        load.progress();
        for name in ["hits", "errors"] {
            fs::rename(server.path(name), server.path(&format!("{name}.{round}"))).unwrap();
        }
        server.signal(Signal::SIGUSR1);
        server.wait_line("errors", "reopened");
    }
    let holds_old =
        |process: &Process| process.descriptors().iter().any(|path| path.extension().is_some_and(|e| e.len() == 1));
    wait_until("every process to move", || !server.workers().iter().chain([&server.master()]).any(holds_old));
    let sent = load.finish();
    request.finish();
    server.signal(Signal::SIGTERM);
    server.wait_exit();

    assert!(server.read("hits").contains("/slow"), "the draining worker writes to the new file");
    let all = ["hits.0", "hits.1", "hits.2", "hits"].map(|name| server.read(name)).concat();
    assert!(all.lines().all(|line| line.starts_with("127.0.0.1 ") && line.ends_with('"')), "{all}");
    let targets: BTreeSet<_> = all.lines().map(|line| line.split(' ').nth(6)).collect();
    assert_eq!((all.lines().count(), targets.len()), (sent + 1, sent + 1));
}

#[test]
fn a_replacement_worker_writes_to_the_reopened_log() {
    let server = started(Setup::new(), &format!("[log]\naccess = 'hits'\n{}", saying("ok", 1)));
    fs::rename(server.path("hits"), server.path("hits.1")).unwrap();
    assert_eq!(server.cli(&["reopen"]).code, Some(0));
    server.worker().signal(Signal::SIGKILL);
    server.wait_error("replacing");
    server.get("/later");
    server.wait_line("hits", "/later");
}

#[test]
fn a_log_that_cannot_be_reopened_is_reported_and_kept() {
    let server =
        started(Setup::new().file("logs/hits", ""), &format!("[log]\naccess = 'logs/hits'\n{}", saying("ok", 1)));
    fs::rename(server.path("logs"), server.path("moved")).unwrap();
    let outcome = server.cli(&["reopen"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("logs/hits"), "{outcome:?}");
    server.get("/later");
    server.wait_line("moved/hits", "/later");
}

#[test]
fn requests_go_on_when_the_access_log_is_full_or_unread_and_the_loss_is_reported() {
    for log in ["/dev/full", "pipe"] {
        let setup = Setup::new();
        let _pipe = unread_pipe(&setup);
        let mut server = started(setup, &format!("[log]\naccess = '{log}'\n{}", saying("ok", 1)));
        let (mut client, target) = (server.connect(), format!("/{}", "x".repeat(4000)));
        let batch = request(&format!("GET {target}"), &[], "").repeat(50);
        // The loop logs up to 20 MB, far more than a worker buffers for one log.
        for _ in (0..100).take_while(|_| !server.error_log().contains("dropped")) {
            client.send(&batch);
            (0..50).for_each(|_| assert_eq!(client.read_response().status, 200));
        }
        server.wait_error("dropped");
        assert_eq!(client.get("/").status, 200);
        server.signal(Signal::SIGTERM);
        assert!(server.wait_exit().success());
    }
}

#[test]
fn the_master_goes_on_when_nobody_reads_its_standard_error() {
    let setup = Setup::new().program(&["/bin/sh", "-c", "exec \"$@\" 2>pipe", "sh", BINARY]);
    let mut pipe = unread_pipe(&setup);
    let server = started(setup, &saying("old", 1));
    server.configure(&(0..200).map(|n| format!("unknown_key_{n} = '{}'\n", "x".repeat(200))).collect::<String>());
    (0..10).for_each(|_| assert_eq!(server.cli(&["reload"]).code, Some(1)));
    server.reload(&saying("new", 1));
    assert_eq!(server.get("/").text(), "new");

    let mut read = Vec::new();
    wait_until("the loss to be reported", || {
        _ = pipe.read_to_end(&mut read);
        String::from_utf8_lossy(&read).contains("the master dropped")
    });
}

#[test]
fn a_pipe_without_a_reader_is_an_error_and_not_a_wait() {
    let server = started(Setup::new(), &saying("ok", 1));
    mkfifo(&server.path("pipe"), Mode::S_IRWXU).unwrap();
    server.configure(&format!("[log]\naccess = 'pipe'\n{}", saying("ok", 1)));
    assert!(server.cli(&["reload"]).stderr.contains("cannot open the log file"));
}

#[test]
fn a_log_is_reopened_in_a_directory_whose_name_is_not_utf8() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let setup = Setup::new();
    let latin1 = setup.dir().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&latin1).unwrap();
    std::os::unix::fs::symlink(&latin1, setup.path("link")).unwrap();
    setup.configure("[log]\naccess = 'hits'\n[[site.route]]\nrespond = 200");
    fs::copy(setup.path("turnpike.toml"), latin1.join("turnpike.toml")).unwrap();
    let program = ["sh", "-c", "cd link && exec \"$0\" \"$@\"", BINARY];
    let server = setup.program(&program).start_exactly(&["run", "-c", "turnpike.toml"]);
    server.wait_error("started");

    fs::rename(latin1.join("hits"), latin1.join("hits.1")).unwrap();
    assert_eq!(server.cli(&["reopen"]).code, Some(0));
    server.get("/later");
    server.wait_line("link/hits", "/later");
}
