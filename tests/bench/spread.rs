//! How evenly the kernel shares connections, and so the work, among workers.

use std::{iter, thread, time::Duration};

use anyhow::Result;

use crate::{client::Client, contender::Contender, harness::Process, load, race::median, rig::Rig, workload::Workload};

pub const HEADING: &str = "\
| workload      | workers | busiest: % of connections | busiest: % of CPU | failed |
|---------------|--------:|--------------------------:|------------------:|-------:|";

/// Runs rounds that each open new connections. Returns how many requests failed.
pub fn run(rig: &Rig, workload: &Workload, rounds: usize) -> Result<u64> {
    let server = rig.start_on_both_cores(Contender::Turnpike, workload)?;
    Client::new(rig, workload)?.visit(&server.address())?;
    let workers = server.workers();
    let read = |gauge: fn(Process) -> f64| workers.iter().copied().map(gauge).collect::<Vec<_>>();
    let descriptors = || read(|worker| worker.descriptors().len() as f64);
    let cpu = || read(|worker| worker.cpu_time().as_secs_f64());

    let (mut shares, mut failures) = (Vec::new(), 0);
    let unloaded = descriptors();
    for _ in 0..rounds {
        let cpu_before = cpu();
        let (result, loaded) = thread::scope(|scope| {
            let load = scope.spawn(|| load::wrk(rig, workload, &server.address(), Duration::from_secs(1)));
            thread::sleep(Duration::from_millis(500));
            let loaded = descriptors();
            (load.join().unwrap(), loaded)
        });
        failures += result?.failures;
        shares.push([largest_share(&unloaded, &loaded), largest_share(&cpu_before, &cpu())]);
    }

    let [connections, cpu] = [0, 1].map(|column| median(shares.iter().map(|share| share[column]), 0));
    println!("| {:13} | {:7} | {connections:>25} | {cpu:>17} | {failures:6} |", workload.name, workers.len());
    Ok(failures)
}

/// Returns the largest worker's share of the total growth, in percent.
fn largest_share(before: &[f64], after: &[f64]) -> f64 {
    let growth = || iter::zip(before, after).map(|(before, after)| after - before);
    100.0 * growth().fold(0.0, f64::max) / growth().sum::<f64>()
}
