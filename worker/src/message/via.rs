//! Detects proxy loops by the `Via` field (RFC 9110 section 7.6.3).
//!
//! One pass proves no loop: a site may proxy to another on the same server, and an app may call back with the headers
//! that it got. So the passes are counted. That needs no state, and also ends a loop through several servers.

use super::{Fields, Name, Version};

/// How often a request may have passed a Turnpike before.
pub const MAX_PASSES: usize = 8;
const PSEUDONYM: &[u8] = b"turnpike";

/// Returns our `Via` entry for a request that came in this version.
pub fn entry(version: Version) -> &'static str {
    match version {
        Version::Http10 => "1.0 turnpike",
        Version::Http11 => "1.1 turnpike",
        Version::Http2 => "2 turnpike",
        Version::Http3 => "3 turnpike",
    }
}

/// Appends our entry. All entries are joined on one line, since many apps read only one.
#[inline(always)]
pub fn add(fields: &mut Fields, version: Version) {
    if fields.has(Name::Via) { join(fields, version) } else { fields.push(Name::Via, entry(version)) }
}

fn join(fields: &mut Fields, version: Version) {
    let earlier = fields.all(Name::Via).filter(|line| !line.is_empty());
    let entries = earlier.chain([entry(version).as_bytes()]).collect::<Vec<_>>().join(&b", "[..]);
    fields.set(Name::Via, entries);
}

/// Whether the request has made more passes than any chain of proxies needs.
#[inline]
pub fn shows_loop(fields: &Fields) -> bool {
    let is_ours = |entry: &&[u8]| entry.split(u8::is_ascii_whitespace).nth(1) == Some(PSEUDONYM);
    fields.has(Name::Via) && fields.list(Name::Via).filter(is_ours).count() >= MAX_PASSES
}
