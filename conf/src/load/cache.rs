//! Loads the `cache` setting and the store's keys, and works out what each route's cache key holds.

use std::{
    env,
    fmt::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::unistd::geteuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    document::Data,
    keys,
    model::{
        Action, CacheSettings, CacheStore, NamePatterns, Placeholder, Route, RouteCache, Site, TemplatePart, Upstream,
    },
    read::{Node, TableReader, TemplateUse},
};

/// The headers in which every app gets the client's address. A rule that sets one tells the app nothing new.
const ADDRESS_HEADERS: [&str; 2] = ["X-Forwarded-For", "X-Real-IP"];

/// Reads `cache_dir` and `cache_size` from `[server]`.
pub(super) fn store(server: TableReader) -> CacheStore {
    let dir = server.get("cache_dir");
    CacheStore {
        dir: dir.and_then(Node::path).unwrap_or_else(default_dir),
        origin: dir.map(|node| node.origin).unwrap_or_default(),
        size: server.read("cache_size", |node| node.size_within(64 << 10..=1 << 50)),
    }
}

fn default_dir() -> PathBuf {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let own = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    own.filter(|_| !geteuid().is_root()).as_deref().unwrap_or(Path::new("/var/cache")).join("turnpike")
}

/// Reads `true`, or a table whose keys override those of an inherited table.
pub(super) fn settings(node: Node, inherited: Option<&CacheSettings>, groups: usize) -> Option<Arc<CacheSettings>> {
    let fields = match node.is_table() {
        true => node.fields(&keys::CACHE),
        false if node.is("true") || matches!(node.data, Data::Bool(true)) => TableReader::empty(node, &keys::CACHE),
        false => return node.expected("true, false or a table", r#"write such as { lifetime = "1m" }"#),
    };
    let mut cache = inherited.cloned().unwrap_or_else(|| {
        let defaults = TableReader::empty(node, &keys::CACHE);
        CacheSettings {
            lifetime: None,
            stale: defaults.read("stale", Node::duration),
            bypass_cookies: None,
            ignore_query: NamePatterns::default(),
            key: None,
            max_object: defaults.read("max_object", Node::size),
        }
    });
    for node in fields.iter() {
        let on = node.unless_false();
        match node.key {
            "lifetime" => cache.lifetime = on.and_then(Node::duration),
            "stale" => cache.stale = node.duration().unwrap_or_default(),
            "bypass_cookies" => cache.bypass_cookies = on.and_then(patterns),
            "ignore_query" => cache.ignore_query = on.and_then(patterns).unwrap_or_default(),
            "key" => cache.key = on.and_then(|node| node.template(TemplateUse::Value, groups)),
            "max_object" => cache.max_object = node.size().unwrap_or_default(),
            _ => {}
        }
    }
    Some(Arc::new(cache))
}

fn patterns(node: Node) -> Option<NamePatterns> {
    let pattern = |item: Node| match item.non_empty_line()?.trim() {
        name if name.contains([' ', '=', ';', ',', '&', '|', '^']) => {
            item.expected("one name, in which `*` stands for any text", r#"for several, write a list: ["a", "b_*"]"#)
        }
        name => Some(name.to_owned()),
    };
    node.list(pattern).map(NamePatterns)
}

/// Warns of a route that sets `cache` for an action with no app.
pub(super) fn check_route(route: TableReader, action: &Action) {
    if let Some(node) = route.get("cache").and_then(Node::unless_false).filter(|_| action.upstream().is_none()) {
        node.at_key().warn("`cache` works only with `proxy` or `php`", "for browsers' caches, use `cache_control`");
    }
}

/// Reports each `purge` route that anyone could use to empty the cache. `main` is any node of the config.
pub(super) fn check_purge_routes(main: Node, sites: &[Site]) {
    for site in sites {
        for route in site.routes.iter().filter(|route| matches!(route.action, Action::Purge) && site.is_public(route)) {
            let hint = r#"add such as allow = ["127.0.0.1", "::1"], or `basic_auth`"#;
            Node { origin: route.origin, ..main }.error("a `purge` route needs an access rule", hint);
        }
    }
}

/// Fills in `Route::cache` and `Site::has_cache`.
pub(super) fn fill_in(sites: &mut [Site], upstreams: &[Upstream]) {
    for site in sites {
        for route in &mut site.routes {
            route.cache = route_cache(route, &site.name, &site.identity_headers, upstreams);
        }
        site.has_cache = site.routes.iter().any(|route| route.cache.is_some());
    }
}

fn route_cache(route: &Route, site: &str, identities: &[String], upstreams: &[Upstream]) -> Option<Box<RouteCache>> {
    let (settings, upstream) = (route.settings.cache.clone()?, upstreams.get(route.action.upstream()?)?);
    let mut id = format!("{site} -> {}", upstream.name);
    for dir in route.action.root().into_iter().flat_map(|root| &root.dirs) {
        let _ = write!(id, ", root = {:?}", dir.base());
    }
    for matcher in &route.matchers {
        let _ = write!(id, ", {matcher}");
    }
    // A change to the literal text of `cache.key` starts the route's cache afresh.
    for part in settings.key.iter().flat_map(|key| &key.parts) {
        if let TemplatePart::Text(text) = part {
            let _ = write!(id, ", {text:?}");
        }
    }
    let keyed = keyed(route, &settings, identities);
    for placeholder in &keyed {
        let _ = write!(id, ", {placeholder:?}");
    }
    // Every hit copies and hashes the id, so its length must not grow with the route's lists.
    Some(Box::new(RouteCache { keyed, settings, id: format!("{:016x}", xxh3_64(id.as_bytes())) }))
}

/// Collects the placeholders of `cache.key`, and those by which the route's app can tell one user from another.
fn keyed(route: &Route, cache: &CacheSettings, identities: &[String]) -> Vec<Placeholder> {
    let placeholder = |part: &TemplatePart| match part {
        TemplatePart::Request(placeholder) => Some(placeholder.clone()),
        _ => None,
    };
    let mut told = Vec::new();
    for rule in &route.settings.request_headers {
        let is_address = ADDRESS_HEADERS.iter().any(|name| rule.name.eq_ignore_ascii_case(name));
        let used = rule.values.iter().flat_map(|value| &value.parts).filter_map(placeholder);
        told.extend(used.filter(|used| !(is_address && *used == Placeholder::ClientIp)));
    }
    if let Action::Php(php) = &route.action {
        told.extend(php.params.iter().flat_map(|(_, value)| &value.parts).filter_map(placeholder));
        // The placeholders of `try_files` choose the script.
        told.extend(php.root.selectors().cloned());
        // A script gets the user in REMOTE_USER.
        told.push(Placeholder::User);
    }
    if let Action::Cgi(app) = &route.action {
        told.extend(app.params.iter().flat_map(|(_, value)| &value.parts).filter_map(placeholder));
        told.push(Placeholder::User);
    }
    // The placeholders of `rewrite_location` end up in the stored head.
    let locations = route.settings.rewrite_location.iter().flatten();
    told.extend(locations.flat_map(|rule| &rule.to.parts).filter_map(placeholder));
    let copied = route.settings.forward_auth.iter().flat_map(|auth| &auth.copy_headers);
    told.extend(identities.iter().chain(copied).map(|name| Placeholder::Header(name.to_ascii_lowercase())));
    told.retain(may_name_user);

    let mut keyed = Vec::new();
    for placeholder in cache.key.iter().flat_map(|key| &key.parts).filter_map(placeholder).chain(told) {
        if !keyed.contains(&placeholder) {
            keyed.push(placeholder);
        }
    }
    keyed
}

/// Whether a placeholder can differ between two users who ask for one URL. A request's ids, time and port name no user.
fn may_name_user(placeholder: &Placeholder) -> bool {
    use Placeholder::*;
    let is_of_url = matches!(placeholder, Scheme | Host | Method | Path | Query | AndQuery | Uri | Capture(_));
    !is_of_url && !matches!(placeholder, RequestId | TraceId | UnixTime | ClientPort)
}
