//! Measures latency at a fixed rate: half the capacity of the first server, which is nginx if it is installed.
//!
//! Each request counts from when it was due and not from when it was sent, so a stall is charged to all that it delays.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    iter, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::{
    contender::Contender,
    harness::{Conn, request},
    load::CONNECTIONS,
    race::median,
    rig::{Rig, Running},
    round::Round,
    workload::Workload,
};

pub const HEADING: &str = "\
| workload      | server   | requests/s | p50 µs | p99 µs | p99 to nginx |
|---------------|----------|-----------:|-------:|-------:|-------------:|";

const PATIENCE: Duration = Duration::from_secs(20);

/// Prints each server's medians. A request that fails ends the run.
pub fn run(rig: &Rig, workload: &Workload, contenders: &[Contender], rounds: usize) -> Result<()> {
    let origin = workload.proxy.then(|| rig.start_origin(workload)).transpose()?;
    let start = |&contender| rig.start(contender, workload, origin.as_ref());
    let servers: Vec<_> = contenders.iter().map(start).collect::<Result<_>>()?;
    let capacity = |server: &Running| {
        let result = Round::run(rig, workload, server)?.result;
        ensure!(result.failures == 0, "{} failed {} requests", server.contender, result.failures);
        Ok(result.per_second().ceil() as usize)
    };
    // A first round fills each server's caches and pools.
    servers.iter().try_for_each(|server| capacity(server).map(drop))?;
    let mut capacities = [capacity(&servers[0])?, capacity(&servers[0])?, capacity(&servers[0])?];
    capacities.sort_unstable();
    let rate = capacities[1].div_ceil(2);

    let mut results = vec![Vec::new(); servers.len()];
    for _ in 0..rounds {
        for (server, results) in iter::zip(&servers, &mut results) {
            let mut times = one_second(&server.address(), workload.file, rate)?;
            times.sort();
            results.push([50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6));
        }
    }

    let nginx = contenders.iter().position(|&it| it == Contender::Nginx).map_or(&[][..], |index| &results[index]);
    for (contender, results) in iter::zip(contenders, &results) {
        let [p50, p99] = [0, 1].map(|column| median(results.iter().map(|round| round[column]), 0));
        let ratio = median(iter::zip(results, nginx).map(|([_, own], [_, theirs])| own / theirs), 2);
        println!("| {:13} | {contender:8} | {rate:10} | {p50:>6} | {p99:>6} | {ratio:>12} |", workload.name);
    }
    Ok(())
}

/// Sends `rate` requests at even intervals, and returns their latencies. The loop spins, since no sleep is short
/// enough.
fn one_second(address: &str, file: &str, rate: usize) -> Result<Vec<Duration>> {
    let request = request(&format!("GET /{file}"), &[], "");
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let (mut sockets, mut length) = (Vec::new(), 0);
    for index in 0..CONNECTIONS {
        let mut conn = Conn::try_open(address)?;
        conn.try_send(&request)?;
        let answer = conn.read_response();
        ensure!(answer.status == 200, "{address} did not answer with {file}");
        // All of a server's responses to the same request have the same length.
        length = answer.head.len() + answer.body.len();
        sockets.push(conn.into_stream());
        epoll.add(&sockets[index], EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
    }

    let start = Instant::now();
    let mut schedule = (0..rate as u32).map(|n| start + Duration::from_secs(1) * n / rate as u32).peekable();
    let mut free: VecDeque<_> = (0..CONNECTIONS).collect();
    // For each connection: when its request was due, and how much of the answer has come.
    let mut waiting = [(start, 0); CONNECTIONS];
    let (mut times, mut events, mut answer) = (Vec::new(), [EpollEvent::empty(); CONNECTIONS], vec![0; length]);
    while times.len() < rate {
        ensure!(start.elapsed() < PATIENCE, "{address} did not keep up");
        while let Some(&index) = free.front()
            && let Some(due) = schedule.next_if(|&due| due <= Instant::now())
        {
            sockets[index].write_all(&request)?;
            waiting[index] = (due, 0);
            free.pop_front();
        }
        let count = epoll.wait(&mut events, EpollTimeout::ZERO)?;
        for index in events[..count].iter().map(|event| event.data() as usize) {
            let (due, received) = &mut waiting[index];
            let count = sockets[index].read(&mut answer)?;
            ensure!(count > 0 && (*received > 0 || answer.starts_with(b"HTTP/1.1 200")), "{address} failed a request");
            *received += count;
            if *received == length {
                times.push(due.elapsed());
                free.push_back(index);
            }
        }
        // The upstream shares this core, so the spin must yield.
        thread::yield_now();
    }
    Ok(times)
}
