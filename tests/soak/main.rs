//! Every protocol at once through reloads, upgrades and kills, with every body checked:
//! `cargo test --test soak -- --nocapture`. It takes ten minutes, or `SOAK_SECONDS`.

#[path = "../harness/mod.rs"]
pub mod harness;

mod apps;
mod cache;
mod clients;
mod faults;
mod ledger;
mod streams;
mod transfer;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use apps::Apps;
use clients::Endpoints;
use faults::Fault;
use harness::{Authority, PATIENCE, Process, Server, Setup, free_address, wait_until};
use ledger::Ports;
use streams::Streams;

const WORKERS: usize = 2;
/// The most generations that run at once. The master keeps the UDP sockets for as many as ever have.
const MAX_GENERATIONS: usize = 12;
const BETWEEN_FAULTS: Duration = Duration::from_millis(700);
/// The growth in memory that is allowed for a worker, whose buffer pool and allocator keep their peak size.
const WORKER_SLACK: usize = 3 << 20;
const MASTER_SLACK: usize = 512 << 10;

const CONFIG: &str = "
    [server]
    workers = $WORKERS
    http3 = true
    [upstream.h1]
    servers = ['$APP0', '$APP1']
    [upstream.h2]
    servers = ['h2c://$APP2', 'h2c://$APP3']
    [upstream.https]
    servers = ['https://$APP4', 'https://$APP5']
    tls = { ca = 'ca.pem', name = 'localhost' }
    [upstream.php]
    servers = ['$APP6', '$APP7']
    [[site]]
    listen = '$ADDR'
    listen_tls = '$SECURE'
    tls = { cert = 'site.crt', key = 'site.key' }
    https_redirect = false
    [[site.route]]
    prefix = '/files'
    root = '.'
    [[site.route]]
    prefix = '/streamed'
    buffer_request = false
    proxy = 'h1'
    [[site.route]]
    prefix = '/spooled'
    buffer_response = true
    proxy = 'h1'
    [[site.route]]
    prefix = '/h2'
    proxy = 'h2'
    [[site.route]]
    prefix = '/https'
    proxy = 'https'
    [[site.route]]
    prefix = '/php'
    root = '.'
    php = 'php'
    [[site.route]]
    proxy = 'h1'
";

fn seconds() -> u64 {
    env::var("SOAK_SECONDS").map_or(600, |text| text.parse().expect("SOAK_SECONDS is not a number"))
}

#[test]
fn no_byte_is_wrong_only_kills_fail_requests_and_nothing_grows() {
    let percent = |share: u32| Duration::from_secs(seconds()) * share / 100;
    ledger::catch_panics();
    let mut soak = Soak::start();

    soak.run(percent(10), &[]);
    let (descriptors, master) = (soak.descriptors_at_rest(), soak.server.master().heap());
    soak.run(percent(30), &[Fault::Reload, Fault::Upgrade, Fault::KillWorker, Fault::KillApp]);
    // An upgrade gives the master a new heap, which would hide a leak.
    soak.run(percent(22), &[Fault::Reload, Fault::KillWorker, Fault::KillApp]);
    soak.run(percent(3), &[Fault::FreezeWorker]);

    // A leak in a worker shows only if that worker lives on.
    soak.run(percent(10), &[Fault::KillApp]);
    assert_eq!(soak.descriptors_at_rest(), descriptors);
    let workers: Vec<_> = soak.server.workers().into_iter().map(|worker| (worker, worker.heap())).collect();
    soak.run(percent(25), &[Fault::KillApp]);
    assert_eq!(soak.descriptors_at_rest(), descriptors);
    println!("descriptors of the master and each worker: {descriptors:?}");

    assert_flat("master", soak.server.master(), master, MASTER_SLACK);
    workers.into_iter().for_each(|(worker, before)| assert_flat("worker", worker, before, WORKER_SLACK));
    let deaths = soak.server.error_log().lines().filter(|line| line.contains("replacing")).count();
    assert_eq!(deaths, ledger::killed_workers(), "a worker has died by itself");
}

fn assert_flat(role: &str, process: Process, before: usize, slack: usize) {
    let after = process.heap();
    println!("memory of a {role}: {} KiB, then {} KiB", before >> 10, after >> 10);
    assert!(after <= before + slack, "the {role} has grown");
}

struct Soak {
    server: Server,
    apps: Apps,
    endpoints: Endpoints,
    streams: Streams,
}

impl Soak {
    fn start() -> Self {
        let (authority, secure) = (Authority::new("soak root"), free_address());
        let identity = authority.issue(&["localhost"]);
        let apps = Apps::start(identity.server_config(None));
        let mut setup = Setup::new().var("SECURE", &secure).var("WORKERS", WORKERS);
        setup = setup.identity("site", &identity).file("ca.pem", authority.pem()).file("index.php", "");
        for (index, address) in apps.addresses().enumerate() {
            setup = setup.var(&format!("APP{index}"), address);
        }
        for length in transfer::FILES {
            setup.write(&format!("files/{length}"), transfer::content(length, length));
        }
        let endpoints = Endpoints { plain: setup.address(), secure, tls: authority.client() };
        let (streams, setup) = Streams::start(setup, &authority);
        Self { server: setup.start(&[CONFIG, streams::CONFIG].concat()), streams, apps, endpoints }
    }

    /// Runs the clients for `time`, while faults of these kinds are injected in random order.
    fn run(&mut self, time: Duration, kinds: &[Fault]) {
        let (end, done, mut struck) = (Instant::now() + time, AtomicBool::new(false), Vec::new());
        thread::scope(|scope| {
            clients::spawn(scope, &self.endpoints, &done);
            self.streams.spawn_clients(scope, &done);
            ledger::must_succeed("a fault", || {
                while Instant::now() < end && ledger::is_clean() {
                    thread::sleep(BETWEEN_FAULTS);
                    if let Some(&fault) = fastrand::choice(kinds) {
                        fault.inject(&self.server, &mut self.apps);
                        struck.push(fault);
                    }
                }
            });
            done.store(true, Relaxed);
        });
        let counts = kinds.iter().map(|kind| (kind, struck.iter().filter(|&fault| fault == kind).count()));
        println!("{time:?} with {:?}", counts.collect::<Vec<_>>());
        ledger::audit();
    }

    /// Counts the descriptors of the master and each worker, once the idle upstream connections have closed.
    fn descriptors_at_rest(&self) -> Vec<usize> {
        wait_until("the old workers to exit", || self.server.workers().len() == WORKERS);
        let deadline = Instant::now() + PATIENCE;
        let processes = [vec![self.server.master()], self.server.workers()].concat();
        while let Some(left) = processes.iter().map(|&process| faults::connections(process)).find(|all| !all.is_empty())
        {
            assert!(Instant::now() < deadline, "connections are left: {left:?}");
            thread::sleep(Duration::from_millis(500));
        }
        processes.into_iter().map(|process| self.lasting_descriptors(process)).collect()
    }

    /// Counts a process's descriptors, except spare pipes, cached files and HTTP/3's sockets. Those vary, so they are only
    /// checked against their limits.
    fn lasting_descriptors(&self, process: Process) -> usize {
        let all = process.descriptors();
        let pipes = all.iter().filter(|target| target.to_string_lossy().starts_with("pipe:")).count();
        let files = all.iter().filter(|target| target.starts_with(self.server.path("files"))).count();
        let is_quic = |(port, _): &Ports| self.endpoints.secure.ends_with(&format!(":{port}"));
        let quic = faults::sockets(process, "udp").into_iter().filter(is_quic).count();
        assert!(pipes <= 32 && files <= transfer::FILES.len() && quic <= WORKERS * MAX_GENERATIONS, "{all:?}");
        all.len() - pipes - files - quic
    }
}
