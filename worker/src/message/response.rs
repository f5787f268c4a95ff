//! Response heads and statuses.

use std::fmt;

use super::{Fields, Name};

/// The most 1xx heads that an upstream may send before a final one.
pub const MAX_INTERIM: u8 = 100;
/// The error's text for an upstream that exceeds `MAX_INTERIM`.
pub const TOO_MANY_INTERIM: &str = "it sends more than 100 interim responses";

/// A status code, from 100 to 999.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(pub u16);

impl Status {
    pub const CONTINUE: Self = Self(100);
    pub const SWITCHING_PROTOCOLS: Self = Self(101);
    pub const OK: Self = Self(200);
    pub const NO_CONTENT: Self = Self(204);
    pub const PARTIAL_CONTENT: Self = Self(206);
    pub const FOUND: Self = Self(302);
    pub const NOT_MODIFIED: Self = Self(304);
    pub const PERMANENT_REDIRECT: Self = Self(308);
    pub const BAD_REQUEST: Self = Self(400);
    pub const UNAUTHORIZED: Self = Self(401);
    pub const FORBIDDEN: Self = Self(403);
    pub const NOT_FOUND: Self = Self(404);
    pub const METHOD_NOT_ALLOWED: Self = Self(405);
    pub const REQUEST_TIMEOUT: Self = Self(408);
    pub const PRECONDITION_FAILED: Self = Self(412);
    pub const CONTENT_TOO_LARGE: Self = Self(413);
    pub const URI_TOO_LONG: Self = Self(414);
    pub const RANGE_NOT_SATISFIABLE: Self = Self(416);
    pub const EXPECTATION_FAILED: Self = Self(417);
    pub const MISDIRECTED_REQUEST: Self = Self(421);
    pub const UPGRADE_REQUIRED: Self = Self(426);
    pub const TOO_MANY_REQUESTS: Self = Self(429);
    pub const FIELDS_TOO_LARGE: Self = Self(431);
    /// The status in logs for `respond = "close"`, as in nginx. It is never sent.
    pub const CLOSED: Self = Self(444);
    /// The status in logs for a client that left before its response, as in nginx. It is never sent.
    pub const CLIENT_GONE: Self = Self(499);
    pub const INTERNAL_SERVER_ERROR: Self = Self(500);
    pub const NOT_IMPLEMENTED: Self = Self(501);
    pub const BAD_GATEWAY: Self = Self(502);
    pub const SERVICE_UNAVAILABLE: Self = Self(503);
    pub const GATEWAY_TIMEOUT: Self = Self(504);
    pub const VERSION_NOT_SUPPORTED: Self = Self(505);
    pub const LOOP_DETECTED: Self = Self(508);

    /// Returns the standard reason phrase, which is empty for an unknown code.
    pub fn reason(self) -> &'static str {
        http::StatusCode::from_u16(self.0).ok().and_then(|code| code.canonical_reason()).unwrap_or_default()
    }

    /// Whether another head follows this one.
    pub fn is_interim(self) -> bool {
        self.0 < 200 && self != Self::SWITCHING_PROTOCOLS
    }

    /// Whether a response with this status may have a body (RFC 9110 section 6.4.1).
    pub fn allows_body(self) -> bool {
        self.0 >= 200 && self != Self::NO_CONTENT && self != Self::NOT_MODIFIED
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.reason())
    }
}

/// A response head.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Response {
    pub status: Status,
    /// The fields, with no hop-by-hop ones except `Upgrade`. The front adds its own, and a `Date` if there is none.
    pub fields: Fields,
    /// The length of the body, or of the one that a GET would get, if it is known.
    pub length: Option<u64>,
    /// The app's reason phrase, if it differs from the standard one. Only HTTP/1 can send it.
    pub phrase: Option<ReasonPhrase>,
    /// Whether only the close of the app's connection ends the body, which then looks complete after a crash too (RFC
    /// 9112 section 6.3).
    pub is_close_delimited: bool,
}

/// A reason phrase (RFC 9112 section 4). It is behind a thin pointer, because few responses have one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReasonPhrase(Box<Box<[u8]>>);

impl ReasonPhrase {
    /// Returns `None` for a text that is empty, is the standard phrase of `status`, or holds a control character.
    pub fn custom(status: Status, text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let is_custom = !text.is_empty() && text != status.reason().as_bytes();
        (is_custom && text.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()))
            .then(|| Self(Box::new(text.into())))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Response {
    pub fn new(status: Status, length: Option<u64>) -> Self {
        Self::of(status, Fields::default(), length)
    }

    /// Returns a head with these fields and the standard reason phrase.
    pub fn of(status: Status, fields: Fields, length: Option<u64>) -> Self {
        Self { status, fields, length, phrase: None, is_close_delimited: false }
    }

    pub fn with(mut self, name: Name, value: impl AsRef<[u8]>) -> Self {
        self.fields.push(name, value);
        self
    }
}

/// Why a request cannot be served as it was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    pub status: Status,
    /// The text for the log and the error page. It names the setting, if one changes the outcome.
    pub reason: &'static str,
}

impl Refusal {
    pub const HEAD_TOO_LONG: Self =
        Self::new(Status::FIELDS_TOO_LARGE, "the head is longer than server.max_header_size");
    pub const URL_TOO_LONG: Self = Self::new(Status::URI_TOO_LONG, "the URL is longer than server.max_header_size");
    pub const BODY_TOO_LONG: Self = Self::new(Status::CONTENT_TOO_LARGE, "the body is longer than max_body");
    pub const TOO_MANY_FIELDS: Self = Self::new(Status::FIELDS_TOO_LARGE, "the head has more than 256 fields");
    pub const NO_FORWARD_PROXY: Self = Self::new(Status::NOT_IMPLEMENTED, "this server is no forward proxy");

    pub const fn new(status: Status, reason: &'static str) -> Self {
        Self { status, reason }
    }

    pub const fn bad_request(reason: &'static str) -> Self {
        Self::new(Status::BAD_REQUEST, reason)
    }
}
