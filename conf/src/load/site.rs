//! Loads `[[site]]` and `[[site.route]]`.

use super::{
    Loader, access, action, cache, certificates, guards, hide,
    inherit::{Layer, LayerScope},
    listeners::{self, SiteAddress},
    matcher, php_root, root, unreachable,
};
use crate::{
    keys,
    model::{ListenAddress, Matcher, Route, RoutePrefilter, Scope, Site, SiteTls},
    read::{Node, TableReader},
    source::Origin,
};

impl Loader {
    pub(super) fn site(&mut self, index: usize, node: Node, defaults: &Layer) -> Site {
        let fields = node.fields(&keys::SITE);
        let addresses = listeners::addresses(fields);
        let hosts = hosts(fields);
        // A site with an unknown key gets no listener: a misspelled `hosts` or `listen` would cause false conflicts.
        let claimed = if fields.all_keys_known { addresses.as_slice() } else { &[] };
        self.listeners.add_site(node, claimed, hosts.as_deref());
        if fields.read("default", Node::flag) {
            self.listeners.mark_default(claimed);
        }
        let hosts: Vec<_> = hosts.into_iter().flatten().map(|(host, _)| host).collect();
        let name = self.unique_name(index, &hosts, &addresses);

        let position =
            LayerScope { scope: Scope::Site(index as u32, None), site: Some(&name), groups: 0, id: &|| name.clone() };
        let layer = self.layer(fields, defaults, position);
        let nodes: Vec<_> = fields.get("route").into_iter().flat_map(Node::items).collect();
        let mut routes = Vec::with_capacity(nodes.len());
        for (number, &node) in nodes.iter().enumerate() {
            routes.extend(self.route(node, &name, &layer, Scope::Site(index as u32, Some(number as u32))));
        }
        // The route for the site's own action may get no request, since other routes inherit that action too.
        let written = routes.len() - usize::from(routes.last().is_some_and(|last| last.origin == node.origin));
        unreachable::check(node.context, &routes[..written], &layer.settings);

        let tls = self.site_tls(fields, &hosts, addresses.iter().any(|listen| listen.tls));
        let https_redirect = https_port(&addresses).filter(|_| tls.is_some());
        let https_redirect = fields.read("https_redirect", Node::flag).then_some(https_redirect).flatten();
        let outer = [&defaults.settings, &layer.settings];
        let identity_headers = access::identity_headers(routes.iter().map(|route| &route.settings).chain(outer));
        Site {
            name,
            hosts,
            tls,
            https_redirect,
            prefilter: RoutePrefilter::new(&routes),
            routes,
            stream: None,
            guards: None,
            settings: layer.settings,
            identity_headers,
            has_cache: false,
            origin: node.origin,
        }
    }

    /// Reads the `tls` of the table `owner`, if it has one. `is_used` tells whether it has a TLS listener.
    pub(super) fn site_tls(&mut self, owner: TableReader, hosts: &[String], is_used: bool) -> Option<SiteTls> {
        let fields = certificates::tls_fields(owner.get("tls")?);
        let source = self.managed_names.source(fields, owner, hosts, is_used);
        let client_ca = fields.get("client_ca").and_then(Node::file);
        if fields.get("client_ca").is_none() {
            fields.forbid(&["client_crl"], "`client_ca`");
        }
        let client_crl = fields.get("client_crl").and_then(|node| node.non_empty_list(Node::file)).unwrap_or_default();
        let requires_tls_1_3 = fields.read("min_version", requires_tls_1_3);
        Some(SiteTls { source: source?, client_ca, client_crl, requires_tls_1_3 })
    }

    /// Names a site by its first host, else its first listener. Both are used if two sites share a host.
    pub(super) fn unique_name(&mut self, index: usize, hosts: &[String], addresses: &[SiteAddress]) -> String {
        let address = addresses.first().map(SiteAddress::name).unwrap_or_default();
        let short = hosts.first().unwrap_or(&address);
        let names = [short.clone(), format!("{short}@{address}")];
        let name = names.into_iter().find(|name| !self.site_names.contains(name));
        let name = name.unwrap_or_else(|| format!("{short}#{index}"));
        self.site_names.insert(name.clone());
        name
    }

    fn route(&mut self, node: Node, site: &str, parent: &Layer, scope: Scope) -> Option<Route> {
        let fields = node.fields(&keys::ROUTE);
        let matchers = self.patterns.matchers(fields);
        // After an invalid regex all nine groups are allowed, so that its placeholders cause no further errors.
        let groups = matchers.as_deref().map_or(9, matcher::groups);
        let id = || route_id(site, matchers.as_deref().unwrap_or_default());
        let mut settings = self.layer(fields, parent, LayerScope { scope, site: Some(site), groups, id: &id }).settings;
        if fields.get("php").is_some() {
            hide::hide_scripts(&mut settings);
        }
        let rewrite = action::rewrite(fields, groups);
        let tries_next = action::tries_next(fields);
        let action = self.action(fields, groups)?;
        if let Some(root) = action.root() {
            root::vary_by_selectors(root, &mut settings);
        }
        php_root::check(fields, &action, &settings);
        cache::check_route(fields, &action);
        Some(Route {
            matchers: matchers?,
            rewrite,
            action,
            tries_next,
            settings,
            cache: None,
            lifts_guard: guards::lifts_guard(fields),
            origin: node.origin,
        })
        .filter(|_| fields.all_keys_known)
    }
}

/// Reads `hosts`, each with its position. Returns `None` if the key is absent.
pub(super) fn hosts(fields: TableReader) -> Option<Vec<(String, Origin)>> {
    Some(fields.get("hosts")?.non_empty_list(|host| Some((host.site_host()?, host.origin))).unwrap_or_default())
}

/// Identifies a route by its matchers, which stay the same when routes are added above it.
fn route_id(site: &str, matchers: &[Matcher]) -> String {
    matchers.iter().fold(site.into(), |id, matcher| format!("{id}\n{matcher}"))
}

/// Reads `min_version`, also as nginx spells it: `TLSv1.3`.
fn requires_tls_1_3(node: Node) -> Option<bool> {
    let version = node.scalar().unwrap_or_default().to_ascii_lowercase();
    match version.trim().trim_start_matches("tls").trim_start_matches(['v', ' ']) {
        "1.2" => Some(false),
        "1.3" => Some(true),
        _ => node.expected(r#""1.2" or "1.3""#, "older versions are not supported"),
    }
}

/// Returns the port of the first TLS listener. A proxy in front of a unix socket is assumed to use port 443.
fn https_port(addresses: &[SiteAddress]) -> Option<u16> {
    addresses.iter().find(|listen| listen.tls).map(|listen| match listen.address {
        ListenAddress::Any(port) => port,
        ListenAddress::Tcp(address) => address.port(),
        ListenAddress::Unix(_) => 443,
    })
}
