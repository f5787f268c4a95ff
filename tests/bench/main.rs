//! Turnpike beside the installed peers: `cargo bench [-- WORKLOAD...]`.
//!
//! Each server has one worker on one core; the load and the upstream share another. The figure that counts is the
//! server's CPU time per request, because the load generator reaches its limit before a fast server does.

#[path = "../harness/mod.rs"]
pub mod harness;

mod client;
mod contender;
mod entries;
mod http3;
mod idle;
mod load;
mod paced;
mod race;
mod realistic;
mod rig;
mod round;
mod scale;
mod sites;
mod spread;
mod wordpress;
mod workload;

use std::mem;

use anyhow::{Result, ensure};
use clap::{Parser, builder::PossibleValuesParser};

use crate::{
    contender::Contender,
    rig::Rig,
    workload::{Kind, WORKLOADS, Workload},
};

/// Measures Turnpike beside the installed peers.
///
/// Programs are found on PATH and in /usr/sbin. NGINX, H2O, LIGHTTPD, HAPROXY, CADDY and TURNPIKE name other builds.
/// NGINXH3 names an nginx with HTTP/3; `.ci/run setup` puts one, and Caddy, into target/ci/bin.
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
    /// Idle connections that `many-idle` holds.
    #[arg(long, default_value_t = 100_000)]
    crowd: usize,
    /// Responses that `cache-million` stores. Each takes 4 KiB in the temporary directory.
    #[arg(long, default_value_t = 1_000_000)]
    entries: usize,
    /// Ignored; `cargo bench` passes this flag.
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
    let rig = Rig::new()?;
    for contender in Contender::ALL.into_iter().filter(|contender| options.wants(contender)) {
        match contender.version() {
            Some(version) => println!("{contender}: {version}"),
            None => println!("{contender}: missing, so left out; install it, or name it in {}", contender.variable()),
        }
    }

    let is_chosen = |workload: &&Workload| {
        options.workloads.is_empty() || options.workloads.iter().any(|name| name == workload.name)
    };
    let (mut failures, mut last_heading) = (0, "");
    for workload in WORKLOADS.iter().filter(is_chosen) {
        let (contenders, rounds) = (options.contenders(workload), options.rounds.into());
        if contenders.is_empty() {
            continue;
        }
        let mut table = |heading| {
            if mem::replace(&mut last_heading, heading) != heading {
                println!("\n{heading}");
            }
        };
        match workload.kind {
            Kind::KeepAlive | Kind::ManyFiles | Kind::Assets | Kind::Post | Kind::Close | Kind::Handshake => {
                table(race::HEADING);
                failures += race::run(&rig, workload, &contenders, rounds)?;
            }
            Kind::Paced => {
                table(paced::HEADING);
                paced::run(&rig, workload, &contenders, rounds)?;
            }
            Kind::ManySites | Kind::Crowded => {
                table(scale::HEADING);
                failures += scale::run(&rig, workload, rounds, options.crowd)?;
            }
            Kind::ManyEntries(_) => {
                table(entries::HEADING);
                failures += entries::run(&rig, workload, rounds, options.entries)?;
            }
            Kind::WordPress => {
                table(wordpress::HEADING);
                failures += wordpress::run(&rig, workload, rounds)?;
            }
            Kind::Spread => {
                table(spread::HEADING);
                failures += spread::run(&rig, workload, rounds)?;
            }
            Kind::Idle => {
                table(idle::HEADING);
                contenders
                    .iter()
                    .try_for_each(|&contender| idle::run(&rig, workload, contender, options.idle.into()))?;
            }
        }
    }
    ensure!(failures == 0, "{failures} requests failed, so the figures of their rows do not hold");
    Ok(())
}
