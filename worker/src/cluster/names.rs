//! Keeps the addresses of the upstreams' host names up to date.
//!
//! Each name is looked up once, however many upstreams use it. A few tasks work through the names as they fall due,
//! so thousands of them cannot overflow the offload pool. A name that a request waits for goes ahead of the others.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, VecDeque},
    io,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use conf::{Address, Config, Timeouts};
use foldhash::HashMap;
use futures_lite::future;
use ipc::{
    Resolved, ToMaster,
    metrics::{OutOfService, ServerHealth, ServerState},
};
use socket2::{Domain, Socket, Type};

use super::{Cluster, Server, ServerPools};
use crate::{
    lifecycle::Phase,
    log::log,
    net::Endpoint,
    runtime::{self, Event, Lane, Time},
};

/// The interval between lookups of a name that has no address or refuses connections, whatever `resolve_every` says.
const RETRY_EVERY: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 256;
/// How many scheduled lookups may run at once. The lane's other threads are kept for lookups that requests wait for.
const BACKGROUND_TASKS: usize = 4;

/// The host names of all upstreams, and the schedule of their lookups.
#[derive(Default)]
pub struct Resolver {
    hosts: Vec<Host>,
    by_name: HashMap<&'static str, usize>,
    /// Indices into `hosts`, by the time of their next lookup. Urgent and running lookups are not listed.
    schedule: RefCell<BTreeSet<(Time, usize)>>,
    urgent: RefCell<VecDeque<usize>>,
    changed: Event,
}

/// One host name, with its addresses and the upstreams that use it.
#[derive(Default)]
struct Host {
    name: &'static str,
    uses: Vec<HostUse>,
    /// The shortest `resolve_every` of the upstreams that use the name.
    every: Duration,
    /// The addresses from the last successful lookup, with port zero.
    addresses: RefCell<Vec<SocketAddr>>,
    /// Why the last lookup failed, if it did.
    error: RefCell<Option<String>>,
    /// Whether the name has addresses, or its first lookup has failed.
    is_settled: Cell<bool>,
    looked_up: Cell<Time>,
    /// The time of the next lookup, which is the name's key in `schedule`.
    due: Cell<Time>,
}

/// An entry of an upstream's `servers` that names a host.
struct HostUse {
    upstream: usize,
    entry: usize,
    port: u16,
}

impl Resolver {
    pub fn new(config: &'static Config) -> Self {
        let mut resolver = Self::default();
        for (index, upstream) in config.upstreams.iter().enumerate() {
            for (entry, server) in upstream.servers.iter().enumerate() {
                let Address::Name(name, port) = &server.address else { continue };
                let host = *resolver.by_name.entry(name).or_insert_with(|| {
                    resolver.hosts.push(Host { name, every: Duration::MAX, ..Host::default() });
                    resolver.hosts.len() - 1
                });
                let host = &mut resolver.hosts[host];
                host.every = host.every.min(upstream.resolve_every);
                host.uses.push(HostUse { upstream: index, entry, port: *port });
            }
        }
        resolver.schedule.replace((0..resolver.hosts.len()).map(|index| (Time::default(), index)).collect());
        resolver
    }

    /// Spawns the tasks that look names up, and that pass the answers to `clusters`.
    pub fn start<P: ServerPools>(&'static self, clusters: &'static [Cluster<P>]) {
        for number in 0..self.hosts.len().min(Lane::NAME_THREADS) {
            runtime::spawn(async move {
                loop {
                    let index = self.changed.wait_for(|| self.next(number < BACKGROUND_TASKS)).await;
                    let host = &self.hosts[index];
                    host.refresh(clusters).await;
                    let is_known = !host.addresses.borrow().is_empty();
                    host.due.set(runtime::now() + if is_known { host.every } else { host.every.min(RETRY_EVERY) });
                    self.schedule.borrow_mut().insert((host.due.get(), index));
                    self.changed.notify();
                }
            });
        }
    }

    /// Adopts an earlier worker's addresses for a name, until this worker has resolved it itself.
    pub fn inherit<P: ServerPools>(&self, Resolved { host, addresses }: Resolved, clusters: &[Cluster<P>]) {
        if let Some(&index) = self.by_name.get(host.as_str()) {
            self.hosts[index].set_addresses(addresses, clusters);
            self.hosts[index].settle(clusters);
        }
    }

    /// Returns the next name to look up. With `background` that includes scheduled names, and arms a timer for the
    /// first.
    fn next(&self, background: bool) -> Option<usize> {
        self.urgent.borrow_mut().pop_front().or_else(|| {
            let mut schedule = self.schedule.borrow_mut();
            schedule.first().filter(|(due, _)| background && runtime::poll_until(*due).is_ready())?;
            schedule.pop_first().map(|(_, index)| index)
        })
    }

    /// Moves a name ahead of the schedule, unless its lookup is urgent or running already.
    fn expedite(&self, index: usize) {
        if self.schedule.borrow_mut().remove(&(self.hosts[index].due.get(), index)) {
            self.urgent.borrow_mut().push_back(index);
            self.changed.notify();
        }
    }

    fn find(&self, server: &conf::UpstreamServer) -> Option<(usize, &Host)> {
        let Address::Name(name, _) = &server.address else { return None };
        self.by_name.get(name.as_str()).map(|&index| (index, &self.hosts[index]))
    }
}

impl Host {
    /// Looks the name up. If that fails, the previous addresses stay.
    async fn refresh<P: ServerPools>(&self, clusters: &[Cluster<P>]) {
        let name = self.name;
        match runtime::offload(Lane::Names, move || look_up(name)).await.and_then(|found| Ok(found?)) {
            Ok(addresses) => {
                self.error.take();
                if addresses != *self.addresses.borrow() {
                    let Cluster { lifecycle, master, .. } = &clusters[self.uses[0].upstream];
                    if lifecycle.phase() == Phase::Serving {
                        master.send(&ToMaster::Resolved(Resolved { host: name.into(), addresses: addresses.clone() }));
                    }
                    self.set_addresses(addresses, clusters);
                }
            }
            Err(error) if self.error.replace(Some(error.to_string())).is_none() => {
                let outlook = match self.addresses.borrow().is_empty() {
                    true => "it gets no requests until it does",
                    false => "its last addresses stay in use",
                };
                let upstream = &clusters[self.uses[0].upstream].config.name;
                log!(Warn, "upstream {upstream}: {name} does not resolve, and {outlook}: {error}");
            }
            Err(_) => {}
        }
        self.looked_up.set(runtime::now());
        self.settle(clusters);
    }

    fn set_addresses<P: ServerPools>(&self, addresses: Vec<SocketAddr>, clusters: &[Cluster<P>]) {
        for &HostUse { upstream, entry, port } in &self.uses {
            let endpoints = addresses.iter().copied().map(|mut address| {
                address.set_port(port);
                Endpoint::Tcp(address)
            });
            clusters[upstream].set_addresses(entry, endpoints.collect());
        }
        self.addresses.replace(addresses);
    }

    /// Releases the requests that wait for the first lookup.
    fn settle<P: ServerPools>(&self, clusters: &[Cluster<P>]) {
        if !self.is_settled.replace(true) {
            for cluster in self.uses.iter().map(|user| &clusters[user.upstream]) {
                cluster.unresolved.update(|count| count - 1);
                cluster.resolved.notify();
            }
        }
    }
}

impl<P: ServerPools> Cluster<P> {
    /// Waits until there is a server that is `wanted`, or each name has had its first lookup. The timeout is `tries`
    /// times `timeouts.connect`, or only `timeouts.connect` if there is another server to fall back on.
    pub async fn wait_for_names(&self, timeouts: &Timeouts, wanted: impl Fn(&Server<P>) -> bool) {
        let pending = self.config.servers.iter().filter_map(|server| self.resolver.find(server));
        pending.filter(|(_, host)| !host.is_settled.get()).for_each(|(index, _)| self.resolver.expedite(index));
        let is_ready = || self.unresolved.get() == 0 || self.servers.borrow().iter().any(|server| wanted(server));
        let tries = if self.servers.borrow().is_empty() { self.config.tries } else { 1 };
        future::or(self.resolved.wait_until(is_ready), runtime::sleep(timeouts.connect * tries)).await;
    }

    /// Resolves a server's name again after a failed connect, since the app may have moved.
    pub fn look_up_again(&self, server: &Server<P>) {
        if let Some((index, host)) = self.resolver.find(server.config)
            && host.looked_up.get() + RETRY_EVERY <= runtime::now()
        {
            self.resolver.expedite(index);
        }
    }

    /// Returns a status entry for each name that has failed to resolve and has no earlier addresses.
    pub fn unresolvable(&self) -> impl Iterator<Item = ServerHealth> {
        self.config.servers.iter().filter_map(|server| {
            let (_, host) = self.resolver.find(server).filter(|(_, host)| host.addresses.borrow().is_empty())?;
            Some(ServerHealth {
                last_error: Some(host.error.borrow().clone()?),
                address: server.address.to_string(),
                state: ServerState::Down,
                out_of_service: match (server.down, self.marks.contains(&server.address.to_string())) {
                    (true, _) => Some(OutOfService::Down),
                    (false, is_drained) => is_drained.then_some(OutOfService::Drained),
                },
                ..ServerHealth::default()
            })
        })
    }
}

/// Resolves a name with a blocking call, and sorts the addresses. Unroutable ones are left out, unless all are.
fn look_up(name: &str) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = (name, 0).to_socket_addrs()?.collect();
    addresses.sort_unstable();
    addresses.dedup();
    if addresses.len() > 1 && addresses.iter().any(has_route) {
        addresses.retain(has_route);
    }
    addresses.truncate(MAX_ADDRESSES);
    Ok(addresses)
}

/// Whether the kernel has a route to the address. Connecting a UDP socket finds that out, and sends nothing.
fn has_route(address: &SocketAddr) -> bool {
    let socket = Socket::new(Domain::for_address(*address), Type::DGRAM, None);
    let error = socket.and_then(|socket| socket.connect(&(*address).into())).err();
    let unroutable = [libc::ENETUNREACH, libc::EHOSTUNREACH, libc::EAFNOSUPPORT, libc::EADDRNOTAVAIL];
    !error.and_then(|error| error.raw_os_error()).is_some_and(|code| unroutable.contains(&code))
}
