//! Upgrades keep the pid and lose nothing, and a binary that would fail is never executed by the master.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    thread,
};

use crate::{
    daemon::{busy, saying, started, status, title},
    harness::*,
    reload::{ask_all, idle},
};

/// Starts the server through a symlink, as a deploy would.
fn deployed() -> Setup {
    let setup = Setup::new().program(&["$DIR/turnpike"]);
    deploy(&setup, BINARY);
    setup
}

fn deploy(setup: &Setup, binary: impl AsRef<Path>) {
    symlink(binary, setup.path("next")).unwrap();
    fs::rename(setup.path("next"), setup.path("turnpike")).unwrap();
}

fn deploy_script(setup: &Setup, name: &str, script: &str) {
    // A file that this process writes may be open in another test's fork, and then cannot be executed.
    let source = setup.write("script", script);
    assert!(std::process::Command::new("cp").arg(source).arg(setup.path(name)).status().unwrap().success());
    fs::set_permissions(setup.path(name), Permissions::from_mode(0o755)).unwrap();
    deploy(setup, name);
}

#[test]
fn upgrades_keep_the_pid_every_request_and_every_idle_connection() {
    let server = started(deployed(), &saying("first", 2));
    let (load, mut clients) = (Load::on(&server.address()), idle(&server, 100));
    for (round, workers) in [4, 1, 3, 2, 2].into_iter().enumerate() {
        let old = server.workers();
        server.configure(&saying(&format!("round {round}"), workers));
        let outcome = server.cli(&["upgrade"]);
        assert!(outcome.code == Some(0) && outcome.stdout.contains("upgraded"), "{outcome:?}");
        wait_gone(&old);
        assert!(ask_all(&mut clients).iter().all(|answer| answer.text() == format!("round {round}")));
    }
    load.finish();
    assert_eq!(status(&server)["pid"], server.master().0);
    assert_eq!(title(server.master()), server.fill("turnpike: master, generation 6 ($DIR/turnpike.toml)"));
}

#[test]
fn usr2_executes_what_the_path_leads_to_now() {
    let server = started(deployed(), &saying("${RELEASE:-old}", 1));
    deploy_script(&server, "release-2", &format!("#!/bin/sh\nRELEASE=new exec {BINARY} \"$@\"\n"));
    server.signal(Signal::SIGUSR2);
    server.wait_error("upgraded");
    assert_eq!(server.get("/").text(), "new");
}

#[test]
fn the_new_binary_is_called_and_answers_as_in_every_release() {
    let server = started(deployed(), &saying("ok", 1));
    let script = format!(
        "#!/bin/sh\necho \"$@\" >>calls\n[ $2 = --rehearse ] || exec {BINARY} \"$@\"\n{BINARY} \"$@\" | tee -a calls\n"
    );
    deploy_script(&server, "recorder", &script);
    assert_eq!(server.cli(&["upgrade"]).code, Some(0));
    let calls = server.read("calls");
    let descriptor = calls.strip_prefix("take-over --rehearse\nready to take over\ntake-over ");
    assert!(descriptor.is_some_and(|number| number.trim_end().parse::<u32>().is_ok()), "{calls}");
}

#[test]
fn a_broken_binary_leaves_the_old_one_serving() {
    let server = started(deployed(), &saying("old", 1));
    let (worker, load) = (server.worker(), Load::on(&server.address()));
    let refused = |cause: &str| {
        let outcome = server.cli(&["upgrade"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
        assert_eq!(server.workers(), [worker]);
    };
    deploy(&server, "missing");
    refused("No such file");
    for (name, script, cause) in [
        ("truncated", "\x7fELF", "turnpike"),
        ("failing", "#!/bin/sh\necho no libssl >&2; exit 127\n", "no libssl"),
        ("crashing", "#!/bin/sh\nkill -KILL $$\n", "SIGKILL"),
        ("stranger", "#!/bin/sh\nexit 0\n", "does not answer as Turnpike does"),
        ("estranged", &format!("#!/bin/sh\necho 999 | {BINARY} \"$@\"\n"), "cannot take over from state of version"),
        ("vanishing", &format!("#!/bin/sh\nrm turnpike; exec {BINARY} \"$@\"\n"), "No such file"),
    ] {
        deploy_script(&server, name, script);
        refused(cause);
    }
    server.reload(&saying("reloaded", 1));
    deploy(&server, BINARY);
    assert_eq!(server.cli(&["upgrade"]).code, Some(0));
    load.finish();
}

#[test]
fn a_config_that_the_new_binary_cannot_run_stops_the_upgrade_before_the_exec() {
    let taken = TcpListener::bind(free_address()).unwrap();
    let server = started(deployed().var("TAKEN", taken.local_addr().unwrap()), &saying("old", 1));
    let elsewhere = "[[site]]\nlisten = '$TAKEN'\n[[site.route]]\nrespond = 200";
    for (config, cause) in [("[server]\nwrokers = 1", "wrokers"), (elsewhere, "address is in use")] {
        server.configure(config);
        let outcome = server.cli(&["upgrade"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
    }
    // Only the master that loaded the running config can fork a worker on it.
    server.worker().signal(Signal::SIGKILL);
    server.wait_error("replacing");
    assert_eq!(server.get("/").text(), "old");
}

#[test]
fn the_new_master_looks_after_draining_workers_and_the_files_it_inherits() {
    let (mut server, request) = busy(deployed(), "[server]\npid_file = 'pid'");
    let oldest = server.workers();
    (0..2).for_each(|_| assert_eq!(server.cli(&["upgrade"]).code, Some(0)));
    assert_eq!(status(&server)["workers"][0]["pid"], oldest[0].0);
    let mut client = request.finish();
    wait_gone(&oldest);
    assert_eq!(client.get("/").status, 200);
    server.signal(Signal::SIGTERM);
    assert!(server.wait_exit().success());
    assert!(!server.path("pid").exists() && !server.path("control.sock").exists());
}

#[test]
fn commands_that_cross_an_upgrade_are_all_answered_and_leak_no_descriptor() {
    let server = started(deployed(), &saying("ok", 2));
    let settled = || {
        wait_until("the old workers to be reaped", || status(&server)["workers"].as_array().unwrap().len() == 2);
        server.master().descriptors().len()
    };
    let (before, load) = (settled(), Load::on(&server.address()));
    thread::scope(|scope| {
        for command in ["upgrade", "reload", "status", "reopen", "upgrade"] {
            let server = &server;
            scope.spawn(move || {
                for outcome in (0..4).map(|_| server.cli(&[command])) {
                    assert_eq!(outcome.code, Some(0), "{command}: {outcome:?}");
                }
            });
        }
    });
    load.finish();
    assert_eq!(settled(), before);
}

#[test]
fn health_states_and_rate_limits_outlive_an_upgrade() {
    let (sick, well) = (App::listen().answer(|_| reply(500, &[], "sick")), App::listen().saying("well"));
    // After the upgrade `fails` is so high that the health checks could not mark the backend as down again.
    let config = |fails| {
        format!(
            "[upstream.app]\nservers = ['$SICK', '$WELL']\nhealth = {{ path = '/', every = '1s', fails = {fails} }}
            [[site.route]]\npath = '/rare'\nrate_limit = {{ rate = '1/h', burst = 1 }}\nrespond = 200
            [[site.route]]\nproxy = 'app'"
        )
    };
    let server = started(deployed().var("SICK", sick.address()).var("WELL", well.address()), &config(1));
    let only_well = || (0..6).all(|_| server.get("/").text() == "well");
    wait_until("the verdict", only_well);
    wait_until("the limit", || server.get("/rare").status == 429);

    let old = server.workers();
    server.configure(&config(1000));
    for _ in 0..2 {
        assert_eq!(server.cli(&["upgrade"]).code, Some(0));
        wait_gone(&old);
    }
    assert!(only_well());
    assert_eq!(server.get("/rare").status, 429);
}
