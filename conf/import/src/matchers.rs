//! Chooses the plainest matchers that mean just what a rule's conditions do, given the routes above it.

use crate::{
    condition::{Condition, Facts, Subject, Test},
    nginx::units,
    pattern::{self, Form, Pattern},
    table::{Item, Table},
};

const METHODS: &str =
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT";
/// The most extensions or methods that are listed for one regex.
const MAX_LISTED: usize = 200;
/// The most paths that are listed for one regex.
const MAX_PATHS: usize = 6;

pub const KEYS: [&str; 11] =
    ["path", "prefix", "ext", "regex", "methods", "client", "not_client", "header", "query", "exists", "not"];

/// The matchers of one route, while they are chosen.
pub struct Matchers<'a> {
    /// What is known about the requests that the routes above have not taken.
    remaining: &'a Facts,
    /// Whether a `path` that ends in `.php` may match with PATH_INFO too, as it does in Turnpike.
    allows_path_info: bool,
    keys: Table,
    /// False once two conditions have needed the same key, and it cannot hold both.
    is_expressible: bool,
    exceptions: Vec<(String, Item)>,
}

impl<'a> Matchers<'a> {
    pub fn new(remaining: &'a Facts, allows_path_info: bool) -> Self {
        Self { remaining, allows_path_info, keys: Table::default(), is_expressible: true, exceptions: Vec::new() }
    }

    /// Returns the matchers for the conditions. `capture` becomes the regex that has the groups, and `stripped` the
    /// `prefix`. The conditions must imply both. Returns `None` if one route cannot hold them all.
    pub fn choose(
        mut self,
        conditions: &[Condition],
        capture: Option<&Pattern>,
        stripped: Option<&str>,
    ) -> Option<Table> {
        let captured: Vec<_> = capture.cloned().map(Condition::path).into_iter().collect();
        let (mut given, mut conditions) = (captured.clone(), conditions.to_vec());
        if let Some(prefix) = stripped {
            self.keys.set("prefix", prefix);
            given.push(Condition::path(Pattern::prefix(format!("{prefix}/"))));
        }
        // Drop each condition that the others imply.
        for index in (0..conditions.len()).rev() {
            let condition = conditions.remove(index);
            if !self.remaining.with(&given).with(&conditions).implies(std::slice::from_ref(&condition)) {
                conditions.insert(index, condition);
            }
        }
        // Unlike the location, `prefix` takes its path without the final slash too.
        let bare = stripped.map(|prefix| Condition::path(Pattern::exact(prefix)));
        if let Some(bare) = bare
            && self.remaining.with(&captured).with(&conditions).allows(std::slice::from_ref(&bare))
        {
            conditions.push(bare.is(false));
        }
        self.add_methods(&conditions);
        // A `prefix` may be looser than its condition where a regex rules the difference out.
        let is_regex =
            |it: &&Condition| it.pattern_for(&Subject::Path).is_some_and(|it| matches!(it.form(), Form::Regex(_)));
        let possible =
            self.remaining.with(&given).with(&conditions.iter().filter(is_regex).cloned().collect::<Vec<_>>());
        conditions.iter().for_each(|condition| self.add(condition, &possible));
        if let Some(regex) = capture {
            self.insert("regex", "", Item::Regex(regex.to_string()));
        }
        if !self.exceptions.is_empty() {
            self.keys
                .set("not", Item::list(self.exceptions.into_iter().map(|exception| Item::Inline(vec![exception]))));
        }
        self.is_expressible.then_some(self.keys)
    }

    fn add(&mut self, condition: &Condition, others: &Facts) {
        let regex = |pattern: &Pattern| Item::Regex(pattern.to_string());
        let (key, field, item) = match &condition.test {
            Test::Text(Subject::Method, _) | Test::RequestedFile { .. } => return,
            Test::Text(Subject::Path, pattern) => match self.plain_path(pattern, others, condition.holds) {
                Some((key, item)) if !condition.holds || !self.keys.has(key) => (key, "", item),
                _ => ("regex", "", regex(pattern)),
            },
            Test::Text(Subject::Query, pattern) => ("query", "", regex(pattern)),
            Test::Text(Subject::Parameter(name), pattern) => ("query", &**name, regex(pattern)),
            Test::Text(Subject::Header(name), pattern) => ("header", &**name, regex(pattern)),
            Test::Exists(path) => ("exists", "", Item::from(&**path)),
            Test::Client(networks) => {
                let key = if condition.holds { "client" } else { "not_client" };
                (key, "", Item::list(networks.iter().map(units::network_text)))
            }
        };
        if !condition.holds && key != "not_client" {
            let item = if field.is_empty() { item } else { Item::Inline(vec![(field.into(), item)]) };
            return match self
                .exceptions
                .iter_mut()
                .find(|own| own.0 == key && matches!(key, "path" | "prefix" | "regex"))
            {
                Some((_, list)) => *list = Item::List([list.items(), item.items()].concat()),
                None => self.exceptions.push((key.into(), item)),
            };
        }
        self.insert(key, field, item);
    }

    /// Adds a matcher beside any earlier one with the same key.
    fn insert(&mut self, key: &'static str, field: &str, item: Item) {
        let is_mixed = self.keys.0.keys().any(|own| own.0 == key && own.1.is_empty() != field.is_empty());
        match (self.keys.0.get(&(key, field.into())), key) {
            (None, _) if !is_mixed => self.keys.set_field(key, field, item),
            (Some(earlier), "not_client") => self.keys.set(key, Item::List([earlier.items(), item.items()].concat())),
            (Some(earlier), "regex" | "header") => {
                let all = [earlier.field("all").unwrap_or(earlier).items(), &[item]].concat();
                self.keys.set_field(key, field, Item::inline([("all", Some(Item::List(all)))]));
            }
            _ => self.is_expressible = false,
        }
    }

    /// Returns a `path`, `prefix` or `ext` that matches the same of the possible paths as the pattern.
    fn plain_path(&self, pattern: &Pattern, possible: &Facts, holds: bool) -> Option<(&'static str, Item)> {
        let is_possible =
            |pattern: Option<Pattern>| pattern.is_none_or(|pattern| possible.allows(&[Condition::path(pattern)]));
        // Turnpike warns of these characters, which look like mistakes in a plain path.
        let is_plain = |path: &str| {
            path.starts_with('/')
                && !path.contains(['*', '?', '%'])
                && path == path.trim()
                && !path.contains(char::is_control)
        };
        match pattern.form() {
            Form::Exact(path) if is_plain(path) && (!path.ends_with(".php") || holds && self.allows_path_info) => {
                Some(("path", Item::from(&**path)))
            }
            Form::Prefix(text) if is_plain(text) => {
                // `prefix` matches whole segments, with or without a final slash.
                let difference = match text.strip_suffix('/') {
                    Some(bare) => Some(Pattern::exact(bare)),
                    None => Pattern::regex(&format!("^{}[^/]", pattern::escape(text))),
                };
                (text != "/" && !is_possible(difference)).then(|| ("prefix", text.trim_end_matches('/').into()))
            }
            Form::Regex(regex) if let Some(list) = segments(regex) => Some(("prefix", list)),
            Form::Regex(regex) if let Some(list) = extensions(regex) => Some(("ext", list)),
            Form::Regex(regex) if regex.starts_with('^') && regex.ends_with('$') => {
                let mut paths = pattern.texts(MAX_PATHS)?;
                paths.sort_by_key(|path| regex.find(path.rsplit('/').next().unwrap_or_default()));
                let is_normal = |path: &String| !path.contains("//") && !path.contains("/.") && !path.ends_with(".php");
                let are_plain = !paths.is_empty() && paths.iter().all(|path| is_plain(path) && is_normal(path));
                are_plain.then(|| ("path", Item::list(paths)))
            }
            _ => None,
        }
    }

    fn add_methods(&mut self, conditions: &[Condition]) {
        let tests: Vec<_> =
            conditions.iter().filter_map(|it| Some((it.pattern_for(&Subject::Method)?, it.holds))).collect();
        let mut methods: Vec<_> = METHODS.split(' ').map(str::to_owned).collect();
        for named in tests.iter().filter_map(|test| test.0.texts(MAX_LISTED)).flatten() {
            methods.extend(
                (!methods.contains(&named) && !named.is_empty() && named.chars().all(|it| it.is_ascii_uppercase()))
                    .then_some(named),
            );
        }
        let passes = |method: &str| tests.iter().all(|(pattern, holds)| pattern.is_match(method) == *holds);
        // If a method that no one has named passes, list those that do not.
        let is_open = passes("UNNAMED");
        methods.retain(|method| passes(method) != is_open);
        if methods.iter().any(|method| method == "GET") {
            methods.retain(|method| method != "HEAD");
        }
        match (is_open, methods.is_empty()) {
            (true, true) => {}
            (true, false) => self.exceptions.push(("methods".into(), Item::list(methods))),
            // Only a method in lower case could pass, which nginx refuses.
            (false, true) => self.exceptions.push(("prefix".into(), "/".into())),
            (false, false) => self.keys.set("methods", Item::list(methods)),
        }
    }
}

/// Returns the prefixes of a regex such as `^/(a|b)(/|$)`.
fn segments(regex: &str) -> Option<Item> {
    let start = ["(/|$)", "($|/)", "(?:/|$)", "(?:$|/)", "(/.*)?$"].iter().find_map(|end| regex.strip_suffix(end))?;
    let has_branches = !start.ends_with(')') && start.contains('|') || start.matches('^').count() != 1;
    let mut prefixes =
        Pattern::regex(&format!("{start}$")).filter(|_| !has_branches && start.starts_with('^'))?.texts(MAX_LISTED)?;
    prefixes.sort_by_key(|prefix| regex.find(prefix.rsplit('/').next().unwrap_or_default()));
    let is_plain = |prefix: &String| {
        prefix.starts_with('/')
            && prefix[1..]
                .split('/')
                .all(|name| name.starts_with(char::is_alphanumeric) && !name.contains(['*', '?', '%', ' ']))
    };
    (!prefixes.is_empty() && prefixes.iter().all(is_plain)).then(|| Item::list(prefixes))
}

/// Returns the extensions of a regex such as `(?i)\.(css|jpe?g)$`. One for `php` has none, as `ext` would add PATH_INFO.
fn extensions(regex: &str) -> Option<Item> {
    let rest = regex.strip_prefix("(?i)")?;
    let rest = ["^.+", "^.*", ".+", ".*"].iter().find_map(|any| rest.strip_prefix(any)).unwrap_or(rest);
    let names = rest.strip_prefix(r"\.")?.strip_suffix('$')?;
    let mut list = Pattern::regex(&format!("^{names}$"))?.texts(MAX_LISTED)?;
    list.sort_by_key(|ext| (names.find(&**ext).unwrap_or(usize::MAX), ext.clone()));
    let is_plain = |ext: &String| {
        !ext.is_empty() && ext != "php" && ext.chars().all(|each| each.is_ascii_lowercase() || each.is_ascii_digit())
    };
    (!list.is_empty() && list.iter().all(is_plain)).then(|| Item::list(list))
}
