//! PostgreSQL under pgbench, while the workers are replaced.

use std::{fs, os::unix::process::CommandExt, path::PathBuf, process::Command};

use nix::unistd::User;

use super::{daemon, output};
use crate::harness::*;

/// Returns a command for one of the server's programs, which refuse to run as root.
fn as_postgres(setup: &Setup, program: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed");
    let path: PathBuf = versions.map(|version| version.unwrap().path().join("bin").join(program)).max().unwrap();
    let (user, mut command) = (User::from_name("postgres").unwrap().unwrap(), Command::new(path));
    command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).current_dir(setup.open_dir("db"));
    command
}

#[test]
fn pgbench_fails_no_transaction_through_twenty_reloads_and_an_upgrade() {
    let port = free_port();
    let setup = Setup::new().var("DB", port).env("PGHOST", "127.0.0.1").env("PGUSER", "postgres");
    let created = as_postgres(&setup, "initdb").args(["--no-sync", "--auth=trust", "data"]).output().unwrap();
    assert!(created.status.success(), "{created:?}");
    let mut postgres = as_postgres(&setup, "postgres");
    postgres.args(["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
    let _postgres =
        daemon(postgres.stderr(fs::File::create(setup.path("postgres.log")).unwrap()), &format!("127.0.0.1:{port}"));
    let server = setup.start("[[stream]]\nlisten = '$ADDR'\nproxy = $DB\n[server]\nworkers = 2");
    wait_until("the database to start", || server.shell("pg_isready -p $PORT").code == Some(0));
    output(&server, "pgbench -p $PORT --initialize --quiet");
    let query = |sql: &str| output(&server, &format!("psql -p $DB -Atc \"{sql}\""));
    let sessions = || query("select pid from pg_stat_activity where application_name = 'pgbench' order by pid");

    // pgbench ends at SIGALRM as it does when its time is over, with its report.
    let mut pgbench = Command::new("pgbench");
    pgbench.env("PGUSER", "postgres").args(["-h", "127.0.0.1", "-n", "-c", "8", "-T", "600", "-R", "300", "-p"]);
    let mut pgbench =
        Group::spawn(pgbench.arg(server.port().to_string()).stdout(fs::File::create(server.path("report")).unwrap()));
    let first = wait_for("pgbench to connect", || Some(sessions()).filter(|pids| pids.lines().count() == 8));
    for command in [["reload"; 10].as_slice(), &["upgrade"], &["reload"; 10]].concat() {
        let (old, done) = (server.workers(), query("select count(*) from pgbench_history"));
        assert_eq!(server.cli(&[command]).code, Some(0));
        wait_gone(&old);
        wait_until("further transactions", || query("select count(*) from pgbench_history") != done);
    }
    assert_eq!(sessions(), first);
    pgbench.leader().signal(Signal::SIGALRM);
    assert!(wait_for("pgbench to end", || pgbench.exit_status()).success());
    assert!(server.read("report").contains("number of failed transactions: 0 "), "{}", server.read("report"));
}
