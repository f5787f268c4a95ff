//! `root`, `alias` and `try_files`.

use super::{Action, Missing, Route, Translator, alias, file_settings, give_up};
use crate::{
    condition::{Condition, Test},
    findings::Problem,
    table::Item,
    trace::{Ending, Entry, Trace, has_groups},
    value::{Part, Value},
};

/// Turnpike's limit on the length of `try_files`.
pub const MAX_CANDIDATES: usize = 16;
pub(super) const CIRCLE: &str = "Where `try_files` goes round in a circle, the response is 404 (nginx: 500).";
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
            None => match alias::fallback(trace, last) {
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
        let candidates = candidates.map(|candidates| alias::candidates(trace, candidates));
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
        if let Some(to) =
            alias::bare_directory(trace, &path, &candidates).or_else(|| moved_directory(trace, &candidates))
        {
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
        let index = if tries_directories { file_settings::add_index(trace, route) } else { Vec::new() };
        file_settings::add(trace, route);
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
                self.server.notes.add(CIRCLE);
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

/// Returns the URL to which nginx redirects if a rewrite has led to a directory's name. Turnpike would add the slash to
/// the client's own path.
fn moved_directory(trace: &mut Trace, candidates: &[Value]) -> Option<Value> {
    let with_slash = trace.request.uri.clone().join("/");
    let name = trace.request.uri.constant()?.rsplit('/').next()?;
    let may_be_directory = !name.is_empty() && !name.contains('.') && candidates.contains(&with_slash);
    let dir = trace.filename().filter(|_| may_be_directory)?.constant()?.to_owned();
    let names = file_settings::add_index(trace, &mut Route::default());
    let has_index = names.iter().any(|name| trace.meets(Condition::new(Test::Exists(format!("{dir}/{name}")))));
    has_index.then(|| with_slash.with_query("?", &trace.request.args))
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
