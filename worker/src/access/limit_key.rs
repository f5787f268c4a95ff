//! The key by which `rate_limit` and `concurrency_limit` count a request.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use conf::{Placeholder, Template, TemplatePart};

use crate::message::{Request, address::network, template};

/// Hashes the values that identify a limit, and the request's `key`, in the same way in every process and release.
pub fn hash(limit: &[&[u8]], key: &Template, request: &Request) -> u64 {
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    let mut add = |bytes: &[u8]| {
        hash.update(&(bytes.len() as u32).to_le_bytes());
        hash.update(bytes);
        !bytes.is_empty()
    };
    for value in limit {
        add(value);
    }
    let mut is_known = None;
    for part in &key.parts {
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
