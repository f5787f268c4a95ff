//! Validation (RFC 9111 section 4.3): a client's conditions against a stored response, and ours towards the app.

use crate::message::{Fields, Name, Response, conditional::date, etag};

/// The fields that the cache evaluates itself. The request that fills it goes without them.
pub const EVALUATED: [Name; 4] = [Name::IfNoneMatch, Name::IfModifiedSince, Name::IfRange, Name::Range];

/// Whether the client's copy is current, so that it gets a 304.
pub fn is_not_modified(request: &Fields, response: &Response) -> bool {
    let fields = &response.fields;
    if !(200..300).contains(&response.status.0) {
        return false;
    }
    if request.has(Name::IfNoneMatch) {
        let is_ours =
            |tag: &[u8]| fields.get(Name::ETag).is_some_and(|ours| matches_weakly(&etag::original(tag), ours));
        return etag::list(request, Name::IfNoneMatch).any(|tag| tag == b"*" || is_ours(tag));
    }
    let modified = date(fields, Name::LastModified).or(date(fields, Name::Date));
    date(request, Name::IfModifiedSince).zip(modified).is_some_and(|(since, modified)| modified <= since)
}

/// Evaluates `If-Range`, for which only a strong validator counts (RFC 9110 sections 8.8.2.2 and 13.1.5).
pub fn allows_range(request: &Fields, response: &Fields) -> bool {
    request.get(Name::IfRange).is_none_or(|validator| match date(request, Name::IfRange) {
        Some(time) => date(response, Name::LastModified) == Some(time) && date(response, Name::Date) > Some(time),
        None => !validator.starts_with(b"W/") && response.get(Name::ETag) == Some(validator),
    })
}

/// Adds the conditions that ask the app whether a stored response is still current. Returns false if it has no
/// validator.
pub fn add_validators(request: &mut Fields, stored: &Fields) -> bool {
    for (validator, condition) in [(Name::ETag, Name::IfNoneMatch), (Name::LastModified, Name::IfModifiedSince)] {
        stored.get(validator).into_iter().for_each(|value| request.push(condition, value));
    }
    stored.has_any(&[Name::ETag, Name::LastModified])
}

/// Whether a 304 is about the stored response (RFC 9111 section 4.3.4).
pub fn confirms(not_modified: &Fields, stored: &Fields) -> bool {
    not_modified.get(Name::ETag).is_none_or(|tag| stored.get(Name::ETag).is_some_and(|ours| matches_weakly(tag, ours)))
}

fn matches_weakly(one: &[u8], other: &[u8]) -> bool {
    one.strip_prefix(b"W/").unwrap_or(one) == other.strip_prefix(b"W/").unwrap_or(other)
}
