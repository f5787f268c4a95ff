//! The rules of RFC 9111 for a shared cache: what may be stored, and which request may get it.
//!
//! Nothing here does I/O or reads a clock. Times are milliseconds since 1970, and spans are milliseconds.

pub mod conditions;
pub mod cookies;
mod demands;
mod directives;
mod freshness;
#[cfg(test)]
mod tests;
pub mod vary;

use conf::CacheSettings;

use self::directives::Directives;
pub use self::{
    demands::{Demands, Sender, Use, can_fill},
    freshness::{Freshness, Timing},
};
use crate::{
    message::{Field, Fields, Name, Response, Status, Uncached},
    mime,
};

/// The fields in which apps name the tags of a response.
const TAG_FIELDS: [&str; 4] = ["Cache-Tag", "Cache-Tags", "Surrogate-Key", "xkey"];

/// Decides whether a response to a GET may be stored and shared (RFC 9111 section 3). `response` must not have the
/// fields that `withhold` takes.
pub fn check_storable(
    response: &Response,
    freshness: &Freshness,
    sender: Sender,
    settings: &CacheSettings,
) -> Result<(), Uncached> {
    let Response { status, fields, .. } = response;
    let directives = Directives::of_response(fields);
    let is_events = |value| mime::essence(value).eq_ignore_ascii_case(b"text/event-stream");
    let has_validator = fields.has_any(&[Name::ETag, Name::LastModified]);
    let reason = if matches!(status.0, ..200 | 206 | 304) || directives.must_understand && status.reason().is_empty() {
        Uncached::Status
    } else if directives.no_store && !directives.must_understand {
        Uncached::NoStore
    } else if directives.private {
        Uncached::Private
    } else if fields.has(Name::SetCookie) {
        Uncached::SetCookie
    } else if vary::matches_nothing(fields) {
        Uncached::VaryAll
    } else if fields.get(Name::ContentType).is_some_and(is_events) || fields.lists(Name::XAccelBuffering, "no") {
        Uncached::Stream
    } else if !sender.may_share(freshness) {
        if sender == Sender::Authorized { Uncached::Authorization } else { Uncached::Personal }
    } else if !(freshness.is_explicit || directives.public || is_cacheable_by_default(*status)) {
        Uncached::Status
    } else if !has_validator && !freshness.is_ever_usable() {
        Uncached::NoLifetime
    } else if response.length.is_some_and(|length| length > settings.max_object) {
        Uncached::TooLarge
    } else if response.is_close_delimited {
        Uncached::NoLength
    } else {
        return Ok(());
    };
    Err(reason)
}

/// Whether the status is heuristically cacheable (RFC 9110 section 15.1).
fn is_cacheable_by_default(status: Status) -> bool {
    matches!(status.0, 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}

/// Whether a stale response may stand in for one with this status (RFC 5861 section 4).
pub fn is_error(status: Status) -> bool {
    matches!(status.0, 500 | 502..=504)
}

/// Removes and returns the fields that only the client who caused the response may get: those that `private` or
/// `no-cache` name, and the cookie of `balance = "sticky"`.
pub fn withhold(fields: &mut Fields) -> Fields {
    let named = Directives::of_response(fields).withheld;
    let is_own = |field: &Field<'_>| {
        // Without these fields, the rest could be stored under rules that the app has not given.
        let is_rule = field.known.is_among(&[Name::CacheControl, Name::Vary, Name::ContentEncoding]);
        !is_rule && named.iter().any(|name| field.is(name))
            || field.known == Name::SetCookie && field.value.starts_with(b"turnpike_")
            || field.is("Authentication-Info")
            || field.is("Proxy-Authentication-Info")
    };
    let own: Fields = fields.iter().filter(is_own).collect();
    fields.retain(|field| !is_own(&field));
    own
}

/// Updates a stored response's fields from a 304 (RFC 9111 section 3.2). Those that describe the body's bytes stay.
pub fn update(stored: &mut Fields, not_modified: &Fields) {
    let stays = |field: &Field<'_>| {
        field.known.is_among(&[Name::ContentEncoding, Name::ContentRange, Name::ETag]) || field.is("Content-MD5")
    };
    let fresh: Fields = not_modified.iter().filter(|field| !stays(field)).collect();
    stored.retain(|old| old.known != Name::Date && !old.is("Age") && !fresh.iter().any(|new| new.is(old.name)));
    stored.append(&fresh);
}

/// Returns the tags that a response has, or that a purge request names. Spaces or commas separate them.
pub fn tags(fields: &Fields) -> Vec<String> {
    let lines = fields.iter().filter(|field| TAG_FIELDS.iter().any(|name| field.is(name)));
    let tags = lines.flat_map(|field| field.value.split(|&byte| byte == b',' || byte.is_ascii_whitespace()));
    tags.filter(|tag| !tag.is_empty()).map(|tag| String::from_utf8_lossy(tag).into()).collect()
}
