//! The faults that are injected into the server and its apps while the clients run.

use std::{collections::HashSet, fs};

use crate::{
    WORKERS,
    apps::Apps,
    harness::{Process, Server, Signal, wait_gone, wait_until},
    ledger::{self, Ports},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Reload,
    Upgrade,
    KillWorker,
    /// Stops a worker with SIGSTOP. The master must notice, and kill it.
    FreezeWorker,
    KillApp,
}

impl Fault {
    pub fn inject(self, server: &Server, apps: &mut Apps) {
        match self {
            Self::Reload => command(server, "reload"),
            Self::Upgrade => command(server, "upgrade"),
            Self::KillWorker | Self::FreezeWorker => {
                let worker = freeze_worker(server);
                if self == Self::KillWorker {
                    worker.signal(Signal::SIGKILL);
                }
                wait_gone(&[worker]);
            }
            Self::KillApp => apps.kill_one(),
        }
    }
}

fn command(server: &Server, name: &str) {
    let outcome = server.cli(&[name]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
}

/// Stops a worker, and records its connections. Once it is stopped, they are exactly those that will die with it.
fn freeze_worker(server: &Server) -> Process {
    // A connection in the middle of a handover is in no process's descriptor table. Once a worker has replied to the
    // master, it has received all that were handed to it before.
    wait_until("the old workers to exit", || server.workers().len() == WORKERS);
    command(server, "status");
    let worker = fastrand::choice(server.workers()).unwrap();
    worker.pause();
    // One read of a /proc table that is changing may skip a row, so the table is read twice.
    ledger::killing_worker(&connections(worker) | &connections(worker));
    worker
}

/// The TCP connections and connected UDP sockets that a process holds.
pub fn connections(process: Process) -> HashSet<Ports> {
    let all = ["tcp", "udp"].into_iter().flat_map(|protocol| sockets(process, protocol));
    all.filter(|&(_, peer)| peer != 0).collect()
}

/// The ports of each socket of a protocol that a process holds.
pub fn sockets(process: Process, protocol: &str) -> Vec<Ports> {
    let mut held: HashSet<_> = process.descriptors().iter().map(|target| target.display().to_string()).collect();
    let port = |address: &str| u16::from_str_radix(address.split_once(':').unwrap().1, 16).unwrap();
    let table = fs::read_to_string(format!("/proc/net/{protocol}")).unwrap();
    let rows = table.lines().skip(1).map(|row| row.split_ascii_whitespace().collect::<Vec<_>>());
    // A table that is changing may repeat a row.
    let ours = rows.filter(|row| row[9] != "0" && held.remove(&format!("socket:[{}]", row[9])));
    ours.map(|row| (port(row[1]), port(row[2]))).collect()
}
