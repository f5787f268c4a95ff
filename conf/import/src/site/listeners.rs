//! Addresses. In nginx an option such as `ssl` on one `listen` line holds for every server on that address.

use foldhash::HashMap;

use super::Site;
use crate::{
    nginx::{Listen, Scope},
    syntax::Error,
    table::Item,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Listener {
    pub address: String,
    pub is_tls: bool,
    has_proxy_protocol: bool,
}

impl Listener {
    pub fn has_port(&self, port: &str) -> bool {
        self.address.rsplit(':').next() == Some(port)
    }

    fn item(&self) -> Item {
        let address = self.address.parse().map_or_else(|_| Item::from(&*self.address), Item::Number);
        match self.has_proxy_protocol {
            true => Item::inline([("address", Some(address)), ("proxy_protocol", Some(true.into()))]),
            false => address,
        }
    }
}

/// The `listen` lines of all servers.
pub(super) struct Addresses<'a> {
    by_server: Vec<Vec<Listen<'a>>>,
    /// The lines for each address, with the index of their server.
    by_address: HashMap<String, Vec<(usize, Listen<'a>)>>,
}

impl<'a> Addresses<'a> {
    pub fn of(servers: &[Scope<'a>]) -> Result<Self, Error> {
        let mut by_server = servers.iter().map(Listen::of).collect::<Result<Vec<_>, _>>()?;
        let mut by_address = HashMap::<_, Vec<_>>::default();
        for (index, listens) in by_server.iter_mut().enumerate() {
            // Turnpike serves HTTP/3 on the port of each TLS listener.
            listens.retain(|listen| !listen.line.has_arg("quic"));
            listens
                .iter()
                .for_each(|listen| by_address.entry(listen.address.clone()).or_default().push((index, listen.clone())));
        }
        Ok(Self { by_server, by_address })
    }

    /// Returns a server's addresses, each once.
    pub fn of_server(&self, index: usize) -> Vec<Listen<'a>> {
        let mut listens = Vec::<Listen>::new();
        for listen in &self.by_server[index] {
            let is_udp = |listen: &Listen| listen.line.has_arg("udp");
            if listens.iter().all(|known| known.address != listen.address || is_udp(known) != is_udp(listen)) {
                listens.push(Listen { is_tls: self.lines(listen).any(|other| other.is_tls), ..listen.clone() });
            }
        }
        listens
    }

    /// Returns the server that takes unknown hosts on an address: the marked one, or else the first.
    pub fn default_server(&self, listen: &Listen) -> Option<usize> {
        let lines = self.by_address.get(&listen.address)?;
        lines.iter().find(|(_, line)| line.is_default()).or(lines.first()).map(|&(index, _)| index)
    }

    pub fn listener(&self, listen: &Listen) -> Listener {
        let has_only = |is_ipv6| self.lines(listen).all(|other| other.wildcard_family() == Some(is_ipv6));
        let host = [(false, "0.0.0.0:"), (true, "[::]:")].into_iter().find(|family| has_only(family.0));
        Listener {
            address: format!("{}{}", host.map_or("", |family| family.1), listen.address),
            is_tls: listen.is_tls,
            has_proxy_protocol: self.lines(listen).any(|other| other.line.has_arg("proxy_protocol")),
        }
    }

    fn lines(&self, listen: &Listen) -> impl Iterator<Item = &Listen<'a>> {
        self.by_address.get(&listen.address).into_iter().flatten().map(|(_, line)| line)
    }
}

/// Sets the keys that say which requests reach each site.
pub(super) fn write(sites: &mut [Site]) {
    // A lone server takes all hosts, and `localhost` is only what sample configs call it.
    if let [only] = sites
        && only.is_default
        && only.hosts == ["localhost"]
        && (only.own.keys.0.contains_key(&("tls", "cert".into())) || !only.own.keys.has("tls"))
    {
        only.hosts.clear();
    }
    sites.iter_mut().for_each(write_one);
}

fn write_one(site: &mut Site) {
    let keys = &mut site.own.keys;
    if !site.hosts.is_empty() {
        keys.set("hosts", Item::list(site.hosts.clone()));
        if site.is_default {
            keys.set("default", true);
        }
    }
    let items = |is_tls| {
        site.listeners.iter().filter(|it| (it.is_tls && !site.is_stream) == is_tls).map(Listener::item).collect()
    };
    let [plain, secure]: [Vec<_>; 2] = [false, true].map(items);
    if site.is_stream || plain != [80.into()] || !secure.is_empty() && secure != [443.into()] {
        let lists = [("listen", plain), ("listen_tls", secure)].into_iter().filter(|(_, list)| !list.is_empty());
        lists.for_each(|(key, list)| keys.set(key, Item::list(list)));
    }
}
