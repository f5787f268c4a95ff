//! `root`, `alias`, `try_files` and `index`.

use super::{Action, Missing, Route, Translator, give_up};
use crate::{
    condition::Condition,
    findings::Problem,
    nginx::{Scope, Selector},
    pattern::Pattern,
    table::Item,
    trace::{Ending, Entry, Trace, has_groups},
    value::{Part, Value},
};

/// Turnpike's limit on the length of `try_files`.
pub const MAX_CANDIDATES: usize = 16;
/// What people write in `try_files` to get an unconditional jump.
const NEVER_THERE: [&str; 6] = ["/dev/null", "nonexist", "non-exist", "non_exist", "not_exist", "notexist"];

impl<'a> Translator<'a, '_> {
    /// Returns the URIs that `try_files` tries, and where it goes if none exists. A directory's URI ends with a slash.
    pub(super) fn try_files(&self, trace: &mut Trace<'a, '_>) -> Option<(Vec<Value>, Missing)> {
        let line = *trace.request.scope.own("try_files").first()?;
        let (last, candidates) = line.args.split_last()?;
        if candidates.iter().any(|text| text.contains("$is_args")) {
            self.server.notes.add_at(line, "a file is tried without the query, which nginx takes for part of its name");
        }
        let may_exist = |text: &&String| {
            !text.starts_with('@') && *text != "_" && !NEVER_THERE.iter().any(|name| text.contains(name))
        };
        let candidates = candidates.iter().filter(may_exist).map(|text| trace.expand(text));
        // nginx would look for a file with a `?` in its name.
        let candidates =
            candidates.filter(|uri| !uri.leading_text().contains('?')).map(|uri| uri.split_query().0).collect();
        let missing = match last.strip_prefix('=').and_then(|status| status.parse().ok()) {
            Some(status) => Missing::End(Ending::status(status)),
            None if has_groups(last) && trace.goes_round(line) => Missing::End(Ending::status(404)),
            None => match trace.entry(last) {
                // A URI without a leading slash names no file under the root.
                Entry::Uri(path, _) if path.leading_text().starts_with(|first| first != '/') => {
                    Missing::End(Ending::status(404))
                }
                entry => Missing::Jump(entry),
            },
        };
        Some((candidates, missing))
    }

    pub(super) fn files(
        &self,
        trace: &mut Trace<'a, '_>,
        route: &mut Route,
        candidates: Option<Vec<Value>>,
        missing: Missing,
    ) -> Action {
        let (scope, uri) = (trace.request.scope.clone(), trace.request.uri.clone());
        let source = scope.nearest(&["root", "alias"]).and_then(|level| level.get("alias").or(level.get("root")));
        if source.is_none() && !self.server.scope.own("location").is_empty() {
            self.server
                .notes
                .add("Where a server has no `root`, the files of nginx's own `html` directory are not served.");
            return Action::Skipped(missing);
        }
        if source.is_none_or(|line| !line.arg(0).starts_with(['/', '$'])) {
            self.server.notes.add("A relative `root` starts at nginx's prefix, which is guessed. `nginx -V` shows it.");
        }
        let source = source.unwrap_or(scope.block());
        let candidates = candidates.map(|candidates| under_alias(trace, candidates));
        let candidates = candidates.unwrap_or_else(|| vec![uri.clone(), uri.clone().join("/")]);
        // After a rewrite, `{path}` cannot name the client's own path. A lone candidate can be the rewrite instead.
        let uri = match &candidates[..] {
            [only]
                if only.strip_value(&uri).is_none()
                    && only.parts().contains(&Part::Tail(String::new()))
                    && uri != Value::path() =>
            {
                only.clone()
            }
            _ => uri,
        };
        let Some((root, path)) = trace.filename_of(&uri).and_then(|file| split_root(trace, &file)) else {
            return give_up(trace, source, "the file's path has a part that Turnpike has no placeholder for");
        };
        // With `location /a { alias /b/; }`, the path `/a` names the directory, and nginx adds its slash.
        if let [Part::Text(dir), Part::Tail(start)] = path.parts()
            && dir.ends_with('/')
            && !start.is_empty()
            && !start.ends_with('/')
            && uri == Value::path()
            && candidates.iter().any(|candidate| candidate.ends_with("/"))
            && trace.meets(Condition::path(Pattern::exact(start)))
        {
            let to = Value::from(&**start).join("/").with_query("?", &trace.request.args);
            return Action::Skipped(Missing::End(Ending::Redirect { status: 301, to }));
        }
        let mut tried = Vec::new();
        for candidate in &candidates {
            // After `rewrite` or `strip_prefix`, `{path}` in `try_files` is the new path.
            let relative = match candidate.strip_value(&uri) {
                Some(rest) if uri.constant().is_none() || matches!(rest.constant(), Some("" | "/")) => {
                    Some(Value::path().join(rest))
                }
                _ if path == uri
                    && root == trace.document_root()
                    && let Some(moved) = in_other_dir(candidate, &uri) =>
                {
                    Some(moved)
                }
                _ => {
                    let file =
                        trace.filename_of(candidate).unwrap_or_else(|| trace.document_root().join(candidate.clone()));
                    // The root's last name may have merged with a group that starts after the same name.
                    let is_plain = source.name == "root" && root == trace.document_root();
                    file.strip_value(&root)
                        .or_else(|| is_plain.then(|| candidate.clone()))
                        .filter(|own| path == Value::path() || !own.parts().contains(&Part::Tail(String::new())))
                }
            };
            match relative.filter(|own| own.unknown().is_none() && !own.leading_text().contains("..")) {
                Some(own) if own.is_empty() => {}
                Some(own) if own.leading_text().starts_with("//") => tried.extend(own.strip_prefix("/")),
                Some(own) => tried.push(own),
                None => trace.report(Problem::new(scope.own("try_files")[0], "one of these files cannot be named")),
            }
        }
        if tried.is_empty() {
            return Action::Skipped(missing);
        }
        if tried.len() > MAX_CANDIDATES {
            return give_up(
                trace,
                scope.own("try_files")[0],
                &format!("`try_files` takes {MAX_CANDIDATES} files at most"),
            );
        }
        route.keys.set("root", root);
        route.set_target(&path, &Value::query());
        let tries_directories = tried.iter().any(|path| path.ends_with("/"));
        if !tries_directories && tried.iter().any(|path| !matches!(path.parts().last(), Some(Part::Text(_)))) {
            // In Turnpike a candidate that ends in a placeholder takes a directory too, if that has an index.
            route.keys.set("index", false);
        }
        if tried != [Value::path(), Value::path().join("/")] {
            route.keys.set("try_files", Item::List(tried.into_iter().map(Item::from).collect()));
        }
        let index = if tries_directories { index(trace, route) } else { Vec::new() };
        file_settings(trace, route);
        self.server.notes.add("Dot files and PHP source are never sent as files. `dotfiles` and `hide` change that.");
        self.server
            .notes
            .add("A directory gets 308 to add its slash (nginx: 301), and counts as missing if it has no index (403).");
        self.server
            .notes
            .add("Where files are served, a method other than GET and HEAD goes to the route's app, or else gets 405.");
        // If the fallback page itself is missing, nginx goes round in a circle until it gives up with 500.
        let missing = match missing {
            Missing::Jump(Entry::Uri(path, _)) if path == uri && uri.constant().is_some() => {
                Missing::End(Ending::status(404))
            }
            other => other,
        };
        Action::Files { if_missing: self.unless_plain_404(trace, missing), index }
    }

    /// Returns `None` if a missing file simply gets 404.
    pub(super) fn unless_plain_404(&self, trace: &mut Trace<'a, '_>, missing: Missing) -> Option<Missing> {
        match missing {
            Missing::End(ending) if ending == Ending::status(404) => self.on_error(trace, 404),
            other => Some(other),
        }
    }
}

/// Adapts the candidates to an `alias` that stands for the whole path. An empty one names the alias itself.
fn under_alias(trace: &mut Trace, mut candidates: Vec<Value>) -> Vec<Value> {
    let level = trace.request.scope.nearest(&["root", "alias"]).filter(|level| !level.own("alias").is_empty());
    let selector = level.and_then(Scope::location).map(Selector::of);
    let names_alias = |candidate: &Value| matches!(candidate.constant(), Some("" | "/"));
    match selector {
        Some(Selector::Regex { .. } | Selector::Exact(_)) if candidates.iter().all(names_alias) => {
            return candidates.into_iter().map(|end| trace.request.uri.clone().join(end)).collect();
        }
        Some(Selector::Regex { .. }) => {
            trace.request.is_under_alias = true;
            // With no slash between them, nginx would look for a name beside the directory, and not in it.
            let (has_slash, inside) = (trace.document_root().ends_with("/"), Pattern::builtin("^(/|$)").into());
            candidates.retain(|candidate| has_slash || trace.compare(candidate, &inside, true) != Some(false));
        }
        _ => candidates.retain(|candidate| !candidate.is_empty()),
    }
    candidates
}

/// Writes a candidate such as `/public$uri` with `{path}` for `$uri`, which a rewrite may have changed.
fn in_other_dir(candidate: &Value, uri: &Value) -> Option<Value> {
    let dir = candidate.leading_text().strip_suffix(uri.leading_text()).filter(|_| uri.constant().is_none())?;
    Some(Value::from(dir).join(Value::path()).join(candidate.strip_prefix(dir)?.strip_value(uri)?))
}

/// Splits a file's name into a `root` and the path under it.
pub(super) fn split_root(trace: &mut Trace, file: &Value) -> Option<(Value, Value)> {
    let document_root = trace.document_root();
    let is_dir = matches!(
        document_root.parts(),
        [Part::Text(_)]
            | [Part::Text(_), Part::Placeholder("host")]
            | [Part::Text(_), Part::Placeholder("host"), Part::Text(_)]
    );
    let under_root =
        file.strip_value(&document_root).filter(|path| is_dir && path.is_absolute() && !document_root.ends_with("/"));
    let (root, path) = match under_root {
        Some(path) => (document_root, path),
        None => {
            // The root is the last directory that the name spells out.
            let (text, rest) = (file.leading_text(), file.strip_prefix(file.leading_text())?);
            let root = if rest.is_absolute() { text.trim_end_matches('/') } else { &text[..text.rfind('/')?] };
            (Value::from(root), file.strip_prefix(root)?)
        }
    };
    // `$document_root/$fastcgi_script_name` has a slash too many.
    let path = path
        .strip_prefix("/")
        .filter(|rest| path.leading_text().starts_with('/') && rest.is_absolute())
        .unwrap_or(path);
    let is_clear = path.unknown().is_none() && !path.leading_text().split('/').any(|name| name == "." || name == "..");
    is_clear.then(|| (if root.is_empty() { "/".into() } else { root }, path))
}

/// Sets `index` and `listing`, and returns the index names.
fn index(trace: &mut Trace, route: &mut Route) -> Vec<String> {
    let scope = trace.request.scope.clone();
    let mut names = Vec::new();
    for (line, name) in scope.all("index").iter().flat_map(|line| line.args.iter().map(move |name| (line, name))) {
        let name = &trace.expand(name).constant().map_or(name.clone(), str::to_owned);
        match name {
            // An absolute name is a fallback for directories, and the route's own fallback takes its place.
            _ if name.starts_with('/') && (scope.get("try_files").is_some() || scope.own("index").is_empty()) => {
                trace.server.notes.add_at(line, "for an absolute name here, a directory gets what a missing file gets");
            }
            _ if name.contains(['$', '/']) || name.trim_matches('.').is_empty() => {
                trace.report(Problem::new(line, "`index` takes plain names; see `try_files`"))
            }
            _ if !names.contains(name) => names.push(name.clone()),
            _ => {}
        }
    }
    if scope.get("index").is_none() {
        names.push("index.html".into());
    }
    route.keys.set("index", Item::list(names.clone()));
    if scope.is_on("autoindex") {
        route.keys.set("listing", true);
    }
    names
}

fn file_settings(trace: &mut Trace, route: &mut Route) {
    let scope = trace.request.scope.clone();
    // Turnpike's own table takes the place of the one that comes with nginx.
    let own_tables = scope.all("types").iter().filter(|table| !table.position.file.ends_with("mime.types"));
    for entry in own_tables.flat_map(|table| table.children()).filter(|entry| entry.name.contains('/')) {
        let extensions = entry.args.iter().filter(|ext| !ext.is_empty() && !ext.contains(['/', '*', '|', ',', ' ']));
        extensions.for_each(|ext| route.keys.set_field("mime_types", ext, &*entry.name));
    }
    let has_no_types =
        scope.get("types").is_some() && scope.all("types").iter().all(|table| table.children().is_empty());
    // A part of a config counts on the usual main file, which overrides nginx's own default.
    let is_whole = scope.levels().any(|level| level.block().name == "http" && !level.block().is_implied);
    if is_whole && scope.get("default_type").is_none() {
        trace.server.notes.add("A file of unknown type is application/octet-stream (nginx: text/plain).");
    }
    match scope.get("default_type").map(|line| Value::from(line.arg(0))) {
        Some(media_type) if has_no_types => route.keys.set_field("response_headers", "Content-Type", media_type),
        Some(media_type) if media_type != "application/octet-stream".into() => {
            // nginx has no type for Markdown, so configs show it as text in this way.
            let may_be_markdown =
                scope.location().is_some_and(|location| location.args.iter().any(|arg| arg.contains("md")));
            let types = ["application/octet-stream"].into_iter().chain(may_be_markdown.then_some("text/markdown"));
            let fields = [("set", Some(media_type.into())), ("types", Some(Item::list(types)))];
            route.keys.set_field("response_headers", "Content-Type", Item::inline(fields));
        }
        _ => {}
    }
    trace
        .server
        .notes
        .add("Files get Turnpike's media types, with `charset=utf-8` for text and a gzip coding for .svgz.");
    if scope.flag("gzip_static") == Some(false) {
        route.keys.set("precompressed", false);
    }
    if let Some(line) = scope.unless_off("disable_symlinks") {
        route.keys.set("symlinks", "inside");
        trace.server.notes.add_at(line, "links that stay inside the root are followed");
    }
    if let Some(line) =
        scope.unless_off("charset").filter(|line| !line.arg(0).replace('-', "").eq_ignore_ascii_case("utf8"))
    {
        for (ext, media_type) in [("html", "text/html"), ("htm", "text/html"), ("txt", "text/plain")] {
            route.keys.set_field("mime_types", ext, format!("{media_type}; charset={}", line.arg(0)));
        }
    }
}
