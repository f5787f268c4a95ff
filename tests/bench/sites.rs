//! What many sites cost: CPU per request with [`SITES`] sites of 20 routes, beside one site with one route.

use std::fmt::Write;

use anyhow::Result;

use crate::{
    client::Client,
    contender::Contender,
    race::{median, round},
    rig::Rig,
    workload::{SITES, Workload},
};

pub const HEADING: &str = "\
| workload      | one site µs/request | all sites µs/request | to one site | memory MB | failed |
|---------------|--------------------:|---------------------:|------------:|----------:|-------:|";

/// The two servers take turns under the same load, which asks each host in turn. Returns how many requests failed.
pub fn run(rig: &Rig, workload: &Workload, rounds: usize) -> Result<u64> {
    let start = |workload: &Workload| {
        let server = rig.start(Contender::Turnpike, workload, None)?;
        Client::new(rig, workload)?.visit(&server.address())?;
        anyhow::Ok(server)
    };
    let (one, all) = (start(&workload.origin())?, start(workload)?);
    let pair = |_| Ok([round(rig, workload, &one)?, round(rig, workload, &all)?]);
    let pairs: Vec<_> = (0..rounds).map(pair).collect::<Result<_>>()?;

    let [cpu_of_one, cpu_of_all] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side].cpu_micros), 2));
    let ratio = median(pairs.iter().map(|[one, all]| all.cpu_micros / one.cpu_micros), 2);
    let failures = pairs.iter().flatten().map(|round| round.tally.failures).sum();
    let (name, memory) = (workload.name, all.memory() as f64 / 1e6);
    println!("| {name:13} | {cpu_of_one:>19} | {cpu_of_all:>20} | {ratio:>11} | {memory:9.1} | {failures:6} |");
    Ok(failures)
}

/// No two sites have a matcher in common, and the file comes from the last route, under the one root that all
/// share. No site is a default, so a request for any other host fails.
pub fn config() -> String {
    let mut text = String::new();
    for site in 0..SITES {
        let alias = if site == 0 { "'localhost'" } else { "" };
        let _ = writeln!(text, "[[site]]\nlisten = '127.0.0.1:$LISTEN'\nhosts = ['site{site}.test', {alias}]");
        for route in 0..19 {
            // The short ones cannot be ruled out by their length alone.
            let name = format!("{site:x}{}", char::from(b'g' + route));
            let matcher = match route {
                0..4 => format!("path = '/{name}'"),
                4..14 => format!("prefix = '/{name}'"),
                14..17 => format!("ext = ['a{name}', 'b{name}']"),
                _ => format!(r"regex = '^/{name}/(\d+)$'"),
            };
            let _ = writeln!(text, "[[site.route]]\n{matcher}\nrespond = 403");
        }
        text += "[[site.route]]\nroot = 'www'\n";
    }
    text
}
