//! The response cache: the `cache` setting, and what the loader derives from it for a route.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{Config, Placeholder, Template};
use crate::source::Origin;

/// The store of cached responses: `server.cache_dir` and `server.cache_size`.
#[derive(Debug, Clone)]
pub struct CacheStore {
    /// The directory that holds the files.
    pub dir: PathBuf,
    /// The position of `cache_dir` in the files.
    pub origin: Origin,
    /// The limit on the total size of the files, in bytes.
    pub size: u64,
}

/// The `cache` setting.
#[derive(Debug, Clone)]
pub struct CacheSettings {
    /// The freshness lifetime of a response that states none.
    pub lifetime: Option<Duration>,
    /// How long an expired response may be served while it is refreshed, or while the app fails.
    pub stale: Duration,
    /// The cookies that bypass the cache. Even an empty list declares all other cookies harmless.
    pub bypass_cookies: Option<NamePatterns>,
    /// The query parameters that are no part of the key.
    pub ignore_query: NamePatterns,
    /// Text that is added to the key.
    pub key: Option<Template>,
    /// The length of the longest body that is stored.
    pub max_object: u64,
}

/// How the responses of one `proxy` or `php` route are cached.
#[derive(Debug)]
pub struct RouteCache {
    /// The route's `cache` setting.
    pub settings: Arc<CacheSettings>,
    /// Identifies the route in keys, across reloads and restarts: a hash of its site, matchers, root and upstream.
    pub id: String,
    /// The properties of a request that the key holds beside its URL. They are those of `cache.key`, and all that the
    /// route tells its app about the user.
    pub keyed: Vec<Placeholder>,
}

/// Patterns for the names of cookies or query parameters, in which `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NamePatterns(pub(crate) Vec<String>);

impl NamePatterns {
    /// Whether there is no pattern.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern matches the whole of `name`. Letter case counts.
    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| matches(pattern.as_bytes(), name))
    }
}

/// Matches each text between two stars at its first occurrence, which needs no backtracking.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut texts = pattern.split(|&byte| byte == b'*');
    let Some(rest) = texts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = texts.next_back() else { return rest.is_empty() };
    let rest = texts.filter(|text| !text.is_empty()).try_fold(rest, |rest, text| {
        rest.windows(text.len()).position(|window| window == text).map(|start| &rest[start + text.len()..])
    });
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl Config {
    /// Returns the store, if any route caches responses.
    pub fn cache_store(&self) -> Option<&CacheStore> {
        self.sites.iter().any(|site| site.has_cache).then_some(&self.server.cache)
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text_and_the_rest_must_match_whole() {
        for (pattern, name, expected) in [
            ("utm_*", "utm_source", true),
            ("utm_*", "utm_", true),
            ("utm_*", "xutm_a", false),
            ("id", "idx", false),
            ("*SESS*", "PHPSESSID", true),
            ("a*b*b", "ab", false),
            ("a*b*b", "abxb", true),
            ("ids[]", "ids[]", true),
            ("*", "", true),
        ] {
            assert_eq!(matches(pattern.as_bytes(), name.as_bytes()), expected, "{pattern} {name}");
        }
    }
}
