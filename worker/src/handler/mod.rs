//! What answers a request: one handler for each action, written once for all protocols.

pub mod error_page;
mod failure;
pub mod files;
pub mod fixed;
pub mod php;
pub mod proxy;
mod status;

use conf::{Action, Otherwise, Route};
pub use failure::Failure;
use proxy::Forwarding;

use crate::{
    Plan,
    body::{Reply, Source},
    fs::{Cache, RealPaths, SpoolSpace},
    http::{Request, Status},
    limiter::Limiter,
    upstream::Upstreams,
};

/// What all requests of a worker share.
pub struct Services {
    pub plan: &'static Plan,
    pub upstreams: Upstreams,
    pub inquiry: status::Inquiry,
    pub files: Cache,
    pub limiter: Limiter,
    listings: files::Listings,
    real_paths: RealPaths,
    pub spool_space: SpoolSpace,
}

impl Services {
    pub fn start(plan: &'static Plan) -> &'static Self {
        let services = Self::new(plan);
        services.upstreams.start();
        services
    }

    /// With no name looked up.
    pub fn new(plan: &'static Plan) -> &'static Self {
        Box::leak(Box::new(Self {
            plan,
            upstreams: Upstreams::new(plan),
            inquiry: status::Inquiry::default(),
            files: Cache::new(plan.config.server.file_cache, &plan.private_files),
            limiter: Limiter::new(plan.workers),
            listings: files::Listings::default(),
            real_paths: RealPaths::default(),
            spool_space: SpoolSpace::new(&plan.config.server),
        }))
    }

    /// Closes the descriptors that are only kept in case they are of use again.
    pub fn release_descriptors(&self) {
        crate::net::Pipe::close_spare();
        self.files.release();
        self.upstreams.close_idle();
    }
}

/// Runs the route's action. Files and the proxy live in the connection's task, whose memory is reused. The rarer
/// handlers with much state are boxed, to keep that task small.
pub async fn run(
    services: &'static Services,
    route: &'static Route,
    request: &Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) -> Result<(), Failure> {
    let upstream = match &route.action {
        Action::Files { root, otherwise } => {
            match (files::run(services, route, root, otherwise, request, reply).await?, otherwise) {
                (files::Outcome::Missing, Otherwise::Proxy(upstream)) => upstream,
                _ => return Ok(()),
            }
        }
        Action::Proxy(upstream) => upstream,
        Action::Php(app) => return Box::pin(php::run(services, route, app, request, body, reply)).await,
        Action::Redirect { to, status } => return fixed::redirect(to, Status(*status), request, reply).await,
        Action::Respond { status, body } => return fixed::respond(Status(*status), body.as_deref(), reply).await,
        Action::Metrics => return Box::pin(status::metrics(&services.inquiry, request, reply)).await,
        Action::Status => return Box::pin(status::page(&services.inquiry, request, reply)).await,
    };
    Forwarding::new(services, *upstream, route, request).run(body, reply).await
}
