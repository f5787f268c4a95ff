//! Measures CPU time per request. The servers take turns of one second, so that other load on the machine affects all
//! alike.

use anyhow::Result;

use crate::{client::Client, contender::Contender, rig::Rig, round::Round, workload::Workload};

pub const HEADING: &str = "\
| workload      | server   | CPU µs/request | to nginx | requests/s | p99 ms | memory MB | failed |
|---------------|----------|---------------:|---------:|-----------:|-------:|----------:|-------:|";

/// Prints each server's medians, and returns how many requests failed.
pub fn run(rig: &Rig, workload: &Workload, contenders: &[Contender], rounds: usize) -> Result<u64> {
    let origin = workload.proxy.then(|| rig.start_origin(workload)).transpose()?;
    let client = Client::new(rig, workload)?;
    let mut entrants = Vec::new();
    for &contender in contenders {
        let server = rig.start(contender, workload, origin.as_ref())?;
        client.visit(&server.address())?;
        entrants.push((server, Vec::new()));
    }
    for _ in 0..rounds {
        for (server, results) in &mut entrants {
            results.push(Round::run(rig, workload, server)?);
        }
    }

    let nginx = entrants
        .iter()
        .find(|(server, _)| matches!(server.contender, Contender::Nginx | Contender::NginxH3))
        .map_or(&[][..], |(_, results)| results);
    let mut all_failures = 0;
    for (server, results) in &entrants {
        let cpu = median(results.iter().map(Round::cpu_micros), 2);
        let ratio = median(results.iter().zip(nginx).map(|(own, theirs)| own.cpu_micros() / theirs.cpu_micros()), 2);
        let rate = median(results.iter().map(|round| round.result.per_second()), 0);
        let p99 = median(results.iter().filter_map(|round| Some(round.result.p99?.as_secs_f64() * 1e3)), 2);
        let memory = server.memory() as f64 / 1e6;
        let failures: u64 = results.iter().map(|round| round.result.failures).sum();
        let (name, contender) = (workload.name, server.contender);
        println!(
            "| {name:13} | {contender:8} | {cpu:>14} | {ratio:>8} | {rate:>10} | {p99:>6} | {memory:9.1} | {failures:6} |"
        );
        all_failures += failures;
    }
    Ok(all_failures)
}

/// Formats the median as a cell of the table.
pub fn median(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => "-".to_owned(),
        count => format!("{:.decimals$}", values[(count - 1) / 2].midpoint(values[count / 2])),
    }
}
