//! Measures a real WordPress with and without the manual's one-second cache. All its processes share one core with wrk.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{harness::WordPress, load, race::median, rig::Rig, workload::Workload};

pub const HEADING: &str = "\
| workload      | cache | requests/s | CPU µs/request, with PHP and MariaDB | failed |
|---------------|-------|-----------:|-------------------------------------:|-------:|";

/// A round spans several refreshes of the page.
const ROUND: Duration = Duration::from_secs(5);

/// Runs both configs in turns. Returns how many requests failed.
pub fn run(rig: &Rig, workload: &Workload, rounds: usize) -> Result<u64> {
    if !WordPress::is_installed() {
        println!("{}: Debian's wordpress is missing, so left out", workload.name);
        return Ok(0);
    }
    let cached = WordPress::config(1);
    let plain: String = cached.split_inclusive('\n').filter(|line| !line.starts_with("cache =")).collect();
    let site = WordPress::start(&cached);
    let mut sides = [("none", plain, Vec::new()), ("1 s", cached, Vec::new())];
    for _ in 0..rounds {
        for (_, config, results) in &mut sides {
            site.server.reload(config);
            // This request waits behind those that the last round has left in PHP's queue.
            ensure!(site.ask("GET /", &["Cache-Control: no-cache"], "").status == 200, "WordPress does not answer");
            let before = site.cpu_time();
            let result = load::wrk(rig, workload, &site.server.address(), ROUND)?;
            results.push((site.cpu_time().saturating_sub(before), result));
        }
    }

    let mut all_failures = 0;
    for (cache, _, results) in &sides {
        let rate = median(results.iter().map(|(_, result)| result.per_second()), 0);
        let cpu = median(results.iter().map(|(cpu, result)| cpu.as_secs_f64() * 1e6 / result.requests as f64), 1);
        let (name, failures) = (workload.name, results.iter().map(|(_, result)| result.failures).sum::<u64>());
        println!("| {name:13} | {cache:5} | {rate:>10} | {cpu:>36} | {failures:6} |");
        all_failures += failures;
    }
    Ok(all_failures)
}
