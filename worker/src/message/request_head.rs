//! A request as the client sent it, in any version of HTTP.

use std::{borrow::Cow, net::Ipv6Addr};

use super::{
    Fields, Name, Refusal, Status, Uri,
    scan::{self, is},
    upgrade,
};

/// A request method. `Other` holds any method that has no variant of its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    Post,
    Options,
    Other(Box<str>),
}

impl Method {
    pub fn of(token: &str) -> Self {
        match token {
            "GET" => Self::Get,
            "HEAD" => Self::Head,
            "POST" => Self::Post,
            "OPTIONS" => Self::Options,
            other => Self::Other(other.into()),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Get => "GET",
            Self::Head => "HEAD",
            Self::Post => "POST",
            Self::Options => "OPTIONS",
            Self::Other(token) => token,
        }
    }

    /// Whether the method is known to change nothing (RFC 9110 section 9.2.1). WebDAV's and QUERY count too.
    #[inline]
    pub fn is_safe(&self) -> bool {
        match self {
            Self::Get | Self::Head | Self::Options => true,
            Self::Post => false,
            Self::Other(token) => matches!(&**token, "TRACE" | "PROPFIND" | "REPORT" | "SEARCH" | "QUERY"),
        }
    }

    /// Whether the method is idempotent (RFC 9110 section 9.2.2).
    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Get | Self::Head | Self::Options => true,
            Self::Post => false,
            Self::Other(token) => matches!(&**token, "PUT" | "DELETE" | "TRACE"),
        }
    }
}

/// The HTTP version of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
    Http2,
    Http3,
}

impl Version {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
            Self::Http3 => "HTTP/3.0",
        }
    }
}

/// The request line and the header fields. The codecs produce it.
#[derive(Debug, Clone)]
pub struct RequestHead {
    pub method: Method,
    pub version: Version,
    /// The target, before any rewrite.
    pub uri: Uri,
    /// `Host` holds the authority, wherever the client put it.
    pub fields: Fields,
    /// The length of the body, if it is known. With no body it is zero.
    pub length: Option<u64>,
}

impl RequestHead {
    /// Returns the head of a request with no body.
    pub fn new(method: Method, version: Version, uri: Uri, fields: Fields) -> Self {
        Self { method, version, uri, fields, length: Some(0) }
    }

    /// Validates the head by the rules that hold in every version of HTTP.
    #[inline(always)]
    pub fn check(&self) -> Result<(), Refusal> {
        match self.fields.only(Name::Host) {
            Some(host) if is_authority(host) => {}
            Some(_) => return Err(Refusal::bad_request("the Host is not valid")),
            None if self.fields.has(Name::Host) => return Err(Refusal::bad_request("the request has two Host fields")),
            None if self.version == Version::Http10 => {}
            None => return Err(Refusal::bad_request("the request has no Host")),
        }
        if self.uri.is_asterisk() && self.method != Method::Options {
            return Err(Refusal::bad_request("only OPTIONS may ask for *"));
        }
        if self.fields.has(Name::Expect)
            && self.fields.list(Name::Expect).any(|wish| !wish.eq_ignore_ascii_case(b"100-continue"))
        {
            return Err(Refusal::new(Status::EXPECTATION_FAILED, "only 100-continue can be expected"));
        }
        Ok(())
    }

    /// Returns the host and port as the client spelled them, or nothing for an HTTP/1.0 client that named none.
    pub fn authority(&self) -> &str {
        self.fields.get(Name::Host).and_then(|host| str::from_utf8(host).ok()).unwrap_or_default()
    }

    /// Returns the host in lower case, with no port and no final dot.
    pub fn host(&self) -> Cow<'_, str> {
        let authority = self.authority();
        let host = &authority[..split_port(authority.as_bytes()).0.len()];
        let host = host.strip_suffix('.').unwrap_or(host);
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
    }

    /// Returns the port, if the client has named one.
    pub fn port(&self) -> Option<u16> {
        str::from_utf8(split_port(self.authority().as_bytes()).1).ok()?.parse().ok()
    }

    pub fn has_body(&self) -> bool {
        self.length != Some(0)
    }

    /// Whether the client holds its body back until it gets a 100.
    pub fn expects_continue(&self) -> bool {
        self.fields.has(Name::Expect) && self.has_body() && self.version != Version::Http10
    }

    /// Returns the protocols that the client would like to switch to and a tunnel may carry, as one field value.
    #[inline(always)]
    pub fn upgrade(&self) -> Option<Vec<u8>> {
        if self.fields.has(Name::Upgrade) { self.offered_protocols() } else { None }
    }

    fn offered_protocols(&self) -> Option<Vec<u8>> {
        let asked = self.version == Version::Http11 && self.fields.lists(Name::Connection, "upgrade");
        asked.then(|| upgrade::protocols(&self.fields).collect::<Vec<_>>().join(&b", "[..])).filter(|it| !it.is_empty())
    }

    pub fn cookie(&self, name: &str) -> Option<&[u8]> {
        let mut pairs = self.fields.all(Name::Cookie).flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

/// Splits an authority into its host and its port.
fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    match authority.iter().rposition(|&byte| byte == b':' || byte == b']') {
        Some(colon) if authority[colon] == b':' => (&authority[..colon], &authority[colon + 1..]),
        _ => (authority, &[]),
    }
}

/// Whether a `Host` value is valid. This is stricter than RFC 3986, which allows escapes and punctuation that no DNS
/// name has, and that would give a host a second spelling.
fn is_authority(authority: &[u8]) -> bool {
    let ends_name = |lanes| scan::ends_plain_name(lanes) & !(is(lanes, b'.') | is(lanes, b'_') | is(lanes, b'~'));
    let rest = match scan::split(authority, ends_name) {
        ([], [b'[', ..]) => after_ipv6(authority),
        ([] | [b'.', ..] | [.., b'.', b'.'], _) => None,
        (name, rest) => (name.len() <= 255).then_some(rest),
    };
    match rest {
        Some([]) => true,
        Some([b':', port @ ..]) if port.len() <= 5 => {
            let add = |sum: u32, digit: &u8| Some(sum * 10 + char::from(*digit).to_digit(10)?);
            port.iter().try_fold(0, add).is_some_and(|port| port <= u16::MAX.into())
        }
        _ => false,
    }
}

/// Returns what follows the bracketed IPv6 address that `authority` starts with, if that is valid.
#[cold]
fn after_ipv6(authority: &[u8]) -> Option<&[u8]> {
    let (address, rest) = str::from_utf8(&authority[1..]).ok()?.split_once(']')?;
    address.parse::<Ipv6Addr>().is_ok().then_some(rest.as_bytes())
}
