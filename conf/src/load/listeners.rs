//! Groups the addresses of sites and streams into listeners, and reports conflicts between them.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr},
};

use foldhash::HashMap;

use crate::{
    keys,
    model::{Hosts, ListenAddress, Listener, ListenerKind},
    read::{Context, Node, TableReader},
    source::Origin,
};

/// One entry of `listen` or `listen_tls`.
pub(super) struct SiteAddress {
    pub address: ListenAddress,
    kind: ListenerKind,
    pub tls: bool,
    pub proxy_protocol: bool,
    origin: Origin,
}

impl SiteAddress {
    pub fn name(&self) -> String {
        self.kind.name(&self.address)
    }
}

/// Reads the addresses of a site, plain ones first.
pub(super) fn addresses(site: TableReader) -> Vec<SiteAddress> {
    let (plain, secure, tls) = (site.get("listen"), site.get("listen_tls"), site.get("tls"));
    if plain.is_none() && secure.is_none() {
        let (origin, kind) = (site.node.origin, ListenerKind::Http);
        let any =
            |port, tls| SiteAddress { address: ListenAddress::Any(port), kind, tls, proxy_protocol: false, origin };
        return [any(80, false)].into_iter().chain(tls.map(|_| any(443, true))).collect();
    }
    let (plain, secure): (Vec<_>, Vec<_>) =
        (plain.into_iter().flat_map(Node::items).collect(), secure.into_iter().flat_map(Node::items).collect());
    match (secure.first(), tls) {
        _ if !site.all_keys_known => {}
        (None, _) if plain.is_empty() => site.node.error("this site listens nowhere", "give `listen` an address"),
        (Some(first), None) => {
            first.error(
                "`listen_tls` needs `tls`",
                r#"add tls = "auto", or tls = { cert = "site.crt", key = "site.key" }"#,
            );
        }
        (None, Some(tls)) => {
            let hint = "`listen` is for plain HTTP; add `listen_tls = 443`";
            tls.at_key().warn("`tls` is not used, because the site has no TLS listener", hint);
        }
        _ => {}
    }
    let all = plain.into_iter().map(|node| (node, false)).chain(secure.into_iter().map(|node| (node, true)));
    all.filter_map(|(node, tls)| listen(node, ListenerKind::Http, tls)).collect()
}

pub(super) fn listen(node: Node, kind: ListenerKind, tls: bool) -> Option<SiteAddress> {
    let fields = node.fields_or_shorthand(&keys::LISTEN);
    let proxy_protocol = fields.read("proxy_protocol", Node::flag);
    let address = fields.main("address")?;
    Some(SiteAddress { address: address.listen_address()?, kind, tls, proxy_protocol, origin: address.origin })
}

/// The listeners of the sites that have been loaded so far.
#[derive(Default)]
pub(super) struct Listeners {
    list: Vec<Listener>,
    /// Indices into `list`, by address and by whether it is for UDP.
    by_address: HashMap<(ListenAddress, bool), usize>,
    /// The position of each site in the files, by site index.
    sites: Vec<Origin>,
    /// The first site with `default = true` on each listener, by their indices.
    marked_defaults: HashMap<usize, usize>,
}

impl Listeners {
    /// Registers the next site or stream on its addresses. A site without `hosts` becomes their default site.
    pub fn add_site(&mut self, site: Node, addresses: &[SiteAddress], hosts: Option<&[(String, Origin)]>) {
        let (context, index) = (site.context, self.sites.len());
        self.sites.push(site.origin);
        // Each conflict is reported once, however many listeners the two sites share.
        let mut clashes = BTreeMap::new();
        for listen in addresses {
            let Some(listener) = self.listener(context, listen) else { continue };
            let table = &mut self.list[listener].hosts;
            let Some(hosts) = hosts else {
                let owner = *table.default.get_or_insert(index);
                if owner != index {
                    clashes.entry(None).or_insert((site.origin, owner, &listen.address));
                }
                continue;
            };
            for (host, origin) in hosts {
                let owner = table.add(host, index);
                if owner != index {
                    clashes.entry(Some(host)).or_insert((*origin, owner, &listen.address));
                }
            }
        }
        let both = if site.key == "stream" { "streams or sites" } else { "sites" };
        for (host, (origin, owner, address)) in clashes {
            let other = context.sources.locate(self.sites[owner]);
            match host {
                Some(host) => context.error(
                    origin,
                    format!("two {both} on {address} have the host `{host}`"),
                    format!("the other is at {other}"),
                ),
                None => context.error(
                    origin,
                    format!("two {both} on {address} have no `hosts`, and only one can be its default"),
                    format!("the other is at {other}; give one of them `hosts` or another `listen`"),
                ),
            }
        }
    }

    /// Makes the last site the default of its listeners, unless they have another.
    pub fn mark_default(&mut self, addresses: &[SiteAddress]) {
        for listen in addresses {
            if let Some(&listener) = self.by_address.get(&(listen.address.clone(), false)) {
                self.marked_defaults.entry(listener).or_insert(self.sites.len() - 1);
            }
        }
    }

    /// Returns the index of the listener for an address, and creates it if needed. Returns `None` on a conflict.
    fn listener(&mut self, context: &Context, listen: &SiteAddress) -> Option<usize> {
        let SiteAddress { ref address, kind, tls, proxy_protocol, origin } = *listen;
        let clash = |other: &Listener, message: String, advice: &str| {
            context.error(
                origin,
                message,
                format!("the other use is at {}{advice}", context.sources.locate(other.origin)),
            );
            None
        };
        let is_udp = kind == ListenerKind::Datagram;
        if let Some(&index) = self.by_address.get(&(address.clone(), is_udp)) {
            let known = &mut self.list[index];
            return if is_udp {
                clash(known, format!("two UDP streams listen on {address}"), "")
            } else if kind == ListenerKind::Stream && known.kind == ListenerKind::Http && !known.tls {
                let advice = "; only a TLS port can be shared, by the server name in the handshake";
                clash(known, format!("{address} cannot serve both plain HTTP and a stream"), advice)
            } else if kind == ListenerKind::Http && known.tls != tls {
                clash(known, format!("{address} cannot be both plain and TLS"), "")
            } else if known.proxy_protocol != proxy_protocol {
                clash(known, format!("{address} cannot be both with and without `proxy_protocol`"), "")
            } else {
                // A stream with neither `hosts` nor `tls` takes the handshakes that no other on its address wants.
                known.tls |= tls;
                known.has_streams |= kind == ListenerKind::Stream;
                Some(index)
            };
        }
        if let Some(&index) = overlapping(address).into_iter().find_map(|other| self.by_address.get(&(other, is_udp))) {
            let known = &self.list[index];
            let advice = "; a port alone covers all of IPv4 and IPv6, so write both alike";
            return clash(known, format!("{address} overlaps {}", known.address), advice);
        }
        self.by_address.insert((address.clone(), is_udp), self.list.len());
        self.list.push(Listener {
            address: address.clone(),
            kind,
            has_streams: kind != ListenerKind::Http,
            tls,
            proxy_protocol,
            http3: false,
            hosts: Hosts::default(),
            origin,
        });
        Some(self.list.len() - 1)
    }

    /// Turns HTTP/3 on wherever it can work, as `key` asks. QUIC has no PROXY protocol, and no unix sockets.
    pub fn enable_http3(&mut self, key: Node) {
        for listener in self.list.iter_mut().filter(|listener| listener.kind == ListenerKind::Http) {
            listener.http3 =
                listener.tls && !listener.proxy_protocol && !matches!(listener.address, ListenAddress::Unix(_));
        }
        if !self.list.iter().any(|listener| listener.http3) {
            let hint = "it needs a site with `tls`, on an IP address and without `proxy_protocol`";
            key.at_key().warn("no listener can serve HTTP/3", hint);
        }
        for listener in self.list.iter().filter(|listener| listener.http3) {
            let mut streams = self.list.iter().filter(|other| other.kind == ListenerKind::Datagram);
            if let Some(stream) = streams.find(|stream| intersect(&stream.address, &listener.address)) {
                let message = format!("UDP {} cannot serve both HTTP/3 and a stream", listener.address);
                key.context.error(stream.origin, message, "give the stream another port, or turn `server.http3` off");
            }
        }
    }

    pub fn finish(mut self) -> Vec<Listener> {
        for (listener, site) in self.marked_defaults {
            self.list[listener].hosts.default.get_or_insert(site);
        }
        self.list
    }
}

/// Whether some IP address and port falls under both.
fn intersect(first: &ListenAddress, second: &ListenAddress) -> bool {
    use ListenAddress::{Any, Tcp};
    match (first, second) {
        (Any(first), Any(second)) => first == second,
        (Any(port), Tcp(address)) | (Tcp(address), Any(port)) => address.port() == *port,
        (Tcp(first), Tcp(second)) if first.port() == second.port() && first.is_ipv4() == second.is_ipv4() => {
            first.ip() == second.ip() || first.ip().is_unspecified() || second.ip().is_unspecified()
        }
        _ => false,
    }
}

/// Returns the other addresses that would compete with this one for the same connections.
fn overlapping(address: &ListenAddress) -> Vec<ListenAddress> {
    match *address {
        ListenAddress::Any(port) => vec![
            ListenAddress::Tcp((Ipv4Addr::UNSPECIFIED, port).into()),
            ListenAddress::Tcp((Ipv6Addr::UNSPECIFIED, port).into()),
        ],
        ListenAddress::Tcp(address) if address.ip().is_unspecified() => vec![ListenAddress::Any(address.port())],
        _ => Vec::new(),
    }
}
