//! The workloads that the benchmark measures.

use crate::{
    contender::Contender::{self, Caddy, H2o, Haproxy, Lighttpd, Nginx, NginxH3},
    realistic::APP_PAGE,
};

/// How many files `static-many` goes through.
pub const MANY: usize = 5000;

/// How many hosts `many-sites` goes through.
pub const SITES: usize = 1000;

/// How many stored responses `cache-million` keeps hot.
pub const HOT_ENTRIES: usize = 1000;

/// A workload, which makes one set of rows in the table.
pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub protocol: Protocol,
    /// The file that is asked for.
    pub file: &'static str,
    /// Whether the file is proxied from an upstream.
    pub proxy: bool,
    /// Whether the proxy caches the file. For the upstream, whether it allows that.
    pub cache: bool,
    /// Whether the proxy only relays the TCP connection, and reads no HTTP.
    pub stream: bool,
    /// Whether each request is written to an access log.
    pub log: bool,
    /// Whether requests have a browser's headers.
    pub browser: bool,
    /// The number of Turnpike's workers. The other servers always have one.
    pub workers: usize,
    pub peers: &'static [Contender],
}

/// What clients do.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Request the file repeatedly on keep-alive connections.
    KeepAlive,
    /// Ask for [`MANY`] small files in turn.
    ManyFiles,
    /// Ask for the assets of one page in turn.
    Assets,
    /// Send a form of 2 KiB with each request.
    Post,
    /// Ask [`SITES`] hosts for the file in turn.
    ManySites,
    /// Ask for the file under this many queries, each of which is in the response cache.
    ManyEntries(usize),
    /// Ask a real WordPress for its front page.
    WordPress,
    /// Connect for each request.
    Close,
    /// Connect for each request, with a full TLS handshake.
    Handshake,
    /// Send one request, and then stay idle.
    Idle,
    /// Send requests repeatedly, while many other connections stay idle.
    Crowded,
    /// Ask at a fixed rate, however quickly the answers come.
    Paced,
    /// Send requests repeatedly, to measure each worker's share.
    Spread,
}

/// The protocol that clients use.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Plain,
    Tls,
    Http2,
    Http3,
}

const STATIC: Workload = Workload {
    name: "static-1k",
    kind: Kind::KeepAlive,
    protocol: Protocol::Plain,
    file: "1k.html",
    proxy: false,
    cache: false,
    stream: false,
    log: false,
    browser: false,
    workers: 1,
    peers: &[Nginx, H2o, Lighttpd],
};
const PROXY: Workload = Workload { name: "proxy-1k", proxy: true, peers: &[Nginx, Haproxy, H2o], ..STATIC };
const CACHE: Workload = Workload { name: "cache-1k", cache: true, peers: &[Nginx, Haproxy], ..PROXY };
const TCP: Workload = Workload { name: "tcp-1k", stream: true, peers: &[Nginx, Haproxy], ..PROXY };
const TLS: Workload = Workload { name: "tls-1k", protocol: Protocol::Tls, peers: &[Nginx, H2o], ..STATIC };
const HTTP2: Workload = Workload { name: "h2-1k", protocol: Protocol::Http2, ..TLS };
const APP: Workload = Workload { name: "app-h1", file: APP_PAGE, log: true, browser: true, ..PROXY };
const HTTP3: Workload = Workload { name: "h3-1k", protocol: Protocol::Http3, peers: &[NginxH3, Caddy], ..STATIC };

pub const WORKLOADS: &[Workload] = &[
    STATIC,
    Workload { name: "static-1k-log", log: true, ..STATIC },
    Workload { name: "static-many", kind: Kind::ManyFiles, ..STATIC },
    Workload { name: "static-16k", file: "16k.html", ..STATIC },
    Workload { name: "static-100k", file: "100k.bin", ..STATIC },
    Workload { name: "static-1m", file: "1m.bin", ..STATIC },
    Workload { name: "static-close", kind: Kind::Close, ..STATIC },
    PROXY,
    Workload { name: "proxy-1m", file: "1m.bin", ..PROXY },
    CACHE,
    Workload { name: "cache-100k", file: "100k.bin", ..CACHE },
    TCP,
    Workload { name: "tcp-1m", file: "1m.bin", ..TCP },
    TLS,
    Workload { name: "tls-1m", file: "1m.bin", ..TLS },
    Workload { name: "tls-handshake", kind: Kind::Handshake, ..TLS },
    HTTP2,
    Workload { name: "h2-1m", file: "1m.bin", ..HTTP2 },
    Workload { name: "h2-proxy-1k", protocol: Protocol::Http2, ..PROXY },
    Workload { name: "site-h2", kind: Kind::Assets, log: true, browser: true, ..HTTP2 },
    APP,
    Workload { name: "app-post", kind: Kind::Post, ..APP },
    Workload { name: "app-h2", protocol: Protocol::Http2, ..APP },
    HTTP3,
    Workload { name: "h3-1m", file: "1m.bin", ..HTTP3 },
    Workload { name: "h3-handshake", kind: Kind::Handshake, ..HTTP3 },
    Workload { name: "static-paced", kind: Kind::Paced, ..STATIC },
    Workload { name: "proxy-paced", kind: Kind::Paced, ..PROXY },
    Workload { name: "many-sites", kind: Kind::ManySites, peers: &[], ..STATIC },
    Workload { name: "many-idle", kind: Kind::Crowded, workers: 8, peers: &[], ..STATIC },
    Workload { name: "cache-million", kind: Kind::ManyEntries(HOT_ENTRIES), peers: &[], ..CACHE },
    Workload { name: "wordpress", kind: Kind::WordPress, file: "", peers: &[], ..STATIC },
    Workload { name: "spread", kind: Kind::Spread, workers: 2, peers: &[], ..STATIC },
    Workload { name: "idle", kind: Kind::Idle, ..STATIC },
    Workload { name: "idle-tls", kind: Kind::Idle, ..TLS },
    Workload { name: "idle-h2", kind: Kind::Idle, protocol: Protocol::Http2, ..TLS },
    Workload { name: "idle-h3", kind: Kind::Idle, ..HTTP3 },
];

impl Workload {
    /// The simplest workload that serves this file, with which the upstream is configured.
    pub fn origin(&self) -> Self {
        Self { file: self.file, cache: self.cache, ..STATIC }
    }

    /// This workload with only one site.
    pub fn plain(&self) -> Self {
        Self { kind: Kind::KeepAlive, ..*self }
    }

    /// Whether this is the upstream of an `app-` workload, which makes its response instead of reading a file.
    pub fn is_app(&self) -> bool {
        self.file == APP_PAGE && !self.proxy
    }

    pub fn has_tls(&self) -> bool {
        self.protocol != Protocol::Plain
    }
}
