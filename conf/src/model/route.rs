//! Routes: what they match and what they do.

use std::{fmt, sync::Arc};

use super::{DocumentRoot, FlagFile, LazyRegex, Networks, RouteCache, Settings, Template};
use crate::source::Origin;

/// One `[[site.route]]`: the conditions on a request, and the action for requests that meet them.
#[derive(Debug)]
pub struct Route {
    /// The conditions, which must all match. The cheapest come first.
    pub matchers: Vec<Matcher>,
    /// The change to the path before the action runs.
    pub rewrite: Option<Rewrite>,
    /// The action that produces the response.
    pub action: Action,
    /// `try_next`: whether a request for which `root` has nothing goes on to the later routes.
    pub tries_next: bool,
    /// The effective settings, merged from `[defaults]`, the site and the route.
    pub settings: Arc<Settings>,
    /// Present if the route has an app whose responses are cached.
    pub cache: Option<Box<RouteCache>>,
    /// Whether the route sets an access rule to `false`.
    pub(crate) lifts_guard: bool,
    /// The position of the `[[site.route]]` line.
    pub origin: Origin,
}

impl Route {
    /// Returns the effective `buffer_response`. It defaults to on for FastCGI, where a slow client would occupy a
    /// process.
    pub fn buffers_response(&self) -> bool {
        self.settings.buffer_response.unwrap_or(matches!(self.action, Action::Php(_) | Action::FastCgi(_)))
    }
}

/// One condition on a request. A matcher with a list matches if any item does.
#[derive(Debug)]
pub enum Matcher {
    /// Matches the whole decoded path.
    Path(Vec<String>),
    /// Matches whole leading segments. A prefix has no final slash, so `/` is the empty string.
    Prefix(Vec<String>),
    /// Matches the end of the last segment. An extension is in lower case and includes its dot.
    Ext(Vec<String>),
    /// Matches the method, in upper case. The loader adds `HEAD` to a list that has `GET`.
    Methods(Vec<String>),
    /// Matches the client's address.
    Client(Box<Networks>),
    /// Matches every client outside these networks.
    NotClient(Box<Networks>),
    /// Matches while one of these files exists.
    Exists(Vec<Arc<FlagFile>>),
    /// Matches the decoded path by a regex, whose groups become `{1}` to `{9}`.
    Regex(Vec<Pattern>),
    /// Matches the value of the named header.
    Header(String, Vec<Pattern>),
    /// Matches the decoded value of the named query parameter.
    Query(String, Vec<Pattern>),
    /// Matches the whole query as the client sent it. A missing query counts as empty.
    WholeQuery(Vec<Pattern>),
    /// One table of `not`: matches unless all of these do. None of them is a `Not` itself.
    Not(Vec<Matcher>),
}

impl Matcher {
    /// `/a.php/more` runs `/a.php`, so a `path` or `ext` that ends like this must match with PATH_INFO too.
    pub(crate) const SCRIPT: &str = ".php";

    /// Whether the matcher tests the path.
    pub fn reads_path(&self) -> bool {
        self.parts().iter().any(|it| matches!(it, Self::Path(_) | Self::Prefix(_) | Self::Ext(_) | Self::Regex(_)))
    }

    /// Returns the matchers inside a `not`, or else the matcher itself.
    pub fn parts(&self) -> &[Self] {
        if let Self::Not(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// Tests a decoded path. Returns `None` if the result depends on something other than the path.
    #[inline]
    pub fn matches_path(&self, path: &[u8]) -> Option<bool> {
        Some(match self {
            Self::Path(paths) => paths
                .iter()
                .any(|wanted| wanted.as_bytes() == path || wanted.ends_with(Self::SCRIPT) && is_under(path, wanted)),
            Self::Prefix(prefixes) => prefixes.iter().any(|prefix| is_under(path, prefix)),
            Self::Ext(extensions) => extensions.iter().any(|extension| match extension.as_str() {
                Self::SCRIPT => path.split(|&byte| byte == b'/').any(|segment| has_extension(segment, Self::SCRIPT)),
                extension => has_extension(path, extension),
            }),
            Self::Regex(patterns) => patterns.iter().any(|pattern| pattern.is_match(path)),
            Self::Client(_) | Self::NotClient(_) | Self::Exists(_) => return None,
            Self::Methods(_) | Self::Header(..) | Self::Query(..) | Self::WholeQuery(_) => return None,
            Self::Not(parts) => !Self::all_match_path(parts, path)?,
        })
    }

    /// Whether all the matchers hold for a decoded path. Returns `None` if that depends on something else.
    pub fn all_match_path(matchers: &[Self], path: &[u8]) -> Option<bool> {
        let mut all = Some(true);
        for matcher in matchers {
            match matcher.matches_path(path) {
                Some(true) => {}
                Some(false) => return Some(false),
                None => all = None,
            }
        }
        all
    }
}

/// Formats the matcher as TOML, such as `prefix = "/api"`.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| format!("{text:?}");
        let patterns = |list: &[Pattern]| list.iter().map(|regex| format!("'{regex}'")).collect();
        let networks = |list: &Networks| list.iter().map(|network| format!("\"{network}\"")).collect();
        let (key, values): (String, Vec<String>) = match self {
            Self::Path(list) => ("path".into(), list.iter().map(|path| quoted(path)).collect()),
            Self::Prefix(list) => {
                ("prefix".into(), list.iter().map(|path| quoted(if path.is_empty() { "/" } else { path })).collect())
            }
            Self::Ext(list) => ("ext".into(), list.iter().map(|ext| quoted(ext.trim_start_matches('.'))).collect()),
            Self::Methods(list) => ("methods".into(), list.iter().map(|method| quoted(method)).collect()),
            Self::Client(list) => ("client".into(), networks(list)),
            Self::NotClient(list) => ("not_client".into(), networks(list)),
            Self::Exists(list) => ("exists".into(), list.iter().map(|file| format!("{:?}", file.path)).collect()),
            Self::Regex(list) => ("regex".into(), patterns(list)),
            Self::Header(name, list) => (format!("header.{name}"), patterns(list)),
            Self::Query(name, list) => (format!("query.{name}"), patterns(list)),
            Self::WholeQuery(list) => ("query".into(), patterns(list)),
            Self::Not(parts) => {
                let parts: Vec<_> = parts.iter().map(Self::to_string).collect();
                return write!(f, "not = {{ {} }}", parts.join(", "));
            }
        };
        match values.as_slice() {
            [one] => write!(f, "{key} = {one}"),
            many => write!(f, "{key} = [{}]", many.join(", ")),
        }
    }
}

/// Whether `path` starts with the whole segments of `prefix`, which has no final slash.
#[inline]
pub fn is_under(path: &[u8], prefix: &str) -> bool {
    matches!(path.strip_prefix(prefix.as_bytes()), Some([] | [b'/', ..]))
}

#[inline]
fn has_extension(name: &[u8], extension: &str) -> bool {
    name.len().checked_sub(extension.len()).is_some_and(|dot| name[dot..].eq_ignore_ascii_case(extension.as_bytes()))
}

/// A regex that all routes with the same text share, because each clone of a `Regex` grows its own search cache.
pub type Pattern = Arc<LazyRegex>;

/// A change to the request's path.
#[derive(Debug)]
pub enum Rewrite {
    /// Drops the `prefix` that matched.
    StripPrefix,
    /// Replaces the path, and the query too if the template holds a `?`.
    To(Template),
}

/// What a route does with a request.
#[derive(Debug)]
pub enum Action {
    /// `root`: serves static files.
    Files {
        /// The document root.
        root: DocumentRoot,
        /// What to do if the file does not exist.
        if_missing: IfMissing,
    },
    /// `proxy`: passes the request to the upstream with this index in `Config::upstreams`.
    Proxy(usize),
    /// `php`: runs scripts over FastCGI, and serves other files.
    Php(Php),
    /// `fastcgi`: passes every request to a FastCGI app.
    FastCgi(FastCgi),
    /// `redirect`: answers with a redirect.
    Redirect {
        /// The value of the `Location` header.
        to: Template,
        /// 301, 302, 303, 307 or 308.
        status: u16,
    },
    /// `respond`: answers with a fixed response. An error status with no body gets the error page.
    Respond {
        /// The status, from 200 to 599.
        status: u16,
        /// The body, as plain text with no placeholders.
        body: Option<String>,
    },
    /// `respond = "close"`: ends the connection or stream with no response.
    Close,
    /// `purge = true`: removes what the request names from the response cache.
    Purge,
    /// `metrics = true`: answers with the Prometheus metrics.
    Metrics,
    /// `status = true`: answers with the status page.
    Status,
}

// These matches have no wildcard arm, so that a new action cannot compile without stating what guards must cover.
impl Action {
    /// Returns the document root, if the action serves a directory.
    pub fn root(&self) -> Option<&DocumentRoot> {
        match self {
            Self::Files { root, .. } | Self::Php(Php { root, .. }) => Some(root),
            Self::Proxy(_)
            | Self::FastCgi(_)
            | Self::Redirect { .. }
            | Self::Respond { .. }
            | Self::Close
            | Self::Purge
            | Self::Metrics
            | Self::Status => None,
        }
    }

    pub(crate) fn root_mut(&mut self) -> Option<&mut DocumentRoot> {
        if let Self::Files { root, .. } | Self::Php(Php { root, .. }) = self { Some(root) } else { None }
    }

    /// Returns the index in `Config::upstreams` of the upstream that the action may pass a request to.
    pub fn upstream(&self) -> Option<usize> {
        match self {
            Self::Proxy(index) | Self::Files { if_missing: IfMissing::Proxy(index), .. } => Some(*index),
            Self::Php(php) => Some(php.upstream),
            Self::FastCgi(app) => Some(app.upstream),
            Self::Files { if_missing: IfMissing::NotFound | IfMissing::File(_), .. } => None,
            Self::Redirect { .. } | Self::Respond { .. } | Self::Close | Self::Purge | Self::Metrics | Self::Status => {
                None
            }
        }
    }
}

/// What a `root` route does with a request for a file that does not exist.
#[derive(Debug)]
pub enum IfMissing {
    /// Answers 404.
    NotFound,
    /// `fallback`: serves this path under the root. It starts with a slash and has no dot segments.
    File(String),
    /// `proxy`: passes the request to the upstream with this index in `Config::upstreams`.
    Proxy(usize),
}

/// A PHP application behind FastCGI.
#[derive(Debug)]
pub struct Php {
    /// The document root.
    pub root: DocumentRoot,
    /// The FastCGI upstream, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The script for paths that name no file. With `None` they get 404.
    pub front_controller: Option<String>,
    /// Whether the route sets `front_controller` itself. With `php_root`, that script need not exist under `root`.
    pub names_front_controller: bool,
    /// The scripts that may run, as paths or directory prefixes. An empty list allows all outside upload directories.
    pub entry_points: Vec<String>,
    /// `php_index`: whether a directory's index.php runs even if `index` does not list it.
    pub implies_index: bool,
    /// The extra FastCGI variables of `php_params`.
    pub params: Vec<(String, Template)>,
}

/// A FastCGI application that finds its own way from the request's variables.
#[derive(Debug)]
pub struct FastCgi {
    /// The upstream, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The extra variables of `fastcgi_params`.
    pub params: Vec<(String, Template)>,
}
