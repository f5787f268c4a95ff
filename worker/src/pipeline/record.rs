//! Counts a finished request in the metrics, and writes its line in the access log.

use conf::Action;

use super::{RequestContext, RouteMatch};
use crate::{
    filter::FilteredReply,
    log::{self, Entry},
    message::{Reply, Request, Status},
    metrics, runtime,
};

impl RequestContext {
    /// `received` is how many bytes of the request body have been read.
    #[inline(always)]
    pub(super) fn record(&self, request: &Request, received: u64, reply: &FilteredReply<'_, impl Reply>) {
        let RouteMatch { site, settings, .. } = self.route_match;
        let status = reply.status.unwrap_or(Status::CLIENT_GONE);
        let (sent, duration) = (reply.sent, runtime::now() - self.started);
        // The status page would otherwise show its own polling as traffic.
        if status != Status::OK || !request.route.is_some_and(|route| matches!(route.action, Action::Status)) {
            let index = site.and_then(|site| self.worker.prepared.config.sites.element_offset(site));
            metrics::request(index, status, received, sent, duration);
            if let Some(cached) = request.cache.get() {
                metrics::cached(cached.outcome);
            }
        }
        if let Some(target) = settings.access_log {
            let site = site.map_or("", |site| &site.name);
            let (format, response_fields) = (&*settings.log_format, reply.logged_fields.as_deref());
            log::access(target, &Entry { request, site, status, received, sent, duration, format, response_fields });
        }
    }
}
