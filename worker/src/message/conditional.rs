//! Conditional requests (RFC 9110 section 13).

use std::{cmp::Ordering, time::SystemTime};

use super::{Fields, Name, Status, etag};

/// The request fields that can change the response to a GET from a plain 200.
pub const CONDITIONS: [Name; 5] =
    [Name::IfMatch, Name::IfUnmodifiedSince, Name::IfNoneMatch, Name::IfModifiedSince, Name::Range];

/// The ETag and modification time of a representation.
#[derive(Debug, Clone)]
pub struct Validators {
    /// A strong entity tag, with its quotes. It holds no comma.
    pub tag: Box<str>,
    /// The modification time, in seconds since 1970.
    pub modified: Option<u64>,
}

impl Validators {
    /// Evaluates the preconditions of a GET or HEAD in the order of section 13.2.2. Returns 304 or 412 if one decides.
    pub fn evaluate(&self, fields: &Fields) -> Option<Status> {
        let compared_to = |name| Some(self.modified?.cmp(&date(fields, name)?));
        let holds = match fields.has(Name::IfMatch) {
            true => fields.list(Name::IfMatch).any(|tag| tag == b"*" || tag == self.tag.as_bytes()),
            false => compared_to(Name::IfUnmodifiedSince) != Some(Ordering::Greater),
        };
        let is_ours = |tag: &[u8]| {
            tag == b"*"
                || *etag::original(tag) == *self.tag.as_bytes()
                || tag.strip_prefix(b"W/") == Some(self.tag.as_bytes())
        };
        let is_known = match fields.has(Name::IfNoneMatch) {
            true => fields.list(Name::IfNoneMatch).any(is_ours),
            // After a rollback the file is older than the client's copy, and still differs from it.
            false => compared_to(Name::IfModifiedSince) == Some(Ordering::Equal),
        };
        if holds { is_known.then_some(Status::NOT_MODIFIED) } else { Some(Status::PRECONDITION_FAILED) }
    }

    /// Evaluates `If-Range`: whether the parts that the client already has are of this version (section 13.1.5).
    pub fn allow_range(&self, fields: &Fields) -> bool {
        fields.get(Name::IfRange).is_none_or(|validator| {
            validator == self.tag.as_bytes() || self.modified.is_some() && self.modified == date(fields, Name::IfRange)
        })
    }
}

/// Parses a date field. A repeated or malformed field counts as absent.
pub fn date(fields: &Fields, name: Name) -> Option<u64> {
    let mut lines = fields.all(name);
    parse_date(lines.next().filter(|_| lines.next().is_none())?)
}

/// Parses an HTTP date into seconds since 1970.
pub fn parse_date(text: &[u8]) -> Option<u64> {
    let time = httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()?;
    Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs())
}
