//! `concurrency_limit`: takes a permit for a request's key.

use conf::ConcurrencyLimit;

use super::limit_key;
use crate::{
    log::log,
    message::{Name, Request, RequestError, Status},
    permits::{Permit, Permits},
};

/// Counts the request for as long as the permit lives, or fails with 429.
pub async fn admit(permits: &Permits, limit: &ConcurrencyLimit, request: &Request) -> Result<Permit, RequestError> {
    // `max` is no part of the key, so the requests in flight still count after a reload has changed it.
    let key = limit_key::hash(&[limit.id.as_bytes()], &limit.key, request);
    permits.acquire(key, limit.max).await.ok_or_else(|| {
        log!(
            Info,
            request = request,
            "refused a request from {} with 429: it is past its concurrency_limit",
            request.client.ip
        );
        RequestError::page_with(Status::TOO_MANY_REQUESTS, Name::RetryAfter, "1")
    })
}
