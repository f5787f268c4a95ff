//! Routes: what they match and what they do.

use std::{fmt, path::Path, sync::Arc};

use super::{LazyRegex, Networks, Settings, Template};
use crate::source::Origin;

/// A `[[site.route]]`.
#[derive(Debug)]
pub struct Route {
    /// All must hold. The cheap ones come first.
    pub matchers: Vec<Matcher>,
    /// What happens to the path before the action runs.
    pub rewrite: Option<Rewrite>,
    /// What answers.
    pub action: Action,
    /// Merged from `[defaults]`, the site and the route.
    pub settings: Arc<Settings>,
    /// Whether it sets some access rule to `false`.
    pub(crate) lifts_guard: bool,
    /// Its `[[site.route]]` line.
    pub origin: Origin,
}

impl Route {
    /// `buffer_response`. It is on by default for `php`, where each slow client would hold a whole process.
    pub fn buffers_response(&self) -> bool {
        self.settings.buffer_response.unwrap_or(matches!(self.action, Action::Php(_)))
    }
}

/// One condition on a request. Of a list, any will do.
#[derive(Debug)]
pub enum Matcher {
    /// The whole decoded path.
    Path(Vec<String>),
    /// Whole leading segments, with no final slash: `/` is the empty string.
    Prefix(Vec<String>),
    /// The end of the last segment, in lower case and with its dot.
    Ext(Vec<String>),
    /// In upper case. `GET` brings `HEAD` with it.
    Methods(Vec<String>),
    /// The client's network.
    Client(Box<Networks>),
    /// A pattern for the decoded path, whose groups become `{1}` to `{9}`.
    Regex(Vec<Pattern>),
    /// A header's name, and patterns for its value.
    Header(String, Vec<Pattern>),
    /// A query parameter's name, and patterns for its decoded value.
    Query(String, Vec<Pattern>),
}

impl Matcher {
    /// `/a.php/more` runs `/a.php`, so a `path` or `ext` that ends like this must match with PATH_INFO too.
    pub(crate) const SCRIPT: &str = ".php";

    /// Whether it looks at the path.
    pub fn reads_path(&self) -> bool {
        matches!(self, Self::Path(_) | Self::Prefix(_) | Self::Ext(_) | Self::Regex(_))
    }

    /// What it says of a decoded path, if the path is all that it looks at.
    #[inline]
    pub fn takes_path(&self, path: &[u8]) -> Option<bool> {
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
            Self::Methods(_) | Self::Client(_) | Self::Header(..) | Self::Query(..) => return None,
        })
    }
}

/// As it would stand in a file, such as `prefix = "/api"`.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| format!("{text:?}");
        let patterns = |list: &[Pattern]| list.iter().map(|regex| format!("'{regex}'")).collect();
        let (key, values): (String, Vec<String>) = match self {
            Self::Path(list) => ("path".into(), list.iter().map(|path| quoted(path)).collect()),
            Self::Prefix(list) => {
                ("prefix".into(), list.iter().map(|path| quoted(if path.is_empty() { "/" } else { path })).collect())
            }
            Self::Ext(list) => ("ext".into(), list.iter().map(|ext| quoted(ext.trim_start_matches('.'))).collect()),
            Self::Methods(list) => ("methods".into(), list.iter().map(|method| quoted(method)).collect()),
            Self::Client(list) => ("client".into(), list.iter().map(|network| format!("\"{network}\"")).collect()),
            Self::Regex(list) => ("regex".into(), patterns(list)),
            Self::Header(name, list) => (format!("header.{name}"), patterns(list)),
            Self::Query(name, list) => (format!("query.{name}"), patterns(list)),
        };
        match values.as_slice() {
            [one] => write!(f, "{key} = {one}"),
            many => write!(f, "{key} = [{}]", many.join(", ")),
        }
    }
}

/// Whether a path starts with these whole segments, given with no final slash.
#[inline]
pub fn is_under(path: &[u8], prefix: &str) -> bool {
    matches!(path.strip_prefix(prefix.as_bytes()), Some([] | [b'/', ..]))
}

#[inline]
fn has_extension(name: &[u8], extension: &str) -> bool {
    name.len().checked_sub(extension.len()).is_some_and(|dot| name[dot..].eq_ignore_ascii_case(extension.as_bytes()))
}

/// Shared by all routes that have the same text, since each clone of a `Regex` grows its own search cache.
pub type Pattern = Arc<LazyRegex>;

/// A change to the path.
#[derive(Debug)]
pub enum Rewrite {
    /// Drops the `prefix` that matched.
    StripPrefix,
    /// Replaces the path, and the query too if the template holds a `?`.
    To(Template),
}

/// What answers a request.
#[derive(Debug)]
pub enum Action {
    /// `root`, with what answers for a missing file.
    Files {
        /// The directory.
        root: Arc<Path>,
        /// What comes after it.
        otherwise: Otherwise,
    },
    /// `proxy`, as an index into `Config::upstreams`.
    Proxy(usize),
    /// `php`.
    Php(Php),
    /// `redirect`.
    Redirect {
        /// The Location.
        to: Template,
        /// 301, 302, 303, 307 or 308.
        status: u16,
    },
    /// `respond`. An error status with no body gets the error page.
    Respond {
        /// From 200 to 599.
        status: u16,
        /// Plain text, sent as it is.
        body: Option<String>,
    },
    /// `metrics = true`.
    Metrics,
    /// `status = true`.
    Status,
}

/// What answers where `root` has no file.
#[derive(Debug)]
pub enum Otherwise {
    /// 404.
    NotFound,
    /// `fallback`: this path under the root, which starts with a slash and has no dot segments.
    File(String),
    /// `proxy`, as an index into `Config::upstreams`.
    Proxy(usize),
}

/// A PHP application behind FastCGI.
#[derive(Debug)]
pub struct Php {
    /// The document root.
    pub root: Arc<Path>,
    /// An index into `Config::upstreams`.
    pub upstream: usize,
    /// The script for paths that name no file. With `None` they get 404.
    pub front_controller: Option<String>,
    /// Whether the route sets `front_controller` itself. With `php_root`, that script need not exist under `root`.
    pub names_front_controller: bool,
    /// The scripts that may run: paths, or directories as whole leading segments. Empty lets all run.
    pub entry_points: Vec<String>,
    /// `php_params`.
    pub params: Vec<(String, Template)>,
}
