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
    fs::{Cache, SpoolSpace},
    http::{Request, Status},
    upstream::Upstreams,
};

/// What all requests of a worker share.
pub struct Services {
    pub plan: &'static Plan,
    pub upstreams: Upstreams,
    pub inquiry: status::Inquiry,
    pub files: Cache,
    listings: files::Listings,
    spool_space: SpoolSpace,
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
            files: Cache::new(plan.config.server.file_cache),
            listings: files::Listings::default(),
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

/// Runs the route's action. Handlers with much state are boxed, so that a request for a hot file stays small.
pub async fn run(
    services: &'static Services,
    route: &'static Route,
    request: &Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) -> Result<(), Failure> {
    match &route.action {
        Action::Redirect { to, status } => fixed::redirect(to, Status(*status), request, reply).await,
        Action::Respond { status, body } => fixed::respond(Status(*status), body.as_deref(), reply).await,
        Action::Files { root, otherwise } => {
            match (files::run(services, route, root, otherwise, request, reply).await?, otherwise) {
                (files::Outcome::Missing, Otherwise::Proxy(upstream)) => {
                    Box::pin(Forwarding::new(services, *upstream, route, request).run(body, reply)).await
                }
                _ => Ok(()),
            }
        }

        Action::Proxy(upstream) => {
            Box::pin(Forwarding::new(services, *upstream, route, request).run(body, reply)).await
        }

        Action::Php(app) => Box::pin(php::run(services, route, app, request, body, reply)).await,

        Action::Metrics => Box::pin(status::metrics(&services.inquiry, request, reply)).await,
        Action::Status => Box::pin(status::page(&services.inquiry, request, reply)).await,
    }
}
