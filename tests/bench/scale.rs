//! Measures the cost of scale: Turnpike with many sites or many idle connections, compared with Turnpike without them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use anyhow::{Result, ensure};
use socket2::{Domain, Socket, Type};

use crate::{
    client::Client,
    contender::Contender,
    harness::{Conn, Group},
    race::median,
    rig::{Rig, Running},
    round::Round,
    workload::{Kind, Workload},
};

pub const HEADING: &str = "\
| workload      | without, µs/request | with, µs/request | ratio | memory MB | failed |
|---------------|--------------------:|-----------------:|------:|----------:|-------:|";

/// The number of connections that one holder process keeps. They fit its descriptor limit and one source address's
/// ports.
const HELD_TOGETHER: usize = 5000;

/// Runs the two servers in turns under the same load. Returns how many requests failed.
pub fn run(rig: &Rig, workload: &Workload, rounds: usize, crowd: usize) -> Result<u64> {
    let start = |workload: &Workload| {
        let server = rig.start(Contender::Turnpike, workload, None)?;
        Client::new(rig, workload)?.visit(&server.address())?;
        anyhow::Ok(server)
    };
    let (small, large) = (start(&workload.plain())?, start(workload)?);
    let crowd = if workload.kind == Kind::Crowded { crowd } else { 0 };
    let descriptors = large.descriptors();
    let _holders = gather(&large, workload, crowd)?;
    let pair = |_| Ok([Round::run(rig, workload, &small)?, Round::run(rig, workload, &large)?]);
    let pairs: Vec<_> = (0..rounds).map(pair).collect::<Result<_>>()?;
    // The connection of the first visit may have been open still.
    ensure!(large.descriptors() + 1 >= descriptors + crowd, "turnpike did not keep its {crowd} connections");

    let [without, with] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side].cpu_micros()), 2));
    let ratio = median(pairs.iter().map(|[small, large]| large.cpu_micros() / small.cpu_micros()), 2);
    let failures = pairs.iter().flatten().map(|round| round.result.failures).sum();
    let (name, memory) = (workload.name, large.memory() as f64 / 1e6);
    println!("| {name:13} | {without:>19} | {with:>16} | {ratio:>5} | {memory:9.1} | {failures:6} |");
    Ok(failures)
}

/// Opens connections that each send one request, and leaves them to idle child processes that inherit the sockets.
fn gather(server: &Running, workload: &Workload, count: usize) -> Result<Vec<Group>> {
    let (address, target) = (server.address().parse::<SocketAddr>()?, format!("/{}", workload.file));
    let visit = |source: Ipv4Addr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_cloexec(false)?;
        socket.bind(&SocketAddr::from((source, 0)).into())?;
        socket.connect(&address.into())?;
        let mut conn = Conn::over(socket);
        ensure!(conn.get(&target).status == 200, "{address} did not answer with {target}");
        Ok(conn.into_stream())
    };
    let holder = |(first, n): (usize, u32)| {
        let source = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + n);
        let _sockets = (first..count).take(HELD_TOGETHER).map(|_| visit(source)).collect::<Result<Vec<_>>>()?;
        Ok(Group::spawn(Command::new("sleep").arg("3600")))
    };
    (0..count).step_by(HELD_TOGETHER).zip(0..).map(holder).collect()
}
