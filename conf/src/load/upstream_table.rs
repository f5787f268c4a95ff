//! Resolves a route's reference to an upstream, by name or by address.

use foldhash::HashMap;

use super::upstream;
use crate::{
    document::Data,
    keys,
    model::{Address, Balance, CgiProtocol, Protocol, Upstream},
    read::{Endpoint, Node, Scheme, TableReader},
    report::MAX_SHOWN,
    source::Origin,
};

/// An upstream, with what is needed to check references to it.
struct UpstreamEntry {
    upstream: Upstream,
    origin: Origin,
    scheme: Option<Scheme>,
    /// The first reference to the upstream, which decides whether it speaks HTTP, FastCGI or uwsgi.
    first_use: Option<Origin>,
}

/// The upstreams found so far.
#[derive(Default)]
pub(super) struct UpstreamTable {
    list: Vec<UpstreamEntry>,
    /// Indices into `list`, by name or address. The two cannot collide, because only an address has a colon.
    by_name: HashMap<String, usize>,
    /// Whether some upstreams may be missing because of an earlier error. Unknown names are then not reported.
    incomplete: bool,
}

impl UpstreamTable {
    /// Reads the named upstreams of all files.
    pub fn named(files: &[TableReader], incomplete: bool) -> Self {
        let mut all = Self { incomplete, ..Self::default() };
        for node in files.iter().filter_map(|file| file.get("upstream")).filter_map(tables).flatten() {
            let (name, at) = (node.key, node.at_key());
            if !node.is_table() && keys::UPSTREAM.key(name).is_some() {
                at.error(format!("`{name}` stands in an upstream that has no name"), "start it with [upstream.NAME]");
                all.incomplete = true;
                continue;
            }
            if name.is_empty() || !name.chars().all(|each| each.is_alphanumeric() || "-_.".contains(each)) {
                at.error(format!("`{name}` is not a name for an upstream"), "use letters, digits, `-`, `_` and `.`");
            }
            let (upstream, scheme) = upstream::named(node);
            match all.by_name.get(name) {
                Some(&index) => {
                    let other = node.context.sources.locate(all.list[index].origin);
                    at.error(format!("two upstreams are named `{name}`"), format!("the other is at {other}"));
                }
                None => _ = all.add(upstream, scheme, at.origin),
            }
        }
        all
    }

    pub fn for_proxy(&mut self, node: Node, groups: usize) -> Option<usize> {
        let index = self.find(node)?;
        self.record_use(node, index, None, groups)
    }

    pub fn for_cgi(&mut self, node: Node, protocol: CgiProtocol, groups: usize) -> Option<usize> {
        let index = self.find(node)?;
        if let Some(scheme) = self.list[index].scheme {
            return node.reject(
                format!("`{}` speaks {}, not {scheme}", node.key, protocol.name()),
                "write the address with no scheme and no `tls`",
            );
        }
        self.record_use(node, index, Some(protocol), groups)
    }

    /// A stream only carries bytes, so it may share an upstream with routes of any protocol.
    pub fn for_stream(&mut self, node: Node) -> Option<usize> {
        self.find(node)
    }

    pub fn get(&self, index: usize) -> &Upstream {
        &self.list[index].upstream
    }

    pub fn for_url(&mut self, node: Node, url: &Endpoint) -> Option<usize> {
        let index = self.at_endpoint(node, url)?;
        self.record_use(node, index, None, 9)
    }

    pub fn finish(self) -> Vec<Upstream> {
        self.list.into_iter().map(|known| known.upstream).collect()
    }

    fn find(&mut self, node: Node) -> Option<usize> {
        if matches!(node.data, Data::List(_) | Data::Table(_)) {
            return node
                .expected("one name or address", "list several servers in an [upstream.NAME], and name it here");
        }
        let text = node.text()?.trim();
        if let Some(&index) = self.by_name.get(text).filter(|_| !text.contains(':')) {
            return Some(index);
        }
        if text.contains([':', '/']) || text.parse::<u16>().is_ok() {
            return self.at_endpoint(node, &node.endpoint()?);
        }
        if self.incomplete {
            return None;
        }
        let names = self.by_name.keys().map(String::as_str).filter(|name| !name.contains(':'));
        let nearest = (node.context.error_count() < MAX_SHOWN).then(|| keys::did_you_mean(text, names)).flatten();
        let hint = nearest.unwrap_or_else(|| format!(r#"add an [upstream.NAME], or give a port: "{text}:8080""#));
        node.reject(format!("`{text}` is neither an upstream nor an address"), hint)
    }

    fn at_endpoint(&mut self, node: Node, endpoint: &Endpoint) -> Option<usize> {
        let scheme = endpoint.scheme.unwrap_or(Scheme::Http);
        // `http://app` means the upstream of that name if there is one, as it does in nginx.
        let is_bare_name = !endpoint.authority.contains(':') && matches!(endpoint.address, Address::Name(..));
        if let Some(&index) = self.by_name.get(endpoint.authority).filter(|_| is_bare_name) {
            let spoken = self.list[index].scheme.unwrap_or(Scheme::Http);
            if spoken != scheme {
                let message = format!("the servers of the upstream `{}` speak {spoken}", endpoint.authority);
                return node.reject(message, "the scheme before each of its `servers` says how they are reached");
            }
            return Some(index);
        }
        let name = match scheme {
            Scheme::Http => endpoint.address.to_string(),
            _ => format!("{scheme}{}", endpoint.address),
        };
        Some(self.by_name.get(&name).copied().unwrap_or_else(|| {
            let upstream = upstream::single(node, name, endpoint.scheme, endpoint.address.clone());
            self.add(upstream, endpoint.scheme, node.origin)
        }))
    }

    fn add(&mut self, upstream: Upstream, scheme: Option<Scheme>, origin: Origin) -> usize {
        self.by_name.insert(upstream.name.clone(), self.list.len());
        self.list.push(UpstreamEntry { upstream, origin, scheme, first_use: None });
        self.list.len() - 1
    }

    /// Records a reference to an upstream, and checks it against the upstream's hash key and earlier references.
    fn record_use(&mut self, node: Node, index: usize, cgi: Option<CgiProtocol>, groups: usize) -> Option<usize> {
        let UpstreamEntry { upstream, first_use, .. } = &mut self.list[index];
        if let Balance::Hash(key) = &upstream.balance
            && key.groups_needed() > groups
        {
            let message = format!(
                "`{}` hashes on `{{{}}}`, and this route has no such group",
                upstream.name,
                key.groups_needed()
            );
            return node.reject(message, "groups are the parts in parentheses of the route's `regex`");
        }
        let spoken = if let Protocol::Cgi(protocol) = upstream.protocol { Some(protocol) } else { None };
        match *first_use {
            Some(other) if cgi != spoken => {
                let [first, second] = [spoken, cgi].map(|protocol| protocol.map_or("HTTP", CgiProtocol::name));
                let hint = format!("the other use is at {}", node.context.sources.locate(other));
                return node.reject(format!("`{}` cannot speak both {first} and {second}", upstream.name), hint);
            }
            Some(_) => {}
            None => *first_use = Some(node.origin),
        }
        if let Some(protocol) = cgi {
            upstream.protocol = Protocol::Cgi(protocol);
        }
        Some(index)
    }
}

fn tables(node: Node<'_>) -> Option<impl Iterator<Item = Node<'_>>> {
    if !node.is_table() {
        return node.expected("a table of names", "start each upstream with [upstream.NAME]");
    }
    node.entries()
}
