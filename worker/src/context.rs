//! The state that all requests of a worker share.

use crate::{
    access::Limiter,
    cluster::Upstreams,
    fs::{Cache, RealPaths, SpoolSpace},
    handler::files::Listings,
    master::StatsClient,
    net::Pipe,
    prepare::Prepared,
};

/// What all requests of a worker share.
pub struct Worker {
    pub prepared: &'static Prepared,
    pub upstreams: Upstreams,
    pub stats: StatsClient,
    pub files: Cache,
    pub limiter: Limiter,
    pub listings: Listings,
    pub real_paths: RealPaths,
    pub spool_space: SpoolSpace,
}

impl Worker {
    pub fn start(prepared: &'static Prepared) -> &'static Self {
        let worker = Self::new(prepared);
        worker.upstreams.start();
        worker
    }

    /// With no name looked up.
    pub fn new(prepared: &'static Prepared) -> &'static Self {
        Box::leak(Box::new(Self {
            prepared,
            upstreams: Upstreams::new(prepared),
            stats: StatsClient::default(),
            files: Cache::new(prepared.config.server.file_cache, &prepared.private_files),
            limiter: Limiter::new(prepared.workers),
            listings: Listings::default(),
            real_paths: RealPaths::default(),
            spool_space: SpoolSpace::new(&prepared.config.server),
        }))
    }

    /// Closes the descriptors that are only kept in case they are of use again.
    pub fn release_descriptors(&self) {
        Pipe::close_spare();
        self.files.release();
        self.upstreams.close_idle();
    }
}
