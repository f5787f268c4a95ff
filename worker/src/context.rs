//! The state that all requests of a worker share.

use std::cell::Cell;

use crate::{
    access::{Limiter, basic_auth::PasswordChecks},
    cache,
    file_cache::Cache,
    fs::{Listings, RealPaths, SpoolSpace},
    lifecycle::Lifecycle,
    master::MasterLink,
    net::{DescriptorQueue, Pipe},
    permits::{ClientLimit, Permits},
    prepare::Prepared,
    runtime::{CountGuard, Time},
    stats::StatsClient,
    tls::HandshakeQueue,
    upstream::Upstreams,
};

/// All of a worker's state, apart from its client connections, the runtime, the logs and the counters.
///
/// Modules below this one are handed the parts that they use.
pub struct Worker {
    pub prepared: &'static Prepared,
    pub lifecycle: &'static Lifecycle,
    pub master: &'static MasterLink,
    pub descriptors: &'static DescriptorQueue,
    pub handshakes: HandshakeQueue,
    pub upstreams: Upstreams,
    pub stats: StatsClient,
    pub files: Cache,
    pub responses: cache::Cache,
    pub limiter: Limiter,
    pub permits: &'static Permits,
    pub client_limit: ClientLimit,
    pub password_checks: PasswordChecks,
    pub listings: Listings,
    pub real_paths: RealPaths,
    pub spool_space: SpoolSpace,
    /// Until when browsers must be told that the HTTP/3 of an earlier config is gone.
    pub clears_alt_svc_until: Cell<Time>,
    /// How many listeners and handovers have connections that this worker has no room for.
    backlogs: Cell<usize>,
}

impl Worker {
    /// Builds the state. No name is looked up until `Upstreams::start` is called.
    pub fn new(prepared: &'static Prepared, master: &'static MasterLink) -> &'static Self {
        let server = &prepared.config.server;
        let (lifecycle, descriptors) = (&*Box::leak(Box::default()), &*Box::leak(Box::default()));
        let permits = Permits::new(prepared.workers, master);
        Box::leak(Box::new(Self {
            prepared,
            lifecycle,
            master,
            descriptors,
            handshakes: HandshakeQueue::default(),
            upstreams: Upstreams::new(prepared, lifecycle, master, descriptors),
            stats: StatsClient::new(master),
            files: Cache::new(server.file_cache, &prepared.private_files, descriptors),
            limiter: Limiter::new(prepared.workers, master),
            permits,
            client_limit: ClientLimit::new(server, permits),
            password_checks: PasswordChecks::new(&prepared.passwords),
            responses: cache::Cache::new(&prepared.config),
            listings: Listings::default(),
            real_paths: RealPaths::default(),
            spool_space: SpoolSpace::new(server, master, descriptors),
            clears_alt_svc_until: Cell::new(Time::ZERO),
            backlogs: Cell::new(0),
        }))
    }

    /// Whether new connections are waiting for room. Keep-alive connections should then close after their response.
    pub fn has_backlog(&self) -> bool {
        self.backlogs.get() > 0
    }

    /// Makes `has_backlog` true until the guard is dropped.
    pub fn note_backlog(&self) -> CountGuard<'_> {
        CountGuard::new(&self.backlogs, 1)
    }

    /// Closes the descriptors that are only kept for reuse.
    pub fn release_descriptors(&self) {
        Pipe::close_spare();
        self.files.release();
        self.responses.release();
        self.upstreams.close_idle();
    }
}
