//! The key by which `rate_limit` and `concurrency_limit` count a request.

use std::net::IpAddr;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use conf::{Placeholder, Template, TemplatePart};

use crate::message::{Request, address::network, template};

/// Hashes the values that identify a limit, and the request's `key`, in the same way in every process and release.
pub fn hash(limit: &[&[u8]], key: &Template, request: &Request) -> u64 {
    hash_with(limit, key, request.client.ip, |hash, placeholder| match placeholder {
        // Another spelling of a path must not start another count.
        Placeholder::Path => add(hash, request.uri.decoded()),
        Placeholder::Uri => {
            add(hash, request.uri.decoded()) | add(hash, request.uri.query().unwrap_or_default().as_bytes())
        }
        other => add(hash, &template::value(other, request, &request.uri)),
    })
}

/// Like [`hash`] for a stream, which has only its client and its TLS server name.
pub fn hash_stream(limit: &str, key: &Template, client: IpAddr, server_name: Option<&str>) -> u64 {
    hash_with(&[limit.as_bytes()], key, client, |hash, placeholder| {
        add(hash, server_name.filter(|_| *placeholder == Placeholder::Host).unwrap_or_default().as_bytes())
    })
}

/// `add_value` hashes the value of a placeholder, and returns whether it has one.
fn hash_with(
    limit: &[&[u8]],
    key: &Template,
    client: IpAddr,
    add_value: impl Fn(&mut Context, &Placeholder) -> bool,
) -> u64 {
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    for value in limit {
        add(&mut hash, value);
    }
    let mut is_known = None;
    for part in &key.parts {
        let TemplatePart::Request(placeholder) = part else { continue };
        *is_known.get_or_insert(false) |= match placeholder {
            Placeholder::ClientIp => add(&mut hash, &network(client)),
            other => add_value(&mut hash, other),
        };
    }
    // Leaving out a header must neither lift the limit nor use up the allowance of all others who leave it out.
    if is_known == Some(false) {
        add(&mut hash, &network(client));
    }
    u64::from_le_bytes(*hash.finish().as_ref().first_chunk().expect("SHA-1 gives 20 bytes"))
}

/// Hashes one value with its length. Returns whether it has any bytes.
fn add(hash: &mut Context, bytes: &[u8]) -> bool {
    hash.update(&(bytes.len() as u32).to_le_bytes());
    hash.update(bytes);
    !bytes.is_empty()
}
