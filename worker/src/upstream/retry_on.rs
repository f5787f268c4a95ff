//! `retry_on`: statuses on which a request that is safe to repeat goes to another server.
//!
//! Such a status does not count against the server's health. Otherwise one URL that fails everywhere would eject them all.

use super::Attempt;
use crate::{
    log::log,
    message::{Request, Status},
};

impl Attempt<'_> {
    /// Whether a response with this status is to be dropped for another server's. An `Exchange` that is sure to be able to
    /// repeat the request asks this at the final head, and then fails with `AttemptError::RetryOn`. The last server's
    /// response is always passed on.
    #[inline(always)]
    pub fn retries_on(&self, status: Status) -> bool {
        self.upstream.config.retry_on.iter().any(|statuses| statuses.contains(&status.0))
            && self.is_idempotent
            && self.tries.is_some_and(|tries| self.upstream.cluster.has_alternative(tries, self.server))
    }

    /// Counts and logs a response that has been dropped.
    #[cold]
    pub(super) fn on_retry(&self, request: &Request, status: Status) {
        self.count_response(request, status);
        log!(Warn, request = request, "{self} answers {}, so another server is tried (retry_on)", status.0);
    }
}
