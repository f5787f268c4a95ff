//! Measures the memory that idle keep-alive connections cost a server.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    client::Client,
    contender::Contender,
    http3::{self, Http3Load},
    rig::{Rig, Running},
    workload::{Protocol, Workload},
};

pub const HEADING: &str = "\
| workload      | server   | connections | bytes each | memory MB | CPU µs/s |
|---------------|----------|------------:|-----------:|----------:|---------:|";

/// Prints the server's row. Memory is the PSS of all its processes, without the kernel's socket buffers.
pub fn run(rig: &Rig, workload: &Workload, contender: Contender, count: usize) -> Result<()> {
    let (server, client) = (rig.start(contender, workload, None)?, Client::new(rig, workload)?);
    // The first request causes one-time allocations, which must not count towards the connections.
    if workload.protocol == Protocol::Http3 {
        let (mut load, count) = (Http3Load::new(&client, &server.address()), count.min(http3::MAX_IDLE));
        load.open(1)?;
        let before = server.memory();
        load.open(count)?;
        print_row(workload, &server, before, count);
        return load.fetch_on_each();
    }
    let visit = || client.visit(&server.address());
    let _first = visit()?;
    let before = server.memory();
    let _held = (0..count).map(|_| visit()).collect::<Result<Vec<_>>>()?;
    print_row(workload, &server, before, count);
    ensure!(server.descriptors() > count, "{contender} did not keep its {count} connections");
    Ok(())
}

/// Measures a server that holds `count` more connections than when it had `before` bytes of memory.
fn print_row(workload: &Workload, server: &Running, before: usize, count: usize) {
    thread::sleep(Duration::from_secs(1));
    let cpu_before = server.cpu_time();
    thread::sleep(Duration::from_secs(1));
    let cpu = server.cpu_time().saturating_sub(cpu_before).as_micros();
    let (after, contender) = (server.memory(), server.contender);

    let (name, each, memory) = (workload.name, after.saturating_sub(before) / count, after as f64 / 1e6);
    println!("| {name:13} | {contender:8} | {count:11} | {each:10} | {memory:9.1} | {cpu:8} |");
}
