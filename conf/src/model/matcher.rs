//! A route's matchers, and how those on the path are tested.

use std::{fmt, sync::Arc};

use super::{FlagFile, LazyRegex, Networks};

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
