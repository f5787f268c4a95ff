//! `rate_limit`: computes a request's key, and asks the `Limiter` about it.

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use conf::{Placeholder, RateLimit, TemplatePart};
use ipc::Rate;

use crate::{
    access::Limiter,
    log::log,
    message::{Name, Request, RequestError, Status, address::network, template},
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
    log!(Info, "refused a request from {} with 429: it is past its rate_limit", request.client.ip);
    let seconds = wait.as_micros().div_ceil(1_000_000);
    RequestError::page_with(Status::TOO_MANY_REQUESTS, Name::RetryAfter, seconds.to_string())
}

/// Hashes the request's key, in the same way in every process and release. The rate is part of the hash, so changing a
/// limit that was too harsh frees its clients at once.
fn key(limit: &RateLimit, request: &Request) -> u64 {
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    let mut add = |bytes: &[u8]| {
        hash.update(&(bytes.len() as u32).to_le_bytes());
        hash.update(bytes);
        !bytes.is_empty()
    };
    add(limit.id.as_bytes());
    add(&(limit.interval.as_micros() as u64).to_le_bytes());
    let mut is_known = None;
    for part in &limit.key.parts {
        let TemplatePart::Request(placeholder) = part else { continue };
        let has_value = match placeholder {
            Placeholder::ClientIp => add(&network(request.client.ip)),
            // Another spelling of a path must not start another count.
            Placeholder::Path => add(request.uri.decoded()),
            Placeholder::Uri => add(request.uri.decoded()) | add(request.uri.query().unwrap_or_default().as_bytes()),
            other => add(&template::value(other, request, &request.uri)),
        };
        *is_known.get_or_insert(false) |= has_value;
    }
    // Leaving out a header must neither lift the limit nor use up the allowance of all others who leave it out.
    if is_known == Some(false) {
        add(&network(request.client.ip));
    }
    u64::from_le_bytes(*hash.finish().as_ref().first_chunk().expect("SHA-1 gives 20 bytes"))
}

#[cfg(test)]
mod tests {
    use conf::Template;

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
