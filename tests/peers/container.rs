//! The master as a container runs it: as PID 1, and on only some of the machine's cores.

use std::process::Command;

use crate::harness::*;

const CONFIG: &str = "[server]\nworkers = 'auto'\n[[site.route]]\nrespond = 200";

#[test]
fn as_the_first_process_the_master_reaps_orphans_and_obeys_signals() {
    let mut server = Setup::new().program(&["unshare", "--pid", "--fork", "--mount-proc", BINARY]).start(CONFIG);
    server.wait_error("[1] started");
    let master = server.master().children()[0];
    let children = || std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", master.0)).unwrap();
    let workers = children();

    let orphaning = ["--target", &master.0.to_string(), "--pid", "sh", "-c", "sleep 600 &"];
    assert!(Command::new("nsenter").args(orphaning).status().unwrap().success());
    let orphan = master.children().into_iter().find(|child| child.status("Name").unwrap() != "turnpike");
    orphan.expect("the master inherits it").signal(Signal::SIGKILL);
    wait_until("the orphan to be reaped", || children() == workers);

    for (signal, done) in [(Signal::SIGHUP, "[1] reloaded"), (Signal::SIGUSR2, "[1] upgraded")] {
        master.signal(signal);
        server.wait_error(done);
        assert_eq!(server.get("/").status, 200);
    }
    master.signal(Signal::SIGTERM);
    assert!(server.wait_exit().success());
}

#[test]
fn auto_heeds_the_affinity_mask() {
    let allowed = Process(std::process::id()).status("Cpus_allowed_list").unwrap();
    let first = allowed.split(['-', ',']).next().unwrap();
    Setup::new().program(&["taskset", "--cpu-list", first, BINARY]).start(CONFIG).wait_error("with 1 worker,");
}
