//! What is measured.

use crate::contender::Contender::{self, H2o, Haproxy, Lighttpd, Nginx};

/// How many files `static-many` goes through.
pub const MANY: usize = 5000;

/// How many hosts `many-sites` goes through.
pub const SITES: usize = 1000;

/// One set of rows in the table.
pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub protocol: Protocol,
    /// The file that is asked for.
    pub file: &'static str,
    /// Whether it comes from an upstream.
    pub proxy: bool,
    /// Whether each request is written to an access log.
    pub log: bool,
    /// Peers always have one.
    pub workers: usize,
    pub peers: &'static [Contender],
}

/// What clients do.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Ask for the file again and again.
    KeepAlive,
    /// Ask for [`MANY`] small files in turn.
    ManyFiles,
    /// Ask [`SITES`] hosts for the file in turn.
    ManySites,
    /// Connect for each request.
    Close,
    /// Connect for each request, with a full TLS handshake.
    Handshake,
    /// Ask once, and stay.
    Idle,
    /// Ask again and again, beside a crowd that has asked once and stays.
    Crowded,
    /// Ask at a fixed rate, however quickly the answers come.
    Paced,
    /// Ask again and again, and see which worker answers.
    Spread,
}

/// What clients speak.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Plain,
    Tls,
    Http2,
}

const STATIC: Workload = Workload {
    name: "static-1k",
    kind: Kind::KeepAlive,
    protocol: Protocol::Plain,
    file: "1k.html",
    proxy: false,
    log: false,
    workers: 1,
    peers: &[Nginx, H2o, Lighttpd],
};
const PROXY: Workload = Workload { name: "proxy-1k", proxy: true, peers: &[Nginx, Haproxy, H2o], ..STATIC };
const TLS: Workload = Workload { name: "tls-1k", protocol: Protocol::Tls, peers: &[Nginx, H2o], ..STATIC };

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
    TLS,
    Workload { name: "tls-handshake", kind: Kind::Handshake, ..TLS },
    Workload { name: "h2-1k", protocol: Protocol::Http2, ..TLS },
    Workload { name: "h2-proxy-1k", protocol: Protocol::Http2, ..PROXY },
    Workload { name: "static-paced", kind: Kind::Paced, ..STATIC },
    Workload { name: "proxy-paced", kind: Kind::Paced, ..PROXY },
    Workload { name: "many-sites", kind: Kind::ManySites, peers: &[], ..STATIC },
    Workload { name: "many-idle", kind: Kind::Crowded, workers: 8, peers: &[], ..STATIC },
    Workload { name: "spread", kind: Kind::Spread, workers: 2, peers: &[], ..STATIC },
    Workload { name: "idle", kind: Kind::Idle, ..STATIC },
    Workload { name: "idle-tls", kind: Kind::Idle, ..TLS },
    Workload { name: "idle-h2", kind: Kind::Idle, protocol: Protocol::Http2, ..TLS },
];

impl Workload {
    /// The plainest way to serve its file, which is what an upstream does.
    pub fn origin(&self) -> Self {
        Self { file: self.file, ..STATIC }
    }

    /// The same with one site.
    pub fn plain(&self) -> Self {
        Self { kind: Kind::KeepAlive, ..*self }
    }

    pub fn has_tls(&self) -> bool {
        self.protocol != Protocol::Plain
    }
}
