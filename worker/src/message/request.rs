//! A request's head, with what has been learned about it on its way through the server.

use std::{
    borrow::Cow,
    cell::{OnceCell, RefCell},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    num::NonZeroU16,
    ops::Range,
    os::fd::RawFd,
    rc::Rc,
    time::Duration,
};

use conf::{Route, Site};

use super::{Affinity, Fields, Name, Refusal, Status, Uri, upgrade};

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

    /// Whether sending it twice does no more than sending it once (RFC 9110 section 9.2.2).
    pub fn is_idempotent(&self) -> bool {
        matches!(self.as_str(), "GET" | "HEAD" | "OPTIONS" | "PUT" | "DELETE" | "TRACE")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
    Http2,
}

impl Version {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
        }
    }
}

/// Who sent a request.
#[derive(Debug, Clone)]
pub struct Client {
    /// The other end of the connection, or whom its PROXY header named.
    pub peer: IpAddr,
    /// The peer's port. A unix socket has none.
    pub port: Option<NonZeroU16>,
    /// The connection, which outlives its requests. It is here so that only those who need our own address ask for it.
    pub socket: Option<RawFd>,
    /// Our own address, where `socket` is a relay and cannot tell it.
    pub local_ip: Option<IpAddr>,
    /// Whether the peer is one of `server.trusted_proxies`.
    pub trusted: bool,
    /// `server.trusted_headers` for a trusted peer, and else empty.
    pub trusted_headers: &'static [String],
    /// The peer, or whom a trusted peer speaks for.
    pub ip: IpAddr,
    /// Whether the client used TLS, to us or to a trusted peer.
    pub https: bool,
    /// The `client_ca` that the peer's certificate was checked against, as `Tls::client_ca` names it.
    pub client_ca: Option<u32>,
    /// The subject of its verified certificate.
    pub subject: Option<Rc<str>>,
    /// What its connection keeps from one request to the next.
    pub affinity: Affinity,
}

impl Client {
    pub fn new(peer: IpAddr, https: bool) -> Self {
        Self {
            peer,
            port: None,
            socket: None,
            local_ip: None,
            trusted: false,
            trusted_headers: &[],
            ip: peer,
            https,
            client_ca: None,
            subject: None,
            affinity: Affinity::default(),
        }
    }

    /// Whether the peer is believed about the header of this name.
    pub fn believes(&self, name: impl AsRef<[u8]>) -> bool {
        self.trusted_headers.iter().any(|trusted| trusted.as_bytes().eq_ignore_ascii_case(name.as_ref()))
    }

    pub fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }
}

/// The last server that a request was sent to, for the log.
#[derive(Debug, Clone)]
pub struct UpstreamNote {
    pub address: Rc<str>,
    /// `None` if it gave no answer.
    pub status: Option<Status>,
    /// Until its head came, or it failed.
    pub duration: Duration,
}

#[derive(Debug)]
pub struct Request {
    pub method: Method,
    pub version: Version,
    /// What the client asked for.
    pub uri: Uri,
    /// `Host` holds the authority, wherever the client put it.
    pub fields: Fields,
    /// The length of the body, if it is known. With no body it is zero.
    pub length: Option<u64>,
    pub client: Client,
    pub site: Option<&'static Site>,
    pub route: Option<&'static Route>,
    /// The routes of its aliases whose guards it has passed. See `guard`.
    pub passed_routes: Vec<&'static Route>,
    /// What the route has made of `uri`.
    pub rewritten: Option<Uri>,
    /// The groups of the route's `regex`, from the first on, as ranges of the decoded path.
    pub captures: Vec<Range<usize>>,
    /// Whom `basic_auth` has let in.
    pub user: Option<String>,
    /// What the `forward_auth` service has set as it let the request in.
    pub cookies_to_set: Option<Box<Fields>>,
    pub upstream: RefCell<Option<UpstreamNote>>,
    id: OnceCell<[u8; 32]>,
}

impl Request {
    /// A request with no body, from this machine.
    pub fn new(method: Method, version: Version, uri: Uri, fields: Fields) -> Self {
        Self {
            method,
            version,
            uri,
            fields,
            length: Some(0),
            client: Client::new(Ipv4Addr::LOCALHOST.into(), false),
            site: None,
            route: None,
            passed_routes: Vec::new(),
            rewritten: None,
            captures: Vec::new(),
            user: None,
            cookies_to_set: None,
            upstream: RefCell::new(None),
            id: OnceCell::new(),
        }
    }

    /// Applies the rules that hold in every version of HTTP.
    pub fn check(&self) -> Result<(), Refusal> {
        let mut hosts = self.fields.all(Name::Host);
        match (hosts.next(), hosts.next()) {
            (None, _) if self.version == Version::Http10 => {}
            (None, _) => return Err(Refusal::bad_request("the request has no Host")),
            (Some(_), Some(_)) => return Err(Refusal::bad_request("the request has two Host fields")),
            (Some(host), None) if !is_authority(host) => return Err(Refusal::bad_request("the Host is not valid")),
            (Some(_), None) => {}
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

    /// What the action works on: `uri` after any rewrite.
    pub fn target(&self) -> &Uri {
        self.rewritten.as_ref().unwrap_or(&self.uri)
    }

    /// The host and port as the client spelled them. Empty for an HTTP/1.0 client that named none.
    pub fn authority(&self) -> &str {
        self.fields.get(Name::Host).and_then(|host| str::from_utf8(host).ok()).unwrap_or_default()
    }

    /// The host in lower case, with no port and no final dot.
    pub fn host(&self) -> Cow<'_, str> {
        let authority = self.authority();
        let host = &authority[..split_port(authority.as_bytes()).0.len()];
        let host = host.strip_suffix('.').unwrap_or(host);
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
    }

    /// The port, if the client has named one.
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

    /// The protocols that the client would like to switch to and a tunnel may carry, as one field value.
    #[inline]
    pub fn upgrade(&self) -> Option<Vec<u8>> {
        let asked = self.fields.has(Name::Upgrade)
            && self.version == Version::Http11
            && self.fields.lists(Name::Connection, "upgrade");
        asked.then(|| upgrade::protocols(&self.fields).collect::<Vec<_>>().join(&b", "[..])).filter(|it| !it.is_empty())
    }

    pub fn cookie(&self, name: &str) -> Option<&[u8]> {
        let mut pairs = self.fields.all(Name::Cookie).flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// The id that a trusted peer gave the request, or else 32 hex digits that are unique but no secret.
    pub fn id(&self) -> &[u8] {
        let given = self
            .fields
            .get(Name::XRequestId)
            .filter(|id| !id.is_empty() && self.client.believes(Name::XRequestId.as_str()));
        given.unwrap_or_else(|| {
            self.id.get_or_init(|| {
                let mut id = [0; 32];
                for (digits, byte) in id.as_chunks_mut().0.iter_mut().zip(fastrand::u128(..).to_le_bytes()) {
                    *digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
                }
                id
            })
        })
    }
}

/// The host, and what follows its colon.
fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    match authority.iter().rposition(|&byte| byte == b':' || byte == b']') {
        Some(colon) if authority[colon] == b':' => (&authority[..colon], &authority[colon + 1..]),
        _ => (authority, &[]),
    }
}

static IN_HOST: [bool; 256] =
    byte_set!(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~'));

/// Stricter than RFC 3986, which allows escapes and punctuation that no name in the DNS has, and that would give a
/// host a second spelling.
fn is_authority(authority: &[u8]) -> bool {
    let (host, port) = split_port(authority);
    let host_is_valid = match host {
        [b'[', address @ .., b']'] => str::from_utf8(address).is_ok_and(|address| address.parse::<Ipv6Addr>().is_ok()),
        [] | [b'.', ..] | [.., b'.', b'.'] => false,
        name => name.len() <= 255 && name.iter().all(|&byte| IN_HOST[usize::from(byte)]),
    };
    host_is_valid && (port.len() < 5 || port.len() == 5 && port <= &b"65535"[..]) && port.iter().all(u8::is_ascii_digit)
}
