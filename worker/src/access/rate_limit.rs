//! `rate_limit`: computes a request's key, and asks the `Limiter` about it.

use std::time::Duration;

use conf::RateLimit;
use ipc::Rate;

use crate::{
    access::{Limiter, limit_key},
    log::log,
    message::{Name, Request, RequestError, Status},
};

/// Counts the request against its limit, or fails with 429.
pub async fn admit(limiter: &'static Limiter, limit: &RateLimit, request: &Request) -> Result<(), RequestError> {
    let (key, rate) =
        (key(limit, request), Rate { interval_us: limit.interval.as_micros().max(1) as u64, burst: limit.burst });
    let decision = match limiter.try_admit(key, rate) {
        Some(decision) => decision,
        None => Box::pin(limiter.wait(key, rate)).await,
    };
    decision.map_err(|wait| refusal(request, wait))
}

fn refusal(request: &Request, wait: Duration) -> RequestError {
    log!(Info, request = request, "refused a request from {} with 429: it is past its rate_limit", request.client.ip);
    let seconds = wait.as_micros().div_ceil(1_000_000);
    RequestError::page_with(Status::TOO_MANY_REQUESTS, Name::RetryAfter, seconds.to_string())
}

/// The rate is part of the key, so changing a limit that was too harsh frees its clients at once.
fn key(limit: &RateLimit, request: &Request) -> u64 {
    limit_key::hash(&[limit.id.as_bytes(), &(limit.interval.as_micros() as u64).to_le_bytes()], &limit.key, request)
}

#[cfg(test)]
mod tests {
    use conf::{Placeholder, Template, TemplatePart};

    use super::*;
    use crate::message::{Client, Fields, Method, RequestHead, Uri, Version};

    /// After an upgrade, the master still holds usage under the keys that the previous release computed.
    #[test]
    fn a_key_never_changes() {
        let by_client = Template { parts: vec![TemplatePart::Request(Placeholder::ClientIp)] };
        let limit = RateLimit { id: "a".into(), interval: Duration::from_secs(1), burst: 1, key: by_client };
        let head = RequestHead::new(Method::Get, Version::Http11, Uri::parse("/").unwrap(), Fields::default());
        let request = Request::new(head, Client::new([127, 0, 0, 1].into(), false));
        assert_eq!(key(&limit, &request), 0x21d2_4730_fe9f_6fbe);
    }
}
