//! Sends an HTTP request to an upstream: connection pools, retries, and the exchange in each protocol.

mod alpn;
mod background;
mod connection;
mod exchange;
mod fastcgi;
mod h1;
mod h2;
mod health_check;
mod pinned;
mod pool;
mod raw;
mod retry_on;
mod sticky;
mod subrequest;
#[cfg(test)]
mod tests;
mod uwsgi;

use std::{cell::Cell, rc::Rc};

use conf::Address;

use self::{background::BackgroundScripts, h2::Sessions, pool::Pool};
use crate::{
    cluster::{self, Cluster, Clusters, ServerPools},
    lifecycle::Lifecycle,
    master::MasterLink,
    metrics::{self, UpstreamMeter},
    net::DescriptorQueue,
    prepare::Prepared,
    runtime,
};

pub use crate::cluster::FormerServer;
pub use connection::{UpstreamRequest, UpstreamResponse};
pub use exchange::{Attempt, AttemptError, Exchange, UpstreamError};
pub use pinned::logs_in_connection;
pub use subrequest::Subrequest;

pub type Server = cluster::Server<Pools>;
pub type InFlight = cluster::InFlight<Pools>;
pub type Tries = cluster::Tries<Pools>;

/// The open connections to one server.
pub struct Pools {
    h1: Rc<Pool>,
    h2: Sessions,
}

impl ServerPools for Pools {
    fn new(upstream: &conf::Upstream) -> Self {
        Self { h1: Pool::new(upstream.keepalive), h2: Sessions::new(upstream) }
    }

    fn close_idle(&self) {
        self.h1.clear();
        self.h2.keep_idle(0);
    }
}

/// All upstreams of a config.
pub struct Upstreams {
    /// In the order of `Config::upstreams`.
    pub all: Vec<Upstream>,
    pub clusters: &'static Clusters<Pools>,
    is_probing: Cell<bool>,
}

/// A cluster whose servers speak HTTP, FastCGI or uwsgi, or carry streams.
pub struct Upstream {
    pub config: &'static conf::Upstream,
    pub cluster: &'static Cluster<Pools>,
    prepared: &'static Prepared,
    descriptors: &'static DescriptorQueue,
    /// The upstream's index in `Config::upstreams`.
    index: usize,
    background: Rc<BackgroundScripts>,
}

impl Upstreams {
    pub fn new(
        prepared: &'static Prepared,
        lifecycle: &'static Lifecycle,
        master: &'static MasterLink,
        descriptors: &'static DescriptorQueue,
    ) -> Self {
        let clusters: &Clusters<_> = Box::leak(Box::new(Clusters::new(&prepared.config, lifecycle, master)));
        let all = clusters.all.iter().enumerate().map(|(index, cluster)| Upstream {
            config: cluster.config,
            cluster,
            prepared,
            descriptors,
            index,
            background: Rc::default(),
        });
        Self { all: all.collect(), clusters, is_probing: Cell::new(false) }
    }

    /// Makes this the worker that runs the active health checks, until it drains.
    pub fn probe(&'static self) {
        if self.is_probing.replace(true) {
            return;
        }
        for upstream in &self.all {
            if let Some(health) = &upstream.config.health {
                let check = async move |server: &Server| health_check::run(upstream, server, health).await;
                runtime::spawn(upstream.cluster.probe(health, check));
            }
        }
    }

    /// Waits for the scripts that go on working after their response. No new request may begin meanwhile.
    pub async fn background_ended(&self) {
        for upstream in &self.all {
            upstream.background.idle().await;
        }
    }

    /// Closes all idle connections, to free their descriptors.
    pub fn close_idle(&self) {
        for server in self.clusters.all.iter().flat_map(Cluster::servers) {
            server.pools.close_idle();
        }
    }
}

impl Upstream {
    pub fn meter(&self) -> UpstreamMeter {
        metrics::upstream(self.index)
    }

    /// Returns the `Host` to send if the client has named none.
    pub fn default_host(&self) -> String {
        self.config.servers.first().map(authority).unwrap_or_default()
    }
}

/// Returns a server's host and port as the config has them, for a `Host` field.
pub fn authority(server: &conf::UpstreamServer) -> String {
    match &server.address {
        Address::Unix(_) => "localhost".into(),
        address => address.to_string(),
    }
}
