//! Builds each site's [`GuardMap`], and warns of guards that cover more than they seem to.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use foldhash::HashMap;

use crate::{
    model::{
        AccessRules, Action, Address, CleanUrl, GuardMap, HostDir, IfMissing, Matcher, Resource, Rewrite, RootDir,
        Route, RouteScope, Site, Upstream, UrlMapping, real_path,
    },
    read::{Context, TableReader},
};

pub(super) const GUARD_KEYS: [&str; 6] =
    ["allow", "deny", "rate_limit", "concurrency_limit", "basic_auth", "forward_auth"];

/// Whether a route sets an access rule to `false`, which marks it as a deliberate exception.
pub(super) fn lifts_guard(route: TableReader) -> bool {
    GUARD_KEYS.iter().any(|key| route.get(key).is_some_and(|node| node.is_false()))
}

/// Builds a [`GuardMap`] for each site whose routes differ in their guards.
pub(super) fn map_sites(context: &Context, sites: &mut [Site], upstreams: &[Upstream]) {
    let apps = apps(upstreams);
    for site in sites.iter_mut().filter(|site| routes_differ(site)) {
        site.guards = Some(Box::new(map(&site.routes, &apps)));
        site.routes.iter().for_each(|route| warn_if_fallback_blocked(context, site, route));
    }
}

/// Returns, for each upstream, the index of the first upstream of the same app. Upstreams that share a server, directly
/// or through a third upstream, are one app.
fn apps(upstreams: &[Upstream]) -> Vec<usize> {
    // Union-find, in which each upstream points to an earlier one of its app, or to itself.
    let first_of = |apps: &[usize], mut index: usize| {
        while apps[index] != index {
            index = apps[index];
        }
        index
    };
    let (mut apps, mut users): (Vec<_>, HashMap<_, _>) = ((0..upstreams.len()).collect(), HashMap::default());
    for (index, upstream) in upstreams.iter().enumerate() {
        for server in &upstream.servers {
            let user = *users.entry(canonical(&server.address)).or_insert(index);
            let (own, other) = (first_of(&apps, index), first_of(&apps, user));
            apps[own.max(other)] = own.min(other);
        }
    }
    (0..apps.len()).map(|index| first_of(&apps, index)).collect()
}

/// Normalizes a server's address, so that `localhost`, `127.0.0.1` and `[::1]` compare equal, and so do sockets under
/// `/var/run` and `/run`.
fn canonical(address: &Address) -> Address {
    match address {
        Address::Ip(it)
            if it.ip() == Ipv4Addr::LOCALHOST || it.ip() == Ipv6Addr::LOCALHOST || it.ip().is_unspecified() =>
        {
            Address::Name("localhost".into(), it.port())
        }
        Address::Ip(_) => address.clone(),
        Address::Name(host, port) => Address::Name(host.trim_end_matches('.').to_ascii_lowercase(), *port),
        // The socket itself is missing while its app is down.
        Address::Unix(path) => {
            let real = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            Address::Unix(real().unwrap_or_else(|| path.clone()))
        }
    }
}

fn routes_differ(site: &Site) -> bool {
    let lifts = |route: &Route| !AccessRules::of(&site.settings).without(&route.settings).is_empty();
    site.routes.iter().any(|route| route.guards_more_than(&site.settings) || lifts(route))
}

/// Identifies a [`Resource`] while the map is built.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ResourceKey {
    /// A directory's real path, with no final slash. It may have `{host}` in it.
    Dir(Vec<u8>),
    App(usize),
}

fn map(routes: &[Route], apps: &[usize]) -> GuardMap {
    let mut scopes: Vec<_> = routes.iter().map(scope).collect();
    let has_guard = |route: &Route| route.blocks() || !AccessRules::of(&route.settings).is_empty();
    let matchers = || routes.iter().flat_map(|route| &route.matchers);
    // What a route leaves out by `not` may be left to a later guard, even to one with no matcher.
    let left_out = || matchers().filter(|it| matches!(it, Matcher::Not(_))).flat_map(Matcher::parts);
    let leaves_out_paths = left_out().any(Matcher::reads_path);
    let is_guarded =
        |route: &Route| has_guard(route) && (leaves_out_paths || route.matchers.iter().any(Matcher::reads_path));
    let guard_matchers = routes.iter().filter(|route| has_guard(route)).flat_map(|route| &route.matchers);
    let guarded: Vec<_> = (0..routes.len()).filter(|&index| is_guarded(&routes[index])).collect();
    let (keys, used) = resource_keys(routes, apps);

    // An entrance is a resource and a prefix under which it is served; routes that strip nothing use the empty prefix.
    // The flag says whether a guard covers only part of that prefix, so that routes on the same resource must check it.
    let mut entrances: BTreeMap<(usize, &str), bool> = (0..keys.len()).map(|id| ((id, ""), true)).collect();
    let has_rewrite = routes.iter().any(|route| matches!(route.rewrite, Some(Rewrite::To(_))));
    for (route, ids) in routes.iter().zip(&used).filter(|(it, _)| matches!(it.rewrite, Some(Rewrite::StripPrefix))) {
        let Some(Matcher::Prefix(prefixes)) = route.matchers.iter().find(|it| matches!(it, Matcher::Prefix(_))) else {
            continue;
        };
        for prefix in prefixes.iter().filter(|prefix| !prefix.is_empty()) {
            let matters = guarded.iter().any(|&it| guards_part_of(&routes[it], &scopes[it], prefix, has_rewrite));
            entrances.extend(ids.dirs.iter().chain(&ids.app).map(|&id| ((id, prefix.as_str()), matters)));
        }
    }
    let resource = |(id, key)| {
        let mappings = entrances.iter().filter_map(|(&(other, prefix), &matters)| {
            mapping(key, &keys[other], other, prefix).filter(|mapping| matters || !mapping.subtree.is_empty())
        });
        Arc::new(Resource { id, mappings: mappings.collect() })
    };
    let resources: Vec<_> = keys.iter().enumerate().map(resource).collect();
    for (scope, ids) in scopes.iter_mut().zip(used) {
        scope.dirs = ids.dirs.iter().map(|&id| resources[id].clone()).collect();
        scope.app = ids.app.map(|id| resources[id].clone());
    }
    GuardMap {
        has_capitals: guarded
            .iter()
            .flat_map(|&index| &scopes[index].starts)
            .chain(&starts(left_out()))
            .flatten()
            .any(u8::is_ascii_uppercase),
        has_methods: matchers().flat_map(Matcher::parts).any(|it| matches!(it, Matcher::Methods(_))),
        has_field_guards: guard_matchers
            .chain(left_out())
            .any(|it| matches!(it, Matcher::Header(..) | Matcher::Query(..))),
        clean_urls: clean_urls(routes),
        routes: scopes,
        guarded,
    }
}

/// Builds a route's scope, with `dirs` and `app` still unset.
fn scope(route: &Route) -> RouteScope {
    let serves = route.action.root().is_some() || route.action.upstream().is_some();
    RouteScope {
        starts: starts(&route.matchers),
        selects_by_type: serves && selects_by_type(route),
        dirs: Vec::new(),
        app: None,
    }
}

/// Returns the distinct candidates of `try_files` that add something to `{path}`.
fn clean_urls(routes: &[Route]) -> Vec<CleanUrl> {
    let mut distinct: Vec<CleanUrl> = Vec::new();
    for candidate in routes.iter().filter_map(|route| route.action.root()).flat_map(|root| &root.try_files) {
        if distinct.iter().all(|known| known.candidate != *candidate) {
            distinct.extend(CleanUrl::new(candidate));
        }
    }
    distinct
}

/// The indices of the resources that a route serves.
struct UsedResources {
    dirs: Vec<usize>,
    app: Option<usize>,
}

/// Returns the distinct resources, and those that each route uses.
fn resource_keys(routes: &[Route], apps: &[usize]) -> (Vec<ResourceKey>, Vec<UsedResources>) {
    let (mut keys, mut ids, real_paths) = (Vec::new(), HashMap::default(), real_paths(routes));
    let mut id_of = |key: ResourceKey| {
        *ids.entry(key.clone()).or_insert_with(|| {
            keys.push(key);
            keys.len() - 1
        })
    };
    let mut used = Vec::with_capacity(routes.len());
    for route in routes {
        let dirs = route.action.root().into_iter().flat_map(|root| &root.dirs).flat_map(|dir| &real_paths[dir]);
        let dirs = dirs.map(|path| id_of(ResourceKey::Dir(path.clone()))).collect();
        // A PHP app is identified by the directory of its scripts, because one FastCGI pool may run many apps.
        let upstream = route.action.upstream().filter(|_| !matches!(route.action, Action::Php(_)));
        let app = upstream.and_then(|upstream| apps.get(upstream)).map(|&app| ResourceKey::App(app));
        used.push(UsedResources { dirs, app: app.map(&mut id_of) });
    }
    (keys, used)
}

/// Whether a guarded route may cover only some URLs under `prefix`, by a rule that a request under another prefix would
/// not trigger. Only such prefixes need a mapping, which keeps a site with thousands of prefixes cheap.
fn guards_part_of(route: &Route, scope: &RouteScope, prefix: &str, site_has_rewrite: bool) -> bool {
    let (prefix, starts) = (prefix.as_bytes(), &scope.starts);
    let picks = |matcher: &Matcher| match matcher {
        Matcher::Path(_) | Matcher::Regex(_) => true,
        Matcher::Ext(_) => site_has_rewrite || !starts.is_empty(),
        Matcher::Not(_) => matcher.reads_path(),
        _ => false,
    };
    starts.iter().any(|start| start.len() > prefix.len() && start[..prefix.len()].eq_ignore_ascii_case(prefix))
        || route.matchers.iter().any(picks)
            && (starts.is_empty() || starts.iter().any(|start| prefix.starts_with(start)))
}

/// Returns the real paths of each distinct directory. One with `{host}` stands for itself, and also for the directory of
/// each host that another route reaches into by a fixed path.
fn real_paths(routes: &[Route]) -> HashMap<&RootDir, Vec<Vec<u8>>> {
    let mut paths = HashMap::<_, Vec<_>>::default();
    let dirs = || routes.iter().filter_map(|route| route.action.root()).flat_map(|root| &root.dirs);
    for dir in dirs() {
        if let RootDir::Fixed(path) = dir {
            paths.entry(dir).or_insert_with(|| vec![real_path(path)]);
        }
    }
    let fixed: Vec<_> = paths.values().flatten().cloned().collect();
    for dir in dirs() {
        if let RootDir::PerHost(template) = dir {
            paths.entry(dir).or_insert_with(|| {
                let real = template.real();
                let hosts = fixed.iter().filter_map(|path| real.host_in(path));
                hosts.chain([HostDir::PLACEHOLDER.as_bytes()]).map(|host| real.with(host)).collect()
            });
        }
    }
    paths
}

/// Returns the mapping from paths in `key` to the URLs under `prefix` that serve `other`, if the two overlap.
fn mapping(key: &ResourceKey, other: &ResourceKey, id: usize, prefix: &str) -> Option<UrlMapping> {
    fn below<'a>(inner: &'a [u8], outer: &[u8]) -> Option<&'a [u8]> {
        inner.strip_prefix(outer).filter(|rest| rest.starts_with(b"/"))
    }
    let (subtree, above): (&[u8], &[u8]) = match (key, other) {
        _ if key == other => (b"", b""),
        (ResourceKey::Dir(own), ResourceKey::Dir(other)) => match below(other, own) {
            Some(subtree) => (subtree, b""),
            None => (b"", below(own, other)?),
        },
        _ => return None,
    };
    Some(UrlMapping {
        resource: id,
        subtree: subtree.into(),
        url: [prefix.as_bytes(), above].concat().into(),
        stripped: prefix.len(),
        has_host: String::from_utf8_lossy(above).contains(HostDir::PLACEHOLDER),
    })
}

fn selects_by_type(route: &Route) -> bool {
    let is_type = |matcher: &Matcher| matches!(matcher, Matcher::Ext(_) | Matcher::Regex(_));
    let is_general = |matcher: &Matcher| {
        is_type(matcher)
            || matches!(matcher, Matcher::Prefix(_) | Matcher::Methods(_) | Matcher::NotClient(_) | Matcher::Exists(_))
            || matches!(matcher, Matcher::Not(_))
    };
    !route.lifts_guard && route.matchers.iter().any(is_type) && route.matchers.iter().all(is_general)
}

fn starts<'a>(matchers: impl IntoIterator<Item = &'a Matcher>) -> Vec<Box<[u8]>> {
    let texts = matchers.into_iter().flat_map(|matcher| match matcher {
        Matcher::Path(list) | Matcher::Prefix(list) => {
            list.iter().filter(|path| !path.is_empty()).map(|path| path.as_bytes().to_vec()).collect()
        }
        Matcher::Regex(list) => list.iter().filter_map(|pattern| pattern.literal_start()).collect(),
        _ => Vec::new(),
    });
    texts.map(|text| text.strip_suffix(b"/").unwrap_or(&text).into()).collect()
}

/// Warns if an earlier route blocks the front controller or fallback file, which then can answer no request.
fn warn_if_fallback_blocked(context: &Context, site: &Site, route: &Route) {
    let (key, path) = match &route.action {
        _ if route.rewrite.is_some() => return,
        Action::Files { if_missing: IfMissing::File(path), .. } => ("fallback", path),
        Action::Php(php) if let Some(path) = &php.front_controller => ("front_controller", path),
        Action::Files { .. } | Action::Php(_) | Action::FastCgi(_) | Action::Proxy(_) => return,
        Action::Redirect { .. }
        | Action::Respond { .. }
        | Action::Close
        | Action::Purge
        | Action::Metrics
        | Action::Status => return,
    };
    let takes = |other: &Route| Matcher::all_match_path(&other.matchers, path.as_bytes());
    if let Some(first) = site.candidates(path.as_bytes()).find(|other| takes(other) != Some(false))
        && first.blocks()
        && takes(first) == Some(true)
        && site.routes.element_offset(first) < site.routes.element_offset(route)
    {
        context.warn(
            first.origin,
            format!("this route covers {path}, so it also refuses every request that goes to that `{key}`"),
            "leave that file out of its matchers; `entry_points` limits which scripts run",
        );
    }
}
