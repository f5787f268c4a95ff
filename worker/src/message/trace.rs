//! The `traceparent` field of W3C Trace Context. Turnpike starts no span of its own, and passes the field on unchanged.

use super::Fields;

/// Returns the 32 hex digits of the trace id, if the request has exactly one `traceparent` and that is valid.
pub fn id(fields: &Fields) -> Option<&[u8]> {
    let mut lines = fields.named("traceparent");
    let mut parts = lines.next().filter(|_| lines.next().is_none())?.split(|&byte| byte == b'-');
    let is_hex = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let mut hex = |length| parts.next().filter(|part| part.len() == length && part.iter().all(is_hex));
    let (version, trace, parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_zero = |id: &[u8]| id.iter().all(|&digit| digit == b'0');
    // Only a later version may add parts.
    let is_valid = version != b"ff" && (version != b"00" || parts.next().is_none());
    (is_valid && !is_zero(trace) && !is_zero(parent)).then_some(trace)
}
