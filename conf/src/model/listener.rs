//! Listeners, and the sites that are found on them by host name.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::source::Origin;

/// One address to accept connections on.
#[derive(Debug)]
pub struct Listener {
    /// What to bind.
    pub address: ListenAddress,
    /// Whether connections start with a TLS handshake.
    pub tls: bool,
    /// Whether connections start with a PROXY protocol header.
    pub proxy_protocol: bool,
    /// The sites on this address.
    pub hosts: Hosts,
    /// The first place that names it.
    pub origin: Origin,
}

/// An address to bind.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ListenAddress {
    /// This port on all of IPv4 and IPv6.
    Any(u16),
    /// One IP address and port.
    Tcp(SocketAddr),
    /// A unix socket.
    Unix(PathBuf),
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any(port) => write!(f, ":{port}"),
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Most stand in the table itself. With many sites, each pointer on the way to a route is a cache miss.
type HostName = SmallVec<[u8; 32]>;

/// Host names to indices into `Config::sites`.
#[derive(Debug, Default)]
pub struct Hosts {
    pub(crate) exact: HashMap<HostName, usize>,
    /// Keyed by what follows `*.`.
    pub(crate) wildcard: HashMap<HostName, usize>,
    pub(crate) default: Option<usize>,
    /// Whether the default site takes only `localhost` and IP addresses.
    pub(crate) local_only: bool,
}

impl Hosts {
    /// The site for a host in lower case, with no port and no final dot: its exact name, else the longest
    /// wildcard, else the default site.
    pub fn find(&self, host: &str) -> Option<usize> {
        let by_wildcard = || {
            if self.wildcard.is_empty() {
                return None;
            }
            host.match_indices('.').find_map(|(dot, _)| self.wildcard.get(&host.as_bytes()[dot + 1..]))
        };
        let default = self.default.filter(|_| !self.local_only || is_local(host));
        self.exact.get(host.as_bytes()).or_else(by_wildcard).copied().or(default)
    }

    /// The default site, if no other makes the host matter.
    pub fn only(&self) -> Option<usize> {
        self.default.filter(|_| self.exact.is_empty() && self.wildcard.is_empty() && !self.local_only)
    }

    /// Every site on the listener, in file order.
    pub fn sites(&self) -> Vec<usize> {
        let mut sites: Vec<_> =
            self.exact.values().chain(self.wildcard.values()).chain(&self.default).copied().collect();
        sites.sort_unstable();
        sites.dedup();
        sites
    }
}

/// Whether a host is one that no DNS server can point at this machine. An HTTP/1.0 client may send none.
fn is_local(host: &str) -> bool {
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_address || host.is_empty() || host == "localhost" || host.ends_with(".localhost")
}
