//! A worker from start to exit: it accepts connections, parks the idle ones, obeys the master, and drains.

mod accept;
mod adopt;
mod churn;
mod connections;
mod control;
mod drain;
mod handover;
mod idle_list;
mod measure;
mod passwords;

use std::{io, os::fd::OwnedFd};

use connections::Connections;
use futures_lite::future;
use ipc::{ToMaster, ToWorker};

use crate::{
    context::Worker,
    log::{self, log},
    master::MasterLink,
    net::Listener,
    prepare::Prepared,
    runtime::{self, spawn},
};

/// What a worker is forked with.
pub struct Boot {
    /// What it runs on.
    pub prepared: &'static Prepared,
    /// Its end of the socket pair to the master.
    pub channel: OwnedFd,
    /// Non-blocking listening sockets, each with its index into `Config::listeners`.
    pub listeners: Vec<(usize, OwnedFd)>,
    /// One for each of `Log::targets`.
    pub logs: Vec<OwnedFd>,
    /// What the master knows of names, health, limits and keys.
    pub greeting: Vec<ToWorker>,
    /// For each of `logs`, its length if it ends in the middle of a line.
    pub torn_at: Vec<Option<u64>>,
}

/// Serves until the worker has drained, and gives its exit status. The caller must exit without running destructors.
pub fn run(boot: Boot) -> i32 {
    match runtime::block_on(boot.prepared.config.server.offload_threads, live(boot)).flatten() {
        Ok(()) => 0,
        Err(error) => {
            eprint!("{}", ipc::log::error_line(conf::Level::Error, format_args!("a worker has failed: {error}")));
            1
        }
    }
}

async fn live(Boot { prepared, channel, listeners, logs, greeting, torn_at }: Boot) -> io::Result<()> {
    // Or else each worker would make the same request ids as the one it was forked beside.
    fastrand::seed(u64::from(std::process::id()) << 40 ^ runtime::unix_time().as_nanos() as u64);
    prepared.private_files.add_logs(&logs);
    log::start(&prepared.config.log, logs, &torn_at)?;
    runtime::memory::set_limit(prepared.config.server.max_buffer_memory);
    let master = MasterLink::connect(channel)?;
    prepared.tls.warm_up();
    let worker = Worker::new(prepared, master);
    worker.upstreams.clusters.start();
    let connections = Connections::start(worker)?;
    let drain = drain::Drain::new(connections);
    // What the master knows must hold from the first request on.
    greeting.into_iter().for_each(|order| control::handle(order, Vec::new(), connections, drain));
    while let Some((order, descriptors)) = master.try_receive() {
        control::handle(order, descriptors, connections, drain);
    }
    spawn(control::listen(connections, drain));
    for (index, socket) in listeners {
        spawn(accept::run(Listener::new(socket), &prepared.config.listeners[index], connections));
    }
    master.send(&ToMaster::Ready);

    if let unfinished @ 1.. = drain.run().await {
        log!(Warn, "cut off {unfinished} connections that outlasted server.drain_timeout or server.stop_timeout");
    }
    // A stalled log may hold the worker up until the master kills it.
    measure::report_news(connections);
    log::close(drain::LAST_WORDS).await;
    measure::report(connections);
    // Nothing is left to do about a master that does not listen.
    future::or(master.flushed(), runtime::sleep(drain::LAST_WORDS)).await;
    Ok(())
}
