//! What a TCP stream and a UDP flow have in common: guards, counters, and one line in the access log.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use conf::{AccessRules, Balance, Placeholder, Site, TemplatePart};
use ipc::HandedSession;
use xxhash_rust::xxh3::xxh3_64;

use super::End;
use crate::{
    access::{guard, limit_key},
    context::Worker,
    log::{self, StreamClient, StreamEntry},
    metrics::{self, StreamMeter},
    net::{Stream, proxy_protocol::Addresses},
    permits::Permit,
    runtime::{self, Time},
    upstream::{FormerServer, InFlight, Server, Upstream},
};

/// One client's use of a stream, from its first byte to its line in the log. Every parked stream has one, so it is small.
pub struct Session {
    pub site: &'static Site,
    pub upstream: &'static Upstream,
    /// The client's address, or `None` on a unix socket.
    pub client: Option<SocketAddr>,
    /// When a byte last moved.
    pub active: Time,
    /// Counts the session against `server.max_client_connections`.
    pub client_permit: Option<Permit>,
    /// Counts the session against the stream's `concurrency_limit`.
    stream_permit: Option<Permit>,
    /// The server name, if it is one of the stream's `hosts`. It then needs no allocation.
    listed_name: Option<&'static String>,
    names: Option<Box<TlsNames>>,
    backend: Option<Backend>,
    meter: StreamMeter,
    started: Time,
    connect_us: u32,
    received: u64,
    sent: u64,
}

/// What the client's TLS handshake has named.
#[derive(Default)]
struct TlsNames {
    server_name: Box<str>,
    subject: Option<Rc<str>>,
}

/// The backend that a session is connected to.
enum Backend {
    Listed(InFlight),
    /// A backend that a reload has taken out of the upstream.
    Removed(Rc<FormerServer>),
}

impl Session {
    /// Begins a session on `site`, which must be a stream.
    pub fn begin(
        worker: &'static Worker,
        site: &'static Site,
        client: Option<SocketAddr>,
        name: Option<Box<str>>,
    ) -> Self {
        let index = worker.prepared.config.sites.element_offset(site).expect("the site is of this config");
        let stream = site.stream.as_ref().expect("the site is a stream");
        let listed_name = name.as_deref().and_then(|name| site.hosts.iter().find(|host| *host == name));
        let name = name.filter(|_| listed_name.is_none());
        Self {
            site,
            upstream: &worker.upstreams.all[stream.upstream],
            client,
            active: runtime::now(),
            client_permit: None,
            stream_permit: None,
            listed_name,
            names: name.map(|server_name| Box::new(TlsNames { server_name, subject: None })),
            backend: None,
            meter: metrics::open_stream(index),
            started: runtime::now(),
            connect_us: 0,
            received: 0,
            sent: 0,
        }
    }

    /// Continues the session of an older worker. The caller must ask the guards again.
    pub fn resume(
        worker: &'static Worker,
        site: &'static Site,
        client: Option<SocketAddr>,
        old: &HandedSession,
    ) -> Self {
        let session = Self::begin(worker, site, client, old.server_name.as_deref().map(Box::from));
        let cluster = session.upstream.cluster;
        let server = cluster.find_map(|server| (*server.label == old.backend).then(|| Rc::clone(server)));
        let removed = || Backend::Removed(cluster.removed.hold(&old.backend, old.backend_name.as_deref()));
        Self {
            backend: Some(server.map_or_else(removed, |server| Backend::Listed(InFlight::new(server)))),
            active: Time::from_micros(old.active_us),
            started: Time::from_micros(old.started_us),
            connect_us: old.connect_us as u32,
            received: old.received,
            sent: old.sent,
            ..session
        }
    }

    /// Returns the state that a new worker needs to `resume` the session.
    pub fn describe(&self) -> HandedSession {
        HandedSession {
            stream: self.site.name.clone(),
            server_name: self.server_name().map(String::from),
            backend: self.backend_address().unwrap_or_default().into(),
            backend_name: self.backend.as_ref().and_then(|backend| match backend {
                Backend::Listed(server) => server.server().name(),
                Backend::Removed(server) => server.name.clone(),
            }),
            started_us: self.started.as_micros(),
            active_us: self.active.as_micros(),
            connect_us: self.connect_us.into(),
            received: self.received,
            sent: self.sent,
        }
    }

    /// Returns the client's IP address, which for a unix socket is loopback.
    pub fn ip(&self) -> IpAddr {
        self.client.map_or(Ipv4Addr::LOCALHOST.into(), |client| client.ip().to_canonical())
    }

    /// Returns what a line of the error log says of the session.
    pub fn subject(&self) -> StreamClient {
        StreamClient { stream: self.site, ip: self.ip() }
    }

    /// Whether the stream's `allow` and `deny` admit a client.
    pub fn is_allowed(site: &Site, client: IpAddr) -> bool {
        guard::check_ip(client.to_canonical(), AccessRules::of(&site.settings)).is_ok()
    }

    /// Runs the guards of a new TCP stream.
    pub async fn admit(&mut self, worker: &Worker) -> Result<(), End> {
        if !Self::is_allowed(self.site, self.ip()) {
            return Err(End::Denied);
        }
        if let Some((key, max)) = self.concurrency_limit() {
            self.stream_permit = Some(worker.permits.acquire(key, max).await.ok_or(End::Limited)?);
        }
        Ok(())
    }

    /// Runs the guards of a TCP stream that a reload has brought. It counts against the limits, but none closes it.
    pub fn readmit(&mut self, worker: &Worker) -> Result<(), End> {
        if !Self::is_allowed(self.site, self.ip()) {
            return Err(End::Denied);
        }
        self.client_permit = self.client.and_then(|client| worker.client_limit.adopt(client.ip()));
        self.stream_permit = self.concurrency_limit().map(|(key, max)| worker.permits.force(key, max));
        Ok(())
    }

    fn concurrency_limit(&self) -> Option<(u64, u32)> {
        let limit = self.site.settings.concurrency_limit.as_ref()?;
        Some((limit_key::hash_stream(&limit.id, &limit.key, self.ip(), self.server_name()), limit.max))
    }

    /// Records the subject of the client's verified certificate.
    pub fn set_certificate(&mut self, subject: Rc<str>) {
        self.names.get_or_insert_default().subject = Some(subject);
    }

    /// Returns the `key` for `Cluster::pick`. It equals that of an HTTP request from the same client for the same host.
    pub fn balance_key(&self) -> Option<u64> {
        let Balance::Hash(key) = &self.upstream.config.balance else { return None };
        let parts = key.parts.iter().map(|part| match part {
            TemplatePart::Text(text) => text.clone(),
            TemplatePart::Request(Placeholder::Host) => self.server_name().unwrap_or_default().into(),
            _ => self.ip().to_string(),
        });
        Some(xxh3_64(parts.collect::<String>().as_bytes()))
    }

    /// Opens a TCP connection to a backend. `addresses` are for its PROXY header.
    pub async fn connect(&mut self, addresses: Option<Addresses>) -> Result<Stream, End> {
        let opened = self.upstream.open_stream(self.subject(), self.balance_key(), addresses).await;
        let (stream, server) = opened.ok_or(End::NoUpstream)?;
        self.connected(server);
        Ok(stream)
    }

    pub fn connected(&mut self, server: InFlight) {
        self.active = runtime::now();
        self.connect_us = (self.active - self.started).as_micros().try_into().unwrap_or(u32::MAX);
        self.backend = Some(Backend::Listed(server));
        self.upstream.meter().connected(false);
    }

    /// Returns the backend, unless a reload has taken it out of the upstream.
    pub fn server(&self) -> Option<&Rc<Server>> {
        if let Some(Backend::Listed(server)) = &self.backend { Some(server.server()) } else { None }
    }

    /// Counts bytes from the client and bytes to it, and restarts the idle timeout.
    #[inline]
    pub fn count(&mut self, received: u64, sent: u64) {
        (self.received, self.sent, self.active) = (self.received + received, self.sent + sent, runtime::now());
        self.meter.moved(self.upstream.meter(), received, sent);
    }

    /// Returns when the session will have been silent for `timeouts.tunnel`.
    #[inline]
    pub fn expiry(&self) -> Time {
        self.active + self.site.settings.timeouts.tunnel
    }

    /// Counts and logs the end of the session.
    pub fn finish(self, end: End) {
        self.meter.ended(end.status());
        let entry = StreamEntry {
            stream: &self.site.name,
            is_udp: self.site.stream.as_ref().is_some_and(|stream| stream.udp.is_some()),
            client: self.ip(),
            server_name: self.server_name().unwrap_or_default(),
            subject: self.names.as_ref().and_then(|names| names.subject.as_deref()).unwrap_or_default(),
            backend: self.backend_address().map(|address| (address, Duration::from_micros(self.connect_us.into()))),
            status: end.status(),
            end: end.name(),
            received: self.received,
            sent: self.sent,
            duration: runtime::now() - self.started,
        };
        log::stream(&self.site.settings, &entry);
    }

    /// Logs a TCP stream that a reload has closed because its `[[stream]]` is gone.
    pub fn finish_orphan(worker: &Worker, client: Option<SocketAddr>, old: &HandedSession) {
        let entry = StreamEntry {
            stream: &old.stream,
            is_udp: false,
            client: client.map_or(Ipv4Addr::LOCALHOST.into(), |client| client.ip().to_canonical()),
            server_name: old.server_name.as_deref().unwrap_or_default(),
            subject: "",
            backend: Some((&old.backend, Duration::from_micros(old.connect_us))),
            status: End::Removed.status(),
            end: End::Removed.name(),
            received: old.received,
            sent: old.sent,
            duration: runtime::now() - Time::from_micros(old.started_us),
        };
        log::stream(&worker.prepared.config.defaults, &entry);
    }

    fn server_name(&self) -> Option<&str> {
        let unlisted = || self.names.as_ref().map(|names| &*names.server_name).filter(|name| !name.is_empty());
        self.listed_name.map(String::as_str).or_else(unlisted)
    }

    fn backend_address(&self) -> Option<&str> {
        self.backend.as_ref().map(|backend| match backend {
            Backend::Listed(server) => &*server.server().label,
            Backend::Removed(server) => &server.address,
        })
    }
}
