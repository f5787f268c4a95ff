//! What `try_files` does differently under an `alias`.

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

/// Returns the selector of the location whose `alias` is in force.
fn alias_location<'a>(trace: &Trace<'a, '_>) -> Option<Selector<'a>> {
    let level = trace.request.scope.nearest(&["root", "alias"]).filter(|level| !level.own("alias").is_empty());
    level.and_then(Scope::location).map(Selector::of)
}
