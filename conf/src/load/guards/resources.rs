//! Finds the directories and apps that a site's routes serve, and the URLs under which each path in them is reached.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use crate::model::{Action, HostDir, Matcher, Resource, Rewrite, RootDir, Route, RouteScope, UrlMapping, real_path};

/// Identifies a [`Resource`] while the map is built.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ResourceKey {
    /// A directory's real path, with no final slash. It may have `{host}` in it.
    Dir(Vec<u8>),
    App(usize),
}

/// The indices of the resources that a route serves.
struct UsedResources {
    dirs: Vec<usize>,
    app: Option<usize>,
}

/// Sets `dirs` and `app` in the scope of each route. `guarded` has the indices of the routes that guard some paths.
pub(super) fn fill_in(scopes: &mut [RouteScope], routes: &[Route], guarded: &[usize], apps: &[usize]) {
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
