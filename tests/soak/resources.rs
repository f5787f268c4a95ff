//! Measures the server's descriptors, memory and disk space, and checks that they end flat.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use crate::{
    harness::{PATIENCE, Process, Server, wait_until},
    ledger::Ports,
    rig::{CACHE_SIZE, Rig, WORKERS, command},
    transfer::FILES,
};

/// The most generations that run at once. The master keeps the UDP sockets for as many as ever have.
const MAX_GENERATIONS: usize = 12;
/// The growth in memory that is allowed for a worker, whose buffer pool and allocator keep their peak size.
const WORKER_SLACK: usize = 3 << 20;
/// The same for the master and each helper.
const SLACK: usize = 512 << 10;
/// The growth that is allowed on disk, where a name's record of renewals varies in length.
const DISK_SLACK: u64 = 1 << 10;

/// What the server holds while it has no clients.
pub struct Usage {
    /// The master comes first.
    processes: Vec<ProcessUsage>,
    /// The number and the total length of the files in the server's directories, after a purge of the whole cache.
    disk: (usize, u64),
}

struct ProcessUsage {
    role: &'static str,
    process: Process,
    descriptors: usize,
    heap: usize,
}

impl Usage {
    /// Waits until the idle upstream connections have closed, and measures. This empties the cache.
    pub fn at_rest(rig: &Rig) -> Self {
        let mut roles = vec![("master", rig.server.master())];
        roles.extend(rig.settled_workers().into_iter().map(|worker| ("worker", worker)));
        roles.iter().for_each(|&(_, process)| wait_disconnected(process));
        roles.extend([("cache helper", rig.helper("cache")), ("certificate helper", rig.helper("certificate"))]);
        let disk = disk_at_rest(&rig.server);
        let measure = |(role, process): (_, Process)| ProcessUsage {
            role,
            process,
            descriptors: lasting_descriptors(rig, process),
            heap: process.heap(),
        };
        Self { processes: roles.into_iter().map(measure).collect(), disk }
    }
}

/// Compares the `last` usage with the `first`. The children's memory is compared with `warm`, since when they have lived.
pub fn assert_flat(first: &Usage, warm: &Usage, last: &Usage) {
    let mut grown = Vec::new();
    for ((first, warm), last) in first.processes.iter().zip(&warm.processes).zip(&last.processes) {
        let ProcessUsage { role, process, descriptors, heap } = *last;
        assert_eq!(warm.process, process, "the {role} has been replaced");
        let before = if role == "master" { first.heap } else { warm.heap };
        println!(
            "{role}: {} descriptors, then {descriptors}; {} KiB, then {}",
            first.descriptors,
            before >> 10,
            heap >> 10
        );
        if descriptors != first.descriptors {
            grown.push(format!("the descriptors of the {role}: {:?}", process.descriptors()));
        }
        if heap > before + if role == "worker" { WORKER_SLACK } else { SLACK } {
            grown.push(format!("the memory of the {role}"));
        }
    }
    println!("files and their bytes: {:?}, then {:?}", first.disk, last.disk);
    if last.disk.0 > first.disk.0 || last.disk.1 > first.disk.1 + DISK_SLACK {
        grown.push("the files".into());
    }
    assert!(grown.is_empty(), "these have grown: {grown:#?}");
}

/// Fails the test if the cache holds more than `cache_size`.
pub fn assert_cache_fits(server: &Server) {
    let size = || files_under(&server.path("cache")).iter().map(|(_, length)| length).sum::<u64>();
    // A listing is no snapshot: it may have both an evicted file and the one that has taken its space.
    wait_until("the cache to fit its size", || size() <= CACHE_SIZE);
}

/// Purges the cache, and returns the number and the total length of the files that are left.
fn disk_at_rest(server: &Server) -> (usize, u64) {
    let all = || ["cache", "spool", "state"].map(|dir| files_under(&server.path(dir))).concat();
    let is_partial = |path: &Path| path.extension().is_some_and(|it| it == "filling" || it == "tmp");
    command(server, &["purge", "--all"]);
    wait_until("the partial files to go", || !all().iter().any(|(path, _)| is_partial(path)));
    let files = all();
    (files.len(), files.iter().map(|(_, length)| length).sum())
}

/// Lists the files in a directory and below it, with their lengths.
pub fn files_under(dir: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let found = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    found.flat_map(|(path, it)| if it.is_dir() { files_under(&path) } else { vec![(path, it.len())] }).collect()
}

fn wait_disconnected(process: Process) {
    let deadline = Instant::now() + PATIENCE;
    while let Some(left) = Some(connections(process)).filter(|all| !all.is_empty()) {
        assert!(Instant::now() < deadline, "{} still has the connections {left:?}", process.title());
        thread::sleep(Duration::from_millis(500));
    }
}

/// Counts a process's descriptors, except spare pipes, cached static files, HTTP/3's sockets and the pooled connections
/// to the authority. Those vary, so they are only checked against their limits. A deleted file that is still open counts,
/// so its disk space cannot leak unseen.
fn lasting_descriptors(rig: &Rig, process: Process) -> usize {
    let count = || {
        thread::sleep(Duration::from_millis(100));
        let all = process.descriptors();
        let pipes = all.iter().filter(|target| target.to_string_lossy().starts_with("pipe:")).count();
        let files = all.iter().filter(|target| target.starts_with(rig.server.path("files"))).count();
        let is_quic = |(port, _): &Ports| rig.endpoints.secure.ends_with(&format!(":{port}"));
        let quic = sockets(process, "udp").into_iter().filter(is_quic).count();
        let pooled = connections(process).len();
        assert!(pipes <= 32 && files <= FILES.len() && quic <= WORKERS * MAX_GENERATIONS && pooled <= 8, "{all:?}");
        all.len() - pipes - files - quic - pooled
    };
    // A scheduled renewal may be under way, whose files and connections come and go. The median ignores those.
    let mut counts = [(); 3].map(|()| count());
    counts.sort_unstable();
    counts[1]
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
