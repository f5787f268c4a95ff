//! Listeners, and the lookup of a site by host name.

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
    /// The address to bind.
    pub address: ListenAddress,
    /// The protocol that its connections carry.
    pub kind: ListenerKind,
    /// Whether any of `hosts` is a stream. On an HTTP listener, the server name of the TLS handshake then selects it.
    pub has_streams: bool,
    /// Whether connections start with a TLS handshake.
    pub tls: bool,
    /// Whether connections start with a PROXY protocol header.
    pub proxy_protocol: bool,
    /// Whether HTTP/3 is served on the UDP port of the same number.
    pub http3: bool,
    /// The sites on this address.
    pub hosts: Hosts,
    /// The first position in the files that names this address.
    pub origin: Origin,
}

/// The protocol that follows the PROXY header and the TLS handshake on a listener's connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListenerKind {
    /// HTTP/1 or HTTP/2.
    Http,
    /// Any protocol over TCP or a unix socket, for streams alone.
    Stream,
    /// UDP, for one stream.
    Datagram,
}

impl ListenerKind {
    /// Returns a name for a listener of this kind that no other has. TCP and UDP may share an address.
    pub fn name(self, address: &ListenAddress) -> String {
        format!("{address}{}", if self == Self::Datagram { "/udp" } else { "" })
    }
}

impl Listener {
    /// Returns the name by which messages, and the listeners of another config, know this one.
    pub fn name(&self) -> String {
        self.kind.name(&self.address)
    }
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

/// A host name, stored inline if it is short. With many sites, each pointer on the way to a route is a cache miss.
type HostName = SmallVec<[u8; 32]>;

/// Maps the host names of one listener to indices into `Config::sites`.
#[derive(Debug, Default)]
pub struct Hosts {
    pub(crate) exact: HashMap<HostName, usize>,
    /// The wildcard hosts, keyed by the text after `*.`.
    pub(crate) wildcard: HashMap<HostName, usize>,
    /// The hosts that end in a wildcard, keyed by the text before `.*`.
    pub(crate) open_ended: HashMap<HostName, usize>,
    pub(crate) default: Option<usize>,
    /// Whether the default site takes only `localhost` and IP addresses.
    pub(crate) local_only: bool,
}

impl Hosts {
    /// Gives an entry of `hosts` to `site`, unless another site has it. Returns the site that has it now.
    pub(crate) fn add(&mut self, host: &str, site: usize) -> usize {
        let (names, name) = match (host.strip_prefix("*."), host.strip_suffix(".*")) {
            (Some(suffix), _) => (&mut self.wildcard, suffix),
            (_, Some(prefix)) => (&mut self.open_ended, prefix),
            _ => (&mut self.exact, host),
        };
        *names.entry(name.as_bytes().into()).or_insert(site)
    }

    /// Finds the site for a host: by exact name, else by the longest `*.name`, else by the longest `name.*`, else the
    /// default site. `host` must be in lower case, with no port and no final dot.
    pub fn find(&self, host: &str) -> Option<usize> {
        let by_wildcard = || {
            if self.wildcard.is_empty() {
                return None;
            }
            host.match_indices('.').find_map(|(dot, _)| self.wildcard.get(&host.as_bytes()[dot + 1..]))
        };
        let by_start = || {
            if self.open_ended.is_empty() {
                return None;
            }
            host.rmatch_indices('.').find_map(|(dot, _)| self.open_ended.get(&host.as_bytes()[..dot]))
        };
        let default = self.default.filter(|_| !self.local_only || is_local(host));
        self.exact.get(host.as_bytes()).or_else(by_wildcard).or_else(by_start).copied().or(default)
    }

    /// Returns the default site if it takes every host, so that the caller can skip the lookup.
    pub fn only(&self) -> Option<usize> {
        self.default.filter(|_| {
            self.exact.is_empty() && self.wildcard.is_empty() && self.open_ended.is_empty() && !self.local_only
        })
    }

    /// Returns every site on the listener, in file order.
    pub fn sites(&self) -> Vec<usize> {
        let mut sites: Vec<_> = self
            .exact
            .values()
            .chain(self.wildcard.values())
            .chain(self.open_ended.values())
            .chain(&self.default)
            .copied()
            .collect();
        sites.sort_unstable();
        sites.dedup();
        sites
    }
}

/// Whether a host is safe from DNS rebinding: an IP address, `localhost`, or empty, as from an HTTP/1.0 client.
fn is_local(host: &str) -> bool {
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_address || host.is_empty() || host == "localhost" || host.ends_with(".localhost")
}
