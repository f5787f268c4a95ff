//! A worker from start to exit: it accepts connections, parks the idle ones, handles the master's messages, and drains.

mod accept;
mod adopt;
mod certificates;
mod connections;
mod control;
mod datagrams;
mod defer_accept;
mod drain;
mod handover;
mod idle_list;
mod quic;
mod snapshot;
#[cfg(test)]
mod tests;
mod tunnels;
mod watched;

use std::{io, os::fd::OwnedFd};

use conf::ListenerKind;
use connections::Connections;
use futures_lite::future;
use ipc::{Time, ToMaster, ToWorker, quic::SocketInfo};

use crate::{
    context::Worker,
    front::H3Listener,
    log::{self, log},
    master::MasterLink,
    net::Listener,
    prepare::Prepared,
    runtime::{self, spawn},
};

/// The arguments that the master passes to a worker after the fork.
pub struct Boot {
    /// The config and the files that it names.
    pub prepared: &'static Prepared,
    /// The worker's end of the socket pair to the master.
    pub channel: OwnedFd,
    /// Non-blocking listening sockets, each with its index into `Config::listeners`.
    pub listeners: Vec<(usize, OwnedFd)>,
    /// The UDP sockets for HTTP/3.
    pub quic_sockets: Vec<(SocketInfo, OwnedFd)>,
    /// Until when clients may remember that this server had HTTP/3.
    pub http3_announced_until: Time,
    /// One descriptor for each of `Log::targets`.
    pub logs: Vec<OwnedFd>,
    /// Messages that take effect before the first request: resolved names, health, rate limits and ticket keys.
    pub initial_messages: Vec<ToWorker>,
    /// For each of `logs`, its length if it ends in the middle of a line.
    pub torn_at: Vec<Option<u64>>,
}

/// Serves until the worker has drained, and returns its exit status. The caller must exit without running destructors.
pub fn run(boot: Boot) -> i32 {
    match runtime::block_on(boot.prepared.config.server.offload_threads, serve(boot)).flatten() {
        Ok(()) => 0,
        Err(error) => {
            eprint!("{}", ipc::log::error_line(conf::Level::Error, format_args!("a worker has failed: {error}")));
            1
        }
    }
}

async fn serve(
    Boot { prepared, channel, listeners, quic_sockets, http3_announced_until, logs, initial_messages, torn_at }: Boot,
) -> io::Result<()> {
    // Reseed after the fork, or all workers would generate the same request ids.
    fastrand::seed(u64::from(std::process::id()) << 40 ^ runtime::unix_time().as_nanos() as u64);
    prepared.private_files.add_logs(&logs);
    log::start(&prepared.config, logs, &torn_at)?;
    runtime::memory::set_limit(prepared.config.server.max_buffer_memory);
    let master = MasterLink::connect(channel)?;
    prepared.tls.warm_up();
    let worker = Worker::new(prepared, master);
    worker.upstreams.clusters.start();
    let connections = Connections::start(worker)?;
    let drain = drain::Drain::new(connections);
    // The master's state must be in effect from the first request on.
    initial_messages.into_iter().for_each(|message| control::handle(message, Vec::new(), connections, drain));
    while let Some((message, descriptors)) = master.try_receive() {
        control::handle(message, descriptors, connections, drain);
    }
    spawn(control::listen(connections, drain));
    let is_udp = |index: usize| prepared.config.listeners[index].kind == ListenerKind::Datagram;
    let udp_sockets = listeners.iter().filter(|(index, _)| is_udp(*index)).count();
    for (index, socket) in listeners {
        let listener = &prepared.config.listeners[index];
        match listener.kind {
            ListenerKind::Http | ListenerKind::Stream => {
                spawn(accept::run(Listener::new(socket), listener, connections))
            }
            ListenerKind::Datagram => connections.serve_udp(socket, listener, udp_sockets)?,
        }
    }
    let quic_listeners =
        quic_sockets.into_iter().map(|(info, socket)| H3Listener::new(worker, &connections.quic, socket, &info));
    let quic_listeners = quic_listeners.collect::<io::Result<Vec<_>>>()?;
    quic_listeners.iter().for_each(|listener| spawn(quic::run(listener, connections)));
    if !prepared.config.server.http3 {
        worker.clears_alt_svc_until.set(http3_announced_until);
    }
    master.send(&ToMaster::Ready);

    if let unfinished @ 1.. = drain.run().await {
        log!(Warn, "cut off {unfinished} connections that outlasted server.drain_timeout or server.stop_timeout");
        connections.cut_off_tunnels().await;
    }
    quic_listeners.iter().for_each(|listener| listener.close_all());
    // A stalled log may hold the worker up until the master kills it.
    snapshot::report_unasked(connections);
    log::close(drain::FLUSH_TIMEOUT).await;
    snapshot::report(connections);
    // If the master does not read its messages, the worker exits all the same.
    future::or(master.flushed(), runtime::sleep(drain::FLUSH_TIMEOUT)).await;
    Ok(())
}
