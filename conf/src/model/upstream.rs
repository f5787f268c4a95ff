//! Upstreams: groups of backend servers.

use std::{fmt, net::SocketAddr, ops::RangeInclusive, path::PathBuf, time::Duration};

use super::{FileRef, Template};

/// A group of interchangeable backend servers.
#[derive(Debug)]
pub struct Upstream {
    /// The unique name. For an address that is written directly in a route, this is the address.
    pub name: String,
    /// The protocol that all the servers speak.
    pub protocol: Protocol,
    /// The servers. There is at least one.
    pub servers: Vec<UpstreamServer>,
    /// The load-balancing method.
    pub balance: Balance,
    /// The secret under which the cookie of `Balance::Sticky` is computed.
    pub sticky_key: Option<String>,
    /// The most servers that are tried for one request. At least one.
    pub tries: u32,
    /// The statuses on which a request that is safe to repeat goes to another server.
    pub retry_on: Vec<RangeInclusive<u16>>,
    /// The consecutive failures after which a server is ejected. Zero turns passive health checks off.
    pub max_fails: u32,
    /// How long an ejected server gets no requests.
    pub fail_timeout: Duration,
    /// The active health check.
    pub health: Option<HealthCheck>,
    /// The time over which a recovered server's share grows.
    pub slow_start: Duration,
    /// The limits of the pool of idle connections.
    pub keepalive: Keepalive,
    /// How often host names are resolved again.
    pub resolve_every: Duration,
    /// The PROXY protocol header that each connection to a server starts with.
    pub proxy_protocol: Option<ProxyProtocol>,
}

/// A version of the PROXY protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxyProtocol {
    /// A line of text.
    V1,
    /// A binary header.
    V2,
}

/// The protocol of an upstream. A stream heeds only whether it has TLS.
#[derive(Debug)]
pub enum Protocol {
    /// HTTP/1.1.
    Http,
    /// HTTP/2 or HTTP/1.1 over TLS, by ALPN.
    Https(Box<UpstreamTls>),
    /// HTTP/2 with prior knowledge.
    H2c,
    /// FastCGI or uwsgi, for an upstream that a `php`, `fastcgi` or `uwsgi` route names.
    Cgi(CgiProtocol),
}

/// A protocol that sends a request as CGI variables, and then a body whose length they give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgiProtocol {
    /// FastCGI 1.0.
    FastCgi,
    /// The native protocol of uWSGI.
    Uwsgi,
}

impl CgiProtocol {
    /// Returns the protocol's name, for messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::FastCgi => "FastCGI",
            Self::Uwsgi => "uwsgi",
        }
    }
}

/// One entry of `servers`.
#[derive(Debug)]
pub struct UpstreamServer {
    /// The server's address.
    pub address: Address,
    /// The server's relative share of the requests. At least one.
    pub weight: u32,
    /// Whether the server is used only while no other is available.
    pub backup: bool,
    /// Whether the server gets no requests at all.
    pub down: bool,
}

/// An address to connect to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Address {
    /// An IP address and port.
    Ip(SocketAddr),
    /// A host name, which stands for all its addresses, and a port.
    Name(String, u16),
    /// A unix socket.
    Unix(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Name(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A load-balancing method.
#[derive(Debug)]
pub enum Balance {
    /// Weighted round-robin.
    RoundRobin,
    /// Picks the server with the fewest requests in flight for its weight.
    LeastBusy,
    /// Picks a server by a consistent hash of this key.
    Hash(Template),
    /// Picks a server by a cookie that the first response sets.
    Sticky,
}

/// The settings of an upstream's active health check.
#[derive(Debug)]
pub struct HealthCheck {
    /// The path and query to GET. With none, the check only connects.
    pub path: Option<String>,
    /// The Host to send, if not the server's own address.
    pub host: Option<String>,
    /// The time between checks of one server.
    pub every: Duration,
    /// How long one check may take.
    pub timeout: Duration,
    /// The consecutive failed checks after which a server is marked down.
    pub fails: u32,
    /// The consecutive passed checks after which a server is marked up again.
    pub passes: u32,
}

/// The limits on idle upstream connections, per worker and server.
#[derive(Debug, Clone, Copy)]
pub struct Keepalive {
    /// How long an idle connection is kept.
    pub idle: Duration,
    /// How many idle connections are kept. Zero closes each connection after its request.
    pub max: usize,
}

/// The TLS settings for an `https://` upstream.
#[derive(Debug)]
pub struct UpstreamTls {
    /// Authorities to trust in place of the system's.
    pub ca: Option<FileRef>,
    /// The name to send and verify, if not the server's own.
    pub name: Option<String>,
    /// The client certificate chain and its key.
    pub identity: Option<(FileRef, FileRef)>,
    /// Whether the server's certificate is checked.
    pub verify: bool,
}
