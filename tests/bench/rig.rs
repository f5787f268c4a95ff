//! Where the servers run: their files, their cores and their network.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, unshare},
    unistd::Pid,
};
use rustls::pki_types::CertificateDer;

use crate::{
    contender::Contender,
    harness::{Conn, Group, Process, Setup, Signal, free_port, noise, wait_for},
    realistic::{APP_PAGE, app_body, assets},
    workload::{MANY, Workload},
};

pub struct Rig {
    pub files: Setup,
    pub certificate: CertificateDer<'static>,
    server_core: usize,
    load_core: usize,
}

impl Rig {
    /// Creates the rig, and pins this process, and so all that it starts, to the load generator's core.
    pub fn new() -> Result<Self> {
        isolate_network()?;
        let allowed = sched_getaffinity(Pid::this())?;
        let cores: Vec<_> = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        let [server_core, load_core, ..] = cores[..] else { bail!("the benchmark needs two cores") };
        let mut only = CpuSet::new();
        only.set(load_core)?;
        sched_setaffinity(Pid::this(), &only)?;

        let files = Setup::new();
        for (name, kib) in [("1k.html", 1), ("16k.html", 16), ("100k.bin", 100), ("1m.bin", 1024)] {
            files.write(&format!("www/{name}"), noise(kib << 10));
        }
        for (name, size) in assets() {
            files.write(&format!("www/{name}"), noise(size));
        }
        files.write(&format!("www/{APP_PAGE}"), app_body());
        for n in 0..MANY {
            files.write(&format!("www/{n}.html"), noise(512 + n * 7 % 8192));
        }
        // The default key is ECDSA on P-256.
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let (cert, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let files = files.file("cert.pem", &cert).file("key.pem", &key).file("both.pem", cert + &key);
        Ok(Self { files, certificate: identity.cert.der().clone(), server_core, load_core })
    }

    /// Starts a server to be measured.
    pub fn start(&self, contender: Contender, workload: &Workload, origin: Option<&Running>) -> Result<Running> {
        self.start_on(&self.server_core.to_string(), contender, workload, origin)
    }

    /// Starts a server on both cores. On one core, the scheduler would even out the CPU time of its workers.
    pub fn start_on_both_cores(&self, contender: Contender, workload: &Workload) -> Result<Running> {
        self.start_on(&format!("{},{}", self.server_core, self.load_core), contender, workload, None)
    }

    /// Starts the upstream that all servers share: nginx if it is there, so that it stays the same from build to build.
    pub fn start_origin(&self, workload: &Workload) -> Result<Running> {
        let contender = if Contender::Nginx.program().is_some() { Contender::Nginx } else { Contender::Turnpike };
        self.start_on(&self.load_core.to_string(), contender, &workload.origin(), None)
    }

    fn start_on(
        &self,
        cores: &str,
        contender: Contender,
        workload: &Workload,
        origin: Option<&Running>,
    ) -> Result<Running> {
        let port = free_port();
        let config = contender
            .config(workload)
            .replace("$OWN", &format!("$DIR/{port}"))
            .replace("$LISTEN", &port.to_string())
            .replace("$ORIGIN", &origin.map_or(0, |origin| origin.port).to_string());
        let config = self.files.write(&format!("{port}.conf"), self.files.fill(&config));
        let output_name = format!("{port}.out");
        let output = File::create(self.files.path(&output_name))?;

        let mut command = Command::new("taskset");
        command.args(["-c", cores]).arg(contender.program().with_context(|| format!("{contender} is missing"))?);
        command.args(contender.arguments()).arg(config).stdout(output.try_clone()?).stderr(output);
        let mut running = Running { contender, port, group: Group::spawn(&mut command) };
        let is_up = wait_for("a server to listen", || match running.group.exit_status() {
            Some(_) => Some(false),
            None => Conn::try_open(&running.address()).ok().map(|_| true),
        });
        ensure!(is_up, "{contender} exited: {}", self.files.read(&output_name));
        Ok(running)
    }
}

/// Moves into a new network namespace, which has no other traffic and can do without BBR, whose pacing blurs the cost
/// of large transfers.
fn isolate_network() -> Result<()> {
    if let Err(error) = unshare(CloneFlags::CLONE_NEWNET) {
        println!("on the host's loopback, as there is no network namespace to be had ({error}); root gets one");
        return Ok(());
    }
    let status = Command::new("ip").args(["link", "set", "lo", "up"]).status().context("cannot run ip")?;
    ensure!(status.success(), "cannot bring loopback up");
    fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno").context("cannot choose the congestion control")
}

/// A running server, which is killed on drop.
pub struct Running {
    pub contender: Contender,
    port: u16,
    group: Group,
}

impl Running {
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The path of `$OWN.EXTENSION`.
    pub fn own_file(&self, rig: &Rig, extension: &str) -> PathBuf {
        rig.files.path(&format!("{}.{extension}", self.port))
    }

    pub fn cpu_time(&self) -> Duration {
        self.processes().map(Process::cpu_time).sum()
    }

    /// The PSS of all the server's processes, in bytes.
    pub fn memory(&self) -> usize {
        self.processes().map(Process::pss).sum()
    }

    pub fn descriptors(&self) -> usize {
        self.processes().map(|process| process.descriptors().len()).sum()
    }

    pub fn workers(&self) -> Vec<Process> {
        self.group.leader().children()
    }

    fn processes(&self) -> impl Iterator<Item = Process> {
        self.workers().into_iter().chain([self.group.leader()])
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // HAProxy's worker leaves the process group.
        for child in self.workers() {
            child.signal(Signal::SIGKILL);
        }
    }
}
