//! Turns the rules of a server into its list of routes.

mod comments;
mod guards;
mod idle;
mod lists;
mod redundant;
mod searches;

use self::comments::Commented;
pub(super) use self::idle::skips_errors;
use super::{
    Section,
    placeholders::{self, Captures},
};
use crate::{
    condition::{Facts, Subject},
    findings::{Notes, Problem},
    matchers::Matchers,
    pattern::{self, Pattern},
    route::{Route, Rule},
    table::{Item, Table},
    trace::Server,
    value::Part,
};

/// A route with its matchers, and the rules that it stands for.
struct Draft<'r, 'a> {
    section: Section,
    rules: Vec<&'r Rule<'a>>,
}

pub(super) fn of<'a>(server: &Server<'a>, mut rules: Vec<Rule<'a>>) -> Vec<Section> {
    let commented = Commented::new(server, &rules);
    simplify(&mut rules, server.notes);

    // Each route's matchers rely on the routes above it, so the order is final from here on.
    let (mut drafts, mut remaining, mut takes_rest) = (Vec::new(), Facts::new(), false);
    for (index, (rule, comments)) in rules.iter().zip(commented.place(&rules)).enumerate() {
        let is_last = index + 1 == rules.len() && !rule.route.keys.has("try_next");
        takes_rest = is_last && remaining.implies(&rule.conditions);
        let section = Section { comments, ..section(server, rule, &remaining, &rules[index + 1..]) };
        drafts.push(Draft { section, rules: vec![rule] });
        remaining = remainder(remaining, rule);
    }
    guards::drop_idle_exceptions(&mut drafts, server.notes);
    lists::join(&mut drafts);
    guards::mark_exceptions(&mut drafts);

    let mut routes: Vec<_> = drafts.into_iter().map(|draft| draft.section).collect();
    for Section { keys, comments, .. } in &mut routes {
        placeholders::tidy(keys);
        idle::drop_front_controller(keys);
        let mut seen = foldhash::HashSet::default();
        comments.retain(|text| seen.insert(text.clone()));
    }
    routes.last_mut().into_iter().for_each(|last| last.takes_rest = takes_rest);
    set_unshared_headers(&mut routes);
    if routes.iter().any(|route| route.keys.has("fallback")) {
        server.notes.add("A missing script, style sheet or image gets 404, and not the `fallback` page.");
    }
    routes
}

/// Shortens and reorders the rules. Each step leaves every request treated as it was.
fn simplify(rules: &mut Vec<Rule>, notes: &Notes) {
    // Chains of searches can share their ends only while each search is a rule of its own.
    if rules.iter().filter(|rule| rule.route.keys.has("try_next")).count() > 2 {
        redundant::drop_shadowed(rules);
        guards::unguard_internal(rules);
        redundant::drop_redundant(rules);
    }
    searches::join(rules);
    rules.iter_mut().for_each(|rule| idle::drop_keys(rule, notes));
    redundant::drop_shadowed(rules);
    redundant::drop_unreachable(rules);
    guards::unguard_internal(rules);
    redundant::drop_redundant(rules);
    redundant::widen(rules);
    redundant::drop_unreachable(rules);
    searches::join_front_controllers(rules);
    lists::gather(rules);
}

/// Returns what is known about the requests that get past a rule.
fn remainder(before: Facts, rule: &Rule) -> Facts {
    if rule.route.keys.has("try_next") { before } else { before.without(&rule.conditions) }
}

/// Chooses a rule's matchers, and writes its templates with their groups.
fn section(server: &Server, rule: &Rule, remaining: &Facts, later: &[Rule]) -> Section {
    let refused =
        |advice| Route::untranslated(vec![Problem::guard(rule.location.unwrap_or(server.scope.block()), advice)]);
    let mut route = rule.route.clone();
    let mut stripped = stripped_prefix(&route.keys);
    if stripped.is_some() {
        route.keys.remove("rewrite");
        route.keys.set("strip_prefix", true);
    }
    placeholders::capture_path_in_query(&mut route.keys);
    if let Some(Item::Template(target)) = route.keys.get("rewrite")
        && target.split_query().1.is_some_and(|query| query.parts().contains(&Part::Tail(String::new())))
    {
        server
            .notes
            .add("A URL that a rewrite puts into a parameter is encoded once more, so the app gets it as it was sent.");
    }
    let Captures { tail_after, regexes } = Captures::of(&route.keys);
    let own_tail = || {
        let patterns = rule.conditions.iter().filter(|it| it.holds).filter_map(|it| it.pattern_for(&Subject::Path));
        let mut patterns = patterns.filter(|pattern| pattern.frame() == Some((tail_after.clone(), String::new())));
        patterns.next().cloned().or_else(|| Pattern::regex(&format!("^{}(.*)", pattern::escape(&tail_after))))
    };
    let capture = match (&regexes[..], tail_after.is_empty()) {
        ([], true) => None,
        ([], false) => own_tail(),
        ([only], true) => Some(only.clone()),
        _ => {
            route =
                refused("this uses the groups of two regexes, and a route has those of one; write one regex with all");
            stripped = None;
            None
        }
    };
    placeholders::spell(&mut route.keys, &tail_after);
    let allows_path_info = route.refusal().is_some()
        || route.keys.has("php") && !route.keys.has("rewrite") && !guards::guards_path_info(rule, later);
    let matchers =
        Matchers::new(remaining, allows_path_info).choose(&rule.conditions, capture.as_ref(), stripped.as_deref());
    let matchers = matchers.unwrap_or_else(|| {
        route = refused("this needs two matchers of one kind, and a route has one; join its conditions by hand");
        let on_path: Vec<_> =
            rule.conditions.iter().filter(|it| it.pattern_for(&Subject::Path).is_some()).cloned().collect();
        Matchers::new(remaining, true).choose(&on_path, None, None).unwrap_or_default()
    });
    route.keys.0.extend(matchers.0);
    let sends_files = route.keys.has("root") && !idle::runs_only_scripts(rule);
    Section { sends_files, reads_index: route.keys.has("index"), ..route.into() }
}

/// Returns the prefix, if the route's `rewrite` only removes whole segments.
fn stripped_prefix(keys: &Table) -> Option<String> {
    let Item::Template(target) = keys.get("rewrite")? else { return None };
    let [Part::Text(slash), Part::Tail(start)] = target.parts() else { return None };
    start
        .strip_suffix('/')
        .filter(|prefix| slash == "/" && !prefix.is_empty() && !prefix.contains(['*', '?', '%']))
        .map(str::to_owned)
}

/// Writes `{ add = "…" }` as a plain value for each header that no route with an app has, since only an app can have
/// set it before.
fn set_unshared_headers(routes: &mut [Section]) {
    let apps = routes.iter().filter(|route| route.keys.has_app());
    let shared: Vec<_> = apps.flat_map(|route| route.keys.only(&["response_headers"]).0.into_keys()).collect();
    let entries = routes.iter_mut().flat_map(|route| &mut route.keys.0);
    for (_, item) in entries.filter(|(key, _)| key.0 == "response_headers" && !shared.contains(key)) {
        if let Some(value) = item.field("add").filter(|_| item.field("errors").or(item.field("when")).is_none()) {
            *item = value.clone();
        }
    }
}
