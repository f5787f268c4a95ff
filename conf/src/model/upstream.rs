//! `[upstream.NAME]`.

use std::{fmt, net::SocketAddr, path::PathBuf, time::Duration};

use super::{FileRef, Template};

/// A group of servers that answer alike.
#[derive(Debug)]
pub struct Upstream {
    /// Its name, or for an address that stands in a route by itself, that address. Unique in a config.
    pub name: String,
    /// What all its servers speak.
    pub protocol: Protocol,
    /// At least one.
    pub servers: Vec<UpstreamServer>,
    /// How a server is picked.
    pub balance: Balance,
    /// Servers tried for one request. At least one.
    pub tries: u32,
    /// Failures in a row that take a server out. Zero turns passive health off.
    pub max_fails: u32,
    /// For how long.
    pub fail_timeout: Duration,
    /// Active checks.
    pub health: Option<Health>,
    /// The time over which a recovered server's share grows.
    pub slow_start: Duration,
    /// The pool of idle connections.
    pub keepalive: Keepalive,
    /// How often names are looked up again.
    pub resolve_every: Duration,
}

/// What an upstream speaks.
#[derive(Debug)]
pub enum Protocol {
    /// HTTP/1.1.
    Http,
    /// HTTP/2 or HTTP/1.1 over TLS, by ALPN.
    Https(Box<UpstreamTls>),
    /// HTTP/2 with prior knowledge.
    H2c,
    /// FastCGI, for an upstream that a `php` route names.
    FastCgi,
}

/// One entry of `servers`.
#[derive(Debug)]
pub struct UpstreamServer {
    /// Where it is.
    pub address: Address,
    /// At least one.
    pub weight: u32,
    /// Whether it serves only while no other can.
    pub backup: bool,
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

/// How a server is picked.
#[derive(Debug)]
pub enum Balance {
    /// In turn, by weight.
    RoundRobin,
    /// The fewest requests in flight for its weight.
    LeastBusy,
    /// By a consistent hash of this key.
    Hash(Template),
    /// By a cookie that the first response sets.
    Sticky,
}

/// Active health checks.
#[derive(Debug)]
pub struct Health {
    /// The path and query to GET.
    pub path: String,
    /// The Host to send, if not the server's own address.
    pub host: Option<String>,
    /// The time between checks of one server.
    pub every: Duration,
    /// How long one check may take.
    pub timeout: Duration,
    /// Failed checks in a row that take a server out.
    pub fails: u32,
    /// Passed checks in a row that bring it back.
    pub passes: u32,
}

/// Idle connections, per worker and server.
#[derive(Debug, Clone, Copy)]
pub struct Keepalive {
    /// How long one is kept.
    pub idle: Duration,
    /// How many are kept. Zero closes each after its request.
    pub max: usize,
}

/// How an `https://` upstream is verified, and how we present ourselves.
#[derive(Debug)]
pub struct UpstreamTls {
    /// Authorities to trust in place of the system's.
    pub ca: Option<FileRef>,
    /// The name to send and verify, if not the server's own.
    pub name: Option<String>,
    /// Our certificate chain and key.
    pub identity: Option<(FileRef, FileRef)>,
    /// Whether the server's certificate is checked.
    pub verify: bool,
}
