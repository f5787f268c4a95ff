//! Loads `[[stream]]`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use super::{
    Loader,
    inherit::{Layer, LayerScope},
    listeners::{self, SiteAddress},
    site,
};
use crate::{
    keys,
    model::{
        Address, Balance, ListenAddress, ListenerKind, Placeholder, Protocol, ProxyProtocol, RoutePrefilter, Scope,
        Settings, Site, Stream, TemplatePart, Udp, Upstream,
    },
    read::{Node, TableReader},
};

/// The default of `timeouts.tunnel` for a UDP flow, which has no close to end it sooner.
const UDP_IDLE: Duration = Duration::from_secs(60);

impl Loader {
    /// Loads a stream as the site with this index. Returns `None` only after an error.
    pub(super) fn stream(&mut self, index: usize, node: Node, defaults: &Layer) -> Option<Site> {
        let fields = node.fields(&keys::STREAM);
        let udp = udp(fields);
        let addresses = addresses(fields, udp.is_some());
        let hosts = site::hosts(fields);
        // A stream with an unknown key gets no listener: a misspelled `hosts` or `udp` would cause false conflicts.
        let claimed = if fields.all_keys_known { addresses.as_slice() } else { &[] };
        self.listeners.add_site(node, claimed, hosts.as_deref());
        let hosts: Vec<_> = hosts.into_iter().flatten().map(|(host, _)| host).collect();
        let name = self.unique_name(index, &hosts, &addresses);

        let position =
            LayerScope { scope: Scope::Site(index as u32, None), site: Some(&name), groups: 0, id: &|| name.clone() };
        let mut settings = self.layer(fields, defaults, position).settings;
        set_default_timeouts(fields, udp.is_some(), Arc::make_mut(&mut settings));
        // A limit in [defaults] is made for requests, which are far shorter than connections.
        if fields.get("concurrency_limit").is_none() {
            Arc::make_mut(&mut settings).concurrency_limit = None;
        }
        let tls = self.site_tls(fields, &hosts, true);
        let alpn = alpn(fields);

        let proxy = fields.require("proxy")?;
        let upstream = self.upstreams.for_stream(proxy)?;
        let is_passthrough = fields.get("hosts").is_some() && fields.get("tls").is_none();
        if let Some((problem, hint)) = incompatibility(self.upstreams.get(upstream), udp.is_some(), is_passthrough) {
            return proxy.reject(problem, hint);
        }
        if let Some(own) = addresses.iter().find(|own| leads_back(self.upstreams.get(upstream), &own.address)) {
            return proxy.reject(format!("this stream would relay to itself, on {}", own.address), "");
        }
        Some(Site {
            name,
            hosts,
            tls,
            https_redirect: None,
            prefilter: RoutePrefilter::new(&[]),
            routes: Vec::new(),
            stream: Some(Box::new(Stream { upstream, alpn, udp })),
            guards: None,
            settings,
            identity_headers: Vec::new(),
            has_cache: false,
            origin: node.origin,
        })
    }
}

fn udp(fields: TableReader) -> Option<Udp> {
    let max_flows = fields.read("max_flows", |node| node.integer(1..=1_000_000));
    let responses = fields.get("responses").and_then(|node| node.integer(1..=1000));
    if !fields.read("udp", Node::flag) {
        fields.forbid(&["max_flows", "responses"], "`udp = true`");
        return None;
    }
    fields.forbid(&["hosts", "tls", "concurrency_limit"], "TCP, and this stream has `udp = true`");
    Some(Udp { max_flows, responses })
}

fn addresses(fields: TableReader, is_udp: bool) -> Vec<SiteAddress> {
    let kind = if is_udp { ListenerKind::Datagram } else { ListenerKind::Stream };
    let starts_with_tls = !is_udp && (fields.get("hosts").is_some() || fields.get("tls").is_some());
    let read = |node: Node| {
        let listen = listeners::listen(node, kind, starts_with_tls)?;
        match listen.address {
            ListenAddress::Unix(_) if is_udp => node.reject("a UDP stream cannot listen on a unix socket", ""),
            _ if is_udp && listen.proxy_protocol => node.reject("a UDP listener cannot take the PROXY protocol", ""),
            _ => Some(listen),
        }
    };
    fields.require("listen").and_then(|listen| listen.non_empty_list(read)).unwrap_or_default()
}

fn alpn(fields: TableReader) -> Vec<String> {
    let name = |node: Node| match node.non_empty_line()? {
        name if name.len() > 255 => node.expected("a name of at most 255 bytes", ""),
        name => Some(name.to_owned()),
    };
    if fields.get("tls").is_none() {
        fields.forbid(&["alpn"], "`tls`");
    }
    fields.get("alpn").and_then(|node| node.list(name)).unwrap_or_default()
}

/// Replaces the inherited timeouts that are made for HTTP. A database that waits for a lock, or a pager at the end of
/// an SSH session, may take no bytes for a long time.
fn set_default_timeouts(stream: TableReader, is_udp: bool, settings: &mut Settings) {
    let entries = stream.get("timeouts").filter(|node| node.is_table()).and_then(Node::entries);
    let is_set = |key| entries.clone().is_some_and(|mut entries| entries.any(|entry| entry.key == key));
    let timeouts = &mut settings.timeouts;
    if is_udp && !is_set("tunnel") {
        timeouts.tunnel = timeouts.tunnel.min(UDP_IDLE);
    }
    for (key, timeout) in [("send", &mut timeouts.send), ("upstream", &mut timeouts.upstream)] {
        if !is_set(key) {
            *timeout = timeouts.tunnel;
        }
    }
}

/// Whether a server of `upstream` is plainly the listener itself. Each connection would then open another, without end.
fn leads_back(upstream: &Upstream, listener: &ListenAddress) -> bool {
    let takes = |server: SocketAddr| {
        let is_local = server.ip().is_loopback() || server.ip().is_unspecified();
        match *listener {
            ListenAddress::Any(port) => is_local && server.port() == port,
            ListenAddress::Tcp(own) if own.ip().is_unspecified() => {
                is_local && server.port() == own.port() && server.is_ipv4() == own.is_ipv4()
            }
            ListenAddress::Tcp(own) => server == own,
            ListenAddress::Unix(_) => false,
        }
    };
    upstream.servers.iter().any(|server| match (&server.address, listener) {
        (Address::Ip(server), _) => takes(*server),
        (Address::Name(host, port), _) => host == "localhost" && takes((Ipv4Addr::LOCALHOST, *port).into()),
        (Address::Unix(server), ListenAddress::Unix(own)) => server == own,
        _ => false,
    })
}

/// Returns why a stream cannot use this upstream, with a hint.
fn incompatibility(upstream: &Upstream, is_udp: bool, is_passthrough: bool) -> Option<(String, &'static str)> {
    let uses_tls = matches!(upstream.protocol, Protocol::Https(_));
    let has_unix = upstream.servers.iter().any(|server| matches!(server.address, Address::Unix(_)));
    let is_known = |part: &TemplatePart| {
        matches!(part, TemplatePart::Text(_) | TemplatePart::Request(Placeholder::ClientIp | Placeholder::Host))
    };
    let (problem, hint) = match &upstream.balance {
        Balance::Sticky => ("balances by a cookie, which a stream does not have", r#"use balance = "hash""#),
        Balance::Hash(key) if !key.parts.iter().all(is_known) => {
            ("hashes on a part of an HTTP request", "a stream has `{client_ip}`, and `{host}` for the TLS server name")
        }
        _ if is_udp && uses_tls => ("uses TLS, which cannot carry UDP", ""),
        _ if is_udp && has_unix => ("has a unix socket, which cannot carry UDP", ""),
        _ if is_udp && upstream.proxy_protocol == Some(ProxyProtocol::V1) => {
            ("sends version 1 of the PROXY protocol, which cannot carry UDP", "use `proxy_protocol = 2`")
        }
        _ if is_passthrough && uses_tls => (
            "uses TLS, and this stream passes the client's own TLS through",
            "write the address with no scheme, or give the stream `tls` to decrypt and encrypt again",
        ),
        _ => return None,
    };
    Some((format!("`{}` {problem}", upstream.name), hint))
}
