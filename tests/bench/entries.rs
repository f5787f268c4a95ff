//! Measures the cost of a full response cache: Turnpike with a million stored responses, and with a thousand.

use std::{fs, process::Command, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use store::format::{self, Record};

use crate::{
    contender::Contender,
    harness::{Conn, Process, Signal, wait_for},
    race::median,
    rig::{Rig, Running},
    round::Round,
    workload::{HOT_ENTRIES, Kind, Workload},
};

pub const HEADING: &str = "\
| workload      |   entries | hot hit, µs | any entry, µs | helper, bytes/entry | scan, CPU s | failed |
|---------------|----------:|------------:|--------------:|--------------------:|------------:|-------:|";

/// How many seconds the helper may take to index the files.
const SCAN_SECONDS: usize = 1800;

/// Runs the two servers in turns. Returns how many requests failed.
pub fn run(rig: &Rig, workload: &Workload, rounds: usize, entries: usize) -> Result<u64> {
    let origin = rig.start_origin(workload)?;
    let mut stores = Vec::new();
    for count in [HOT_ENTRIES, entries.max(HOT_ENTRIES)] {
        let server = rig.start(Contender::Turnpike, workload, Some(&origin))?;
        let [empty, full] = populate(rig, workload, &server, count)?;
        let figures = (full.0.saturating_sub(empty.0) / count, full.1.as_secs_f64());
        stores.push((server, count, figures, [Vec::new(), Vec::new()]));
    }
    // From here on, a miss is a failed request.
    drop(origin);
    for side in 0..2 {
        for _ in 0..=rounds {
            for (server, count, _, results) in &mut stores {
                let kind = Kind::ManyEntries([HOT_ENTRIES, *count][side]);
                results[side].push(Round::run(rig, &Workload { kind, ..*workload }, server)?);
            }
        }
    }

    let mut all_failures = 0;
    for (_, count, (bytes, scan), results) in &stores {
        // The first round loads the hot entries.
        let [hot, any] = [0, 1].map(|side| median(results[side][1..].iter().map(Round::cpu_micros), 2));
        let (name, failures) = (workload.name, results.iter().flatten().map(|it| it.result.failures).sum::<u64>());
        println!("| {name:13} | {count:9} | {hot:>11} | {any:>13} | {bytes:19} | {scan:11.1} | {failures:6} |");
        all_failures += failures;
    }
    Ok(all_failures)
}

/// Stores the workload's file under `count` queries, by copying the first one's file, and has a new helper index them.
/// Returns the heap and the CPU time of the helper before and of the one after.
fn populate(rig: &Rig, workload: &Workload, server: &Running, count: usize) -> Result<[(usize, Duration); 2]> {
    let host = format!("Host: {}", server.address());
    let status = Conn::open(&server.address()).ask(&format!("GET /{}?0", workload.file), &[&host], "").status;
    ensure!(status == 200, "turnpike answered with {status}");
    wait_indexed(rig, server, 1)?;

    let dir = server.own_file(rig, "cache");
    let bytes = fs::read(fs::read_dir(&dir)?.next().context("nothing is stored")??.path())?;
    let (body, tail) = bytes.split_at(bytes.len() - format::tail_length(&bytes).context("the file has no tail")?);
    let (first, sum) = format::decode(tail).context("the tail is damaged")?;
    for number in 1..count {
        let url = format!("{}{number}", first.url.trim_end_matches('0'));
        let key = [&first.key[..first.key.len() - 1], number.to_string().as_bytes()].concat();
        let name = store::name::primary(&url, &key).to_string();
        fs::write(dir.join(name), [body, &format::encode(&Record { url, key, ..first.clone() }, sum)].concat())?;
    }

    let helper = || wait_for("the helper", || server.workers().into_iter().find(|it| it.title().contains("helper")));
    let usage = |helper: Process| (helper.heap(), helper.cpu_time());
    let before = usage(helper());
    helper().signal(Signal::SIGKILL);
    wait_indexed(rig, server, count)?;
    Ok([before, usage(helper())])
}

/// Waits until the helper knows the size of `count` files, each of which takes one block.
fn wait_indexed(rig: &Rig, server: &Running, count: usize) -> Result<()> {
    let mut status = Command::new(Contender::Turnpike.program().context("turnpike is missing")?);
    status.args(["status", "--json", "-c"]).arg(server.own_file(rig, "conf"));
    let mut is_indexed = |_| {
        thread::sleep(Duration::from_secs(1));
        let totals = status.output().ok().and_then(|it| serde_json::from_slice::<serde_json::Value>(&it.stdout).ok());
        totals.is_some_and(|totals| totals["response_cache"]["bytes"] == count * 4096)
    };
    ensure!((0..SCAN_SECONDS).any(&mut is_indexed), "the helper has not indexed {count} files");
    Ok(())
}
