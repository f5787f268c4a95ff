//! The faults that are injected into the server and its apps while the clients run.

use std::{fs, time::Instant};

use nix::{sys::signal::kill, unistd::Pid};

use crate::{
    apps::Apps,
    harness::{Server, Signal, wait_gone},
    ledger,
    resources::{connections, files_under},
    rig::{Rig, command},
    streams::TERMINATED,
};

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Reload,
    Upgrade,
    KillWorker,
    /// Stops a worker with SIGSTOP. The master must notice, and kill it.
    FreezeWorker,
    KillCacheHelper,
    KillCertificateHelper,
    KillApp,
    DrainApp,
    /// Renews the stream's certificate on request. The site's is left to its schedule.
    Renew,
    DeleteCacheFile,
}

impl Fault {
    pub fn inject(self, rig: &Rig, apps: &mut Apps) {
        let server = &rig.server;
        ledger::record_fault(&format!("{self:?}"));
        match self {
            Self::Reload => command(server, &["reload"]),
            Self::Upgrade => command(server, &["upgrade"]),
            Self::KillWorker => end_worker(rig, Some(Signal::SIGKILL)),
            Self::FreezeWorker => end_worker(rig, None),
            Self::KillCacheHelper => kill_helper(rig, "cache"),
            Self::KillCertificateHelper => kill_helper(rig, "certificate"),
            Self::KillApp => apps.kill_one(server),
            Self::DrainApp => apps.drain_one(server),
            Self::Renew => renew(rig),
            Self::DeleteCacheFile => {
                _ = fastrand::choice(files_under(&server.path("cache"))).map(|it| fs::remove_file(it.0))
            }
        }
    }

    fn count(self) -> usize {
        ledger::counted(&format!("{self:?}"))
    }
}

/// Stops a worker, and records its connections, which are then exactly those that will die with it. Without a `signal`,
/// it waits for the master to kill the worker.
fn end_worker(rig: &Rig, signal: Option<Signal>) {
    // A connection in the middle of a handover is in no process's descriptor table. Once a worker has replied to the
    // master, it has received all that were handed to it before.
    let worker = fastrand::choice(rig.settled_workers()).unwrap();
    rig.server.sync_workers();
    let stopped_at = Instant::now();
    worker.pause();
    // One read of a /proc table that is changing may skip a row, so the table is read twice.
    ledger::kill_worker(worker, stopped_at, &connections(worker) | &connections(worker), || {
        signal.into_iter().for_each(|signal| worker.signal(signal));
        wait_gone(&[worker]);
    });
}

/// Kills a helper, which excuses no failure.
fn kill_helper(rig: &Rig, kind: &str) {
    let helper = rig.helper(kind);
    // A helper from before an upgrade may have just exited.
    _ = kill(Pid::from_raw(helper.0.cast_signed()), Signal::SIGKILL);
    wait_gone(&[helper]);
}

fn renew(rig: &Rig) {
    let presented = || rig.endpoints.tls.certificate(&rig.endpoints.secure, TERMINATED).expect("no valid certificate");
    let old = presented();
    rig.helper("certificate");
    command(&rig.server, &["certs", "--renew", TERMINATED]);
    rig.server.sync_workers();
    assert!(presented() != old, "the old certificate is still in use after a renewal");
}

/// Fails the test if the error log reports the death of a process that no fault has killed.
pub fn assert_no_other_deaths(server: &Server) {
    let log = server.error_log();
    let lines = |words: [&str; 2]| log.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
    let kills = Fault::KillWorker.count() + Fault::FreezeWorker.count();
    assert_eq!(lines(["worker", "replacing it"]), kills, "a worker has died by itself");
    // The master does not log every one of a helper's deaths in quick succession.
    assert!(
        lines(["helper", "restarting it"]) <= Fault::KillCacheHelper.count() + Fault::KillCertificateHelper.count()
    );
    assert_eq!(lines(["helper", "restarting it"]), lines(["SIGKILL", "restarting it"]), "a helper has died by itself");
}
