//! What `try_files` and directories do differently under an `alias`.

use crate::{
    nginx::{Scope, Selector},
    pattern::Pattern,
    trace::{Entry, Trace},
    value::Value,
};

/// Adapts the candidates to an `alias` that stands for the whole path. An empty one names the alias itself.
pub(super) fn candidates(trace: &mut Trace, mut candidates: Vec<Value>) -> Vec<Value> {
    let names_alias = |candidate: &Value| matches!(candidate.constant(), Some("" | "/"));
    match alias_location(trace) {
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

/// Returns the jump to the last argument of `try_files`. Under an `alias`, nginx takes the location's prefix off one with
/// a variable, as it does off a candidate. Configs therefore write that prefix twice.
pub(super) fn fallback(trace: &mut Trace, target: &str) -> Entry {
    let prefix = alias_location(trace).and_then(Selector::literal).filter(|_| target.contains('$'));
    match (trace.entry(target), prefix) {
        (Entry::Uri(path, query), Some(prefix)) if path.leading_text().starts_with(prefix) => {
            Entry::Uri(path.strip_prefix(prefix).unwrap_or(path), query)
        }
        (entry, _) => entry,
    }
}

/// Returns the URL to which nginx redirects if a URI with no final slash stands for a `path` with one, as `/a` does in
/// `location /a { alias /b/; }`. Turnpike would send the index, whose relative links would then be wrong.
pub(super) fn bare_directory(trace: &mut Trace, path: &Value, candidates: &[Value]) -> Option<Value> {
    let (uri, slash) = (trace.request.uri.clone(), Pattern::builtin("/$"));
    let takes_directories = alias_location(trace).is_some() && candidates.iter().any(|it| it.ends_with("/"));
    let dir = Pattern::exact(path.leading_text());
    let is_bare = takes_directories
        && (path.leading_text().is_empty() || path.leading_text().ends_with('/'))
        && trace.compare_all(&[(&uri, &slash, false), (path, &dir, true)]) == Some(true);
    is_bare.then(|| uri.join("/").with_query("?", &trace.request.args))
}

/// Returns the selector of the location whose `alias` is in force.
fn alias_location<'a>(trace: &Trace<'a, '_>) -> Option<Selector<'a>> {
    let level = trace.request.scope.nearest(&["root", "alias"]).filter(|level| !level.own("alias").is_empty());
    level.and_then(Scope::location).map(Selector::of)
}
