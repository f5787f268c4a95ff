//! Turns the rules of a server into its list of routes.

use super::{
    Section, comments,
    hoist::has_app,
    matchers::{self, Matchers},
    placeholders::{self, Captures},
    simplify,
};
use crate::{
    condition::{Condition, Facts, Subject},
    findings::Problem,
    pattern::{self, Form, Pattern},
    route::{GUARDS, Route, Rule},
    table::{Item, Table},
    trace::Server,
    value::Part,
};

pub(super) fn of(server: &Server, mut rules: Vec<Rule>) -> Vec<Section> {
    simplify::join_file_searches(&mut rules);
    rules.iter_mut().for_each(simplify::drop_idle_keys);
    simplify::drop_shadowed(&mut rules);
    simplify::unguard_internal(&mut rules);
    simplify::drop_redundant(&mut rules);
    let (mut routes, mut remaining, mut commented) = (Vec::<Section>::new(), Facts::new(), Vec::new());
    for (index, rule) in rules.iter().enumerate() {
        let mut route = section(server, rule, &remaining, &rules[index + 1..]);
        if let Some(location) = rule.location.filter(|location| !commented.contains(&&location.position)) {
            commented.push(&location.position);
            route.comments = comments(location);
        }
        if !rule.route.keys.has("try_next") {
            remaining = remaining.without(&rule.conditions);
        }
        routes.push(route);
    }
    tidy(server, &mut routes);
    mark_exceptions(&rules, &mut routes);
    // The route after one with `try_next` keeps its matchers, which show that the two belong together.
    let mut follows_try_next = false;
    routes.dedup_by(|later, earlier| {
        let is_absorbed = !follows_try_next && absorb(earlier, later);
        follows_try_next = !is_absorbed && earlier.keys.has("try_next");
        is_absorbed
    });
    routes
}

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
        || route.keys.has("php") && !route.keys.has("rewrite") && !guards_path_info(rule, later);
    let matchers =
        Matchers::new(remaining, allows_path_info).choose(&rule.conditions, capture.as_ref(), stripped.as_deref());
    let matchers = matchers.unwrap_or_else(|| {
        route = refused("this needs two matchers of one kind, and a route has one; join its conditions by hand");
        let on_path: Vec<_> =
            rule.conditions.iter().filter(|it| it.pattern_for(&Subject::Path).is_some()).cloned().collect();
        Matchers::new(remaining, true).choose(&on_path, None, None).unwrap_or_default()
    });
    route.keys.0.extend(matchers.0);
    Section { keys: route.keys, problems: route.problems, comments: Vec::new() }
}

/// Whether a later rule guards a URL such as `/a.php/b`, which a `path` for this rule's `/a.php` would take from it.
fn guards_path_info(rule: &Rule, later: &[Rule]) -> bool {
    let guards = |rule: &Rule| rule.route.keys.only(&GUARDS);
    let is_stricter = |other: &&Rule| {
        other.route.refusal().is_some() || guards(other) != Table::default() && guards(other) != guards(rule)
    };
    let patterns = rule.conditions.iter().filter_map(|it| it.pattern_for(&Subject::Path));
    let mut below = patterns.filter_map(|pattern| match pattern.form() {
        Form::Exact(path) => Some([Condition::path(Pattern::prefix(format!("{path}/")))]),
        _ => None,
    });
    below.any(|below| later.iter().filter(is_stricter).any(|other| other.facts.allows(&below)))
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

/// Adds a route to the one before it, if they differ only in the values of one matcher.
fn absorb(earlier: &mut Section, later: &Section) -> bool {
    let mut differing = earlier.keys.0.iter().filter(|(key, item)| later.keys.0.get(key) != Some(item));
    let (Some((key, own)), None) = (differing.next(), differing.next()) else { return false };
    let Some(other) = later.keys.0.get(key).filter(|_| earlier.keys.0.len() == later.keys.0.len()) else {
        return false;
    };
    let is_list = |item: &Item| item.field("all").is_none();
    if matches!(key.0, "not" | "not_client")
        || !matchers::KEYS.contains(&key.0)
        || key.0 == "exists"
        || !is_list(own)
        || !is_list(other)
    {
        return false;
    }
    if earlier.problems != later.problems || key.0 == "prefix" && earlier.keys.has("strip_prefix") {
        return false;
    }
    let (key, list) = (key.clone(), Item::List([own.items(), other.items()].concat()));
    earlier.keys.0.insert(key, list);
    earlier.comments.extend(later.comments.iter().cloned());
    true
}

/// Turnpike refuses a guard that an earlier route with `try_next` serves files past, unless that route turns a guard off
/// to show that it is meant to. `routes` has one route for each rule.
fn mark_exceptions(rules: &[Rule], routes: &mut [Section]) {
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.route.keys.has("try_next")) {
        let own = &routes[index].keys;
        let is_passed = |(later, route): (&Rule, &Section)| {
            (later.route.refusal().is_some() || is_guarded(route) && route.keys.only(&GUARDS) != own.only(&GUARDS))
                && route.keys.only(&matchers::KEYS) != own.only(&matchers::KEYS)
                && (rule.conditions.is_empty() || rule.facts.allows(&later.conditions))
        };
        if rules.iter().zip(&*routes).skip(index + 1).any(is_passed) {
            let keys = &mut routes[index].keys;
            GUARDS.into_iter().find(|guard| !keys.has(guard)).inspect(|guard| keys.set(guard, false));
        }
    }
}

fn is_guarded(route: &Section) -> bool {
    route.keys.only(&GUARDS).0.values().any(|item| *item != false.into())
        || Route { keys: route.keys.only(&["respond"]), problems: Vec::new() }.refusal().is_some()
}

/// Takes out what matters only with routes that this site does not have.
fn tidy(server: &Server, routes: &mut [Section]) {
    let last_guarded =
        routes.iter().rposition(|route| is_guarded(route) && route.keys.only(&matchers::KEYS) != Table::default());
    let for_apps: Vec<_> =
        routes.iter().filter(|route| has_app(&route.keys)).flat_map(|route| route.keys.0.keys().cloned()).collect();
    for (index, route) in routes.iter_mut().enumerate() {
        // `allow = false` lets a route for a type of file open a part of a guarded directory.
        let may_open = (route.keys.has("regex") || route.keys.has("ext")) && last_guarded > Some(index);
        if route.keys.get("allow") == Some(&false.into()) && !may_open {
            route.keys.remove("allow");
        }
        // Where no app can have set a header, adding it is the same as setting it.
        for (_, item) in
            route.keys.0.iter_mut().filter(|(key, _)| key.0 == "response_headers" && !for_apps.contains(key))
        {
            if let Some(value) = item.field("add").filter(|_| item.field("errors").is_none()) {
                *item = value.clone();
            }
        }
    }
    if last_guarded.is_some() {
        server.notes.add(
            "A guard also covers the other URLs of what it protects, such as a script's path with PATH_INFO, another letter \
             case for an app, or a file below it that a route for a file type would serve.",
        );
    }
    if routes.iter().any(|route| route.keys.has("fallback")) {
        server.notes.add("A missing script, style sheet or image gets 404, and not the `fallback` page.");
    }
}
