//! Loads a route's matchers.

use std::sync::Arc;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

use crate::{
    keys,
    model::{FlagFile, LazyRegex, Matcher, Networks, Pattern},
    read::{Node, TableReader, ValueError, is_token},
};

/// The number of patterns that stay compiled after the load. Workers compile the rest on first use.
const MAX_PRECOMPILED: usize = 256;

/// The known methods: those of RFC 9110, PATCH, QUERY, WebDAV and its extensions, and the usual ones of caches.
const METHODS: &str = "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK \
    UNLOCK REPORT SEARCH MKCALENDAR ACL LINK UNLINK BIND UNBIND REBIND MERGE M-SEARCH LIST PURGE BAN";

/// The patterns compiled so far, by their text.
#[derive(Default)]
pub(super) struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    /// Reads a route's matchers, and orders them cheapest first.
    pub fn matchers(&mut self, route: TableReader) -> Option<Vec<Matcher>> {
        let plain = self.plain(route);
        let exceptions = route.get("not").map(|node| node.non_empty_list(|table| self.exception(table)));
        let mut matchers = plain?;
        matchers.extend(exceptions.unwrap_or(Some(Vec::new()))?);
        matchers.shrink_to_fit();
        Some(matchers)
    }

    /// Reads the `when` of a header's rule.
    pub fn when(&mut self, node: Node) -> Option<Vec<Matcher>> {
        let fields = node.fields(&keys::WHEN);
        let matchers = self.matchers(fields).filter(|_| fields.all_keys_known)?;
        if matchers.is_empty() {
            return node.reject("this `when` has no matcher", r#"write one, such as when = { prefix = "/api" }"#);
        }
        Some(matchers)
    }

    /// Reads all matchers but `not`.
    fn plain(&mut self, route: TableReader) -> Option<Vec<Matcher>> {
        let mut all = Vec::new();
        all.extend(route.get("path").map(|node| node.non_empty_list(path).map(Matcher::Path)));
        all.extend(route.get("prefix").map(|node| node.non_empty_list(prefix).map(Matcher::Prefix)));
        all.extend(route.get("ext").map(|node| node.non_empty_list(ext).map(Matcher::Ext)));
        all.extend(route.get("methods").map(|node| methods(node).map(Matcher::Methods)));
        all.extend(route.get("client").map(|node| networks(node).map(Matcher::Client)));
        all.extend(route.get("not_client").map(|node| networks(node).map(Matcher::NotClient)));
        all.extend(route.get("exists").map(|node| node.non_empty_list(flag_file).map(Matcher::Exists)));
        for patterns in route.get("regex").map(|node| self.required(node)).unwrap_or_default() {
            all.push(patterns.map(Matcher::Regex));
        }
        for key in ["header", "query"] {
            match route.get(key) {
                Some(node) if key == "query" && !node.is_table() => all.push(self.list(node).map(Matcher::WholeQuery)),
                Some(node) if let Some(entries) = node.entries() => {
                    all.extend(entries.flat_map(|entry| self.named(key, entry)));
                }
                Some(_) => all.push(None),
                None => {}
            }
        }
        all.into_iter().collect()
    }

    /// Reads one table of `not`.
    fn exception(&mut self, node: Node) -> Option<Matcher> {
        let fields = node.fields(&keys::NOT);
        let parts = self.plain(fields).filter(|_| fields.all_keys_known)?;
        if parts.is_empty() {
            return node.reject("this `not` has no matcher", r#"write one, such as not = { prefix = "/public" }"#);
        }
        Some(Matcher::Not(parts))
    }

    fn named(&mut self, kind: &str, entry: Node) -> Vec<Option<Matcher>> {
        let name = if kind == "header" { entry.at_key().header_name(entry.key) } else { Some(entry.key.into()) };
        let matcher = if kind == "header" { Matcher::Header } else { Matcher::Query };
        self.required(entry).into_iter().map(|patterns| Some(matcher(name.clone()?, patterns?))).collect()
    }

    /// Reads patterns as lists that must each have a match: one list, or one for each pattern of `{ all = […] }`.
    fn required(&mut self, node: Node) -> Vec<Option<Vec<Pattern>>> {
        if !node.is_table() {
            return vec![self.list(node)];
        }
        match node.fields(&keys::PATTERNS).require("all").and_then(|all| self.list(all)) {
            Some(all) => all.into_iter().map(|pattern| Some(vec![pattern])).collect(),
            None => vec![None],
        }
    }

    fn list(&mut self, node: Node) -> Option<Vec<Pattern>> {
        node.non_empty_list(|item| {
            let pattern = item.text()?;
            if !self.0.contains_key(pattern) {
                let expression = item.check(compile(pattern, self.0.len() >= MAX_PRECOMPILED))?;
                self.0.insert(pattern.into(), Arc::new(expression));
            }
            self.0.get(pattern).cloned()
        })
    }
}

fn compile(pattern: &str, defer: bool) -> Result<LazyRegex, ValueError> {
    LazyRegex::new(pattern, defer).map_err(|error| {
        // The last line holds the cause. The others repeat the pattern, which the report quotes anyway.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        let hint = if cause.contains("look-around") {
            "put a route for the exceptions above this one, or name them in `not`"
        } else if cause.contains("Unicode") {
            "patterns match bytes; start this one with (?u) to match characters"
        } else if pattern.starts_with('*') {
            "this is a regular expression: `.*` is any text, and `ext` matches extensions"
        } else {
            ""
        };
        ValueError::new(format!("invalid regex: {cause}"), hint)
    })
}

/// Returns the smallest number of capture groups among the patterns of the route's `regex`. With `all`, the
/// groups are those of its last pattern.
pub(super) fn groups(matchers: &[Matcher]) -> usize {
    let last = matchers.iter().rev().find_map(|each| if let Matcher::Regex(list) = each { Some(list) } else { None });
    last.into_iter().flatten().map(|regex| regex.captures_len() - 1).min().unwrap_or(0)
}

fn path(node: Node) -> Option<String> {
    let path = node.normal_path()?;
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    if decoded != path {
        node.warn("paths are matched after decoding, so this `%` is a percent sign", format!("write {decoded:?}"));
    } else if path.contains('*') {
        node.warn("`*` is no wildcard here", "`prefix` matches all that lies under a path; see also `ext` and `regex`");
    } else if path.contains('?') {
        node.warn("the query is no part of the path", r#"match it with query = { name = "regex" }"#);
    }
    Some(path.into())
}

fn prefix(node: Node) -> Option<String> {
    path(node).map(|path| path.trim_end_matches('/').into())
}

fn ext(node: Node) -> Option<String> {
    extension(node, node.line()?).map(|ext| format!(".{ext}"))
}

/// Normalizes `css`, `.css` or `*.css` to an extension in lower case without the dot.
pub(super) fn extension(at: Node, text: &str) -> Option<String> {
    let ext = text.strip_prefix("*.").or(text.strip_prefix('.')).unwrap_or(text);
    if ext.is_empty() || ext.contains(['/', '*', '|', ',', ' ']) {
        return at.reject(format!("`{text}` is not a file extension"), r#"write each by itself, such as "css""#);
    }
    Some(ext.to_ascii_lowercase())
}

fn networks(node: Node) -> Option<Box<Networks>> {
    Some(Box::new(node.non_empty_list(Node::network)?.into()))
}

/// Reads a file of `exists`. It is not private, since it may be the maintenance page itself.
fn flag_file(node: Node) -> Option<Arc<FlagFile>> {
    if node.text()?.contains('{') {
        return node.reject("`exists` takes no placeholders", "to serve a request's file if it exists, use `root`");
    }
    let path = node.path()?;
    Some(node.context.watched.borrow_mut().flag_file(path))
}

fn methods(node: Node) -> Option<Vec<String>> {
    let mut methods = node.non_empty_list(|item| match item.line()? {
        method if is_token(method) && !method.contains(['|', '*']) => Some(self::method(item, method)),
        other => item.reject(format!("`{other}` is not a method"), r#"write a list: ["GET", "POST"]"#),
    })?;
    let has = |method: &str| methods.iter().any(|each| each == method);
    if has("GET") && !has("HEAD") {
        methods.push("HEAD".into());
    }
    Some(methods)
}

/// Returns the method in upper case. Any token is a valid method, so a likely typo is only a warning.
fn method(node: Node, text: &str) -> String {
    let method = text.to_ascii_uppercase();
    if !METHODS.split(' ').any(|known| known == method) {
        let is_word = method.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let nearest = keys::did_you_mean(&method, METHODS.split(' '));
        if nearest.is_some() || !is_word || ["ANY", "ALL"].contains(&&*method) {
            let hint = nearest.unwrap_or_else(|| "a route without `methods` takes every method".into());
            node.warn(format!("`{text}` is not a known method"), hint);
        }
    }
    method
}
