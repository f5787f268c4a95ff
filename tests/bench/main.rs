//! Turnpike beside the installed peers: `cargo bench [-- WORKLOAD...]`.
//!
//! Each server has one worker on one core; the load and the upstream share another. The figure that counts is the
//! server's CPU time per request, because the load generator reaches its limit before a fast server does.

#[path = "../harness/mod.rs"]
pub mod harness;

mod client;
mod contender;
mod idle;
mod load;
mod race;
mod rig;
mod sites;
mod workload;

use anyhow::{Result, ensure};
use clap::{Parser, builder::PossibleValuesParser};

use crate::{
    contender::Contender,
    rig::Rig,
    workload::{Kind, WORKLOADS, Workload},
};

/// Measures Turnpike beside the installed peers.
///
/// Programs are found on PATH and in /usr/sbin. NGINX, H2O, LIGHTTPD, HAPROXY and TURNPIKE name other builds.
#[derive(Parser)]
struct Options {
    /// What to measure; with none, everything.
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workloads: Vec<String>,
    /// Measure only these servers.
    #[arg(long, value_delimiter = ',')]
    servers: Vec<Contender>,
    /// Rounds of one second for each server.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Connections that the idle workloads hold.
    #[arg(long, default_value_t = 9000, value_parser = clap::value_parser!(u16).range(1..))]
    idle: u16,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn contenders(&self, workload: &Workload) -> Vec<Contender> {
        let all = workload.peers.iter().copied().chain([Contender::Turnpike]);
        all.filter(|one| self.wants(one) && one.program().is_some()).collect()
    }

    fn wants(&self, contender: &Contender) -> bool {
        self.servers.is_empty() || self.servers.contains(contender)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let is_chosen = |workload: &&Workload| {
        options.workloads.is_empty() || options.workloads.iter().any(|name| name == workload.name)
    };
    let (idle, races): (Vec<_>, Vec<_>) =
        WORKLOADS.iter().filter(is_chosen).partition(|workload| workload.kind == Kind::Idle);
    let (sites, races): (Vec<_>, Vec<_>) = races.into_iter().partition(|workload| workload.kind == Kind::ManySites);

    let rig = Rig::new()?;
    for contender in Contender::ALL.into_iter().filter(|contender| options.wants(contender)) {
        match contender.version() {
            Some(version) => println!("{contender}: {version}"),
            None => println!("{contender}: missing, so left out; install it, or name it in {}", contender.variable()),
        }
    }

    let mut failures = 0;
    if !races.is_empty() {
        println!("\n{}", race::HEADING);
    }
    for workload in races {
        failures += race::run(&rig, workload, &options.contenders(workload), options.rounds.into())?;
    }
    for workload in sites.into_iter().filter(|_| options.wants(&Contender::Turnpike)) {
        println!("\n{}", sites::HEADING);
        failures += sites::run(&rig, workload, options.rounds.into())?;
    }
    if !idle.is_empty() {
        println!("\n{}", idle::HEADING);
    }
    for workload in idle {
        for contender in options.contenders(workload) {
            idle::run(&rig, workload, contender, options.idle.into())?;
        }
    }
    ensure!(failures == 0, "{failures} requests failed, so the figures of their rows do not hold");
    Ok(())
}
