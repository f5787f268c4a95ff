//! Removes the rules that a person would not have written.

use crate::{
    condition::Condition,
    pattern::Pattern,
    route::{MAX_CANDIDATES, Route, Rule},
    table::Item,
    value::{Part, Value},
};

/// A rule stays if more later ones than this share its requests, so that a `map` of many bots takes no cubic time.
const MAX_OVERLAPS: usize = 6;

/// Removes the keys that have no effect on a rule's requests.
pub(super) fn drop_idle_keys(rule: &mut Rule) {
    if !rule.route.has_app() && !rule.route.keys.has("try_next") {
        rule.route.keys.remove("max_body");
    }
    let keys = &mut rule.route.keys;
    if let Some(Item::Template(target)) = keys.get("rewrite")
        && let Some(path) = target.constant().filter(|path| !path.contains(['?', '%']))
        && !keys.has("php")
        && rule.facts.implies(&[Condition::path(Pattern::exact(path))])
    {
        keys.remove("rewrite");
    }
    if keys.get("index") != Some(&false.into()) {
        return;
    }
    // A name with an extension is taken to be no directory's.
    let may_be_directory = rule.facts.allows(&[Condition::path(Pattern::builtin(r"/[^./]*$"))]);
    if !may_be_directory {
        keys.remove("index");
    }
    let tries_only_path = keys.get("try_files") == Some(&Item::List(vec![Value::path().into()]));
    if tries_only_path && !(may_be_directory && keys.has("php")) {
        keys.remove("try_files");
    }
}

/// Joins a rule with `try_next` and the one after it into one `try_files`, if they differ only in the files that they try.
pub(super) fn join_file_searches(rules: &mut Vec<Rule>) {
    const SEARCH: [&str; 4] = ["try_files", "try_next", "rewrite", "index"];
    rules.dedup_by(|later, earlier| {
        let is_pair = earlier.route.keys.has("try_next")
            && earlier.conditions == later.conditions
            && earlier.route.equals_but_for(&later.route, &SEARCH);
        let lists = is_pair.then(|| tried_files(&earlier.route).zip(tried_files(&later.route))).flatten();
        let tried = lists.map(|(first, second)| [first, second].concat());
        let Some(tried) = tried.filter(|tried| tried.len() <= MAX_CANDIDATES) else { return false };
        earlier.route = later.route.clone();
        let keys = &mut earlier.route.keys;
        keys.remove("rewrite");
        keys.set("try_files", Item::List(tried));
        keys.set("index", false);
        true
    });
}

/// Returns the files that a route tries, in terms of the client's path, unless it takes directories or has an app.
fn tried_files(route: &Route) -> Option<Vec<Item>> {
    let (keys, only_path) = (&route.keys, [Value::path().into()]);
    let tried = match (keys.get("try_files")?.items(), keys.get("rewrite")) {
        (tried, None) => tried,
        (tried, Some(target)) if tried == only_path => target.items(),
        _ => return None,
    };
    let is_file = |item: &Item| {
        let Item::Template(path) = item else { return false };
        let is_plain = |part: &Part| matches!(part, Part::Text(text) if !text.contains(['?', '%']));
        let variables: Vec<_> = path.parts().iter().filter(|part| !is_plain(part)).collect();
        variables == [&Part::Tail(String::new())] && !path.ends_with("/")
    };
    (!route.has_app() && !keys.has("fallback") && tried.iter().all(is_file)).then(|| tried.to_vec())
}

/// Drops the rules that a test for a file, or the jump to an index, has left with nothing to do.
pub(super) fn drop_shadowed(rules: &mut Vec<Rule>) {
    rules.dedup_by(|later, earlier| {
        let route = &mut earlier.route;
        if !route.keys.has("try_next") {
            let is_shadowed = earlier.conditions.iter().all(|own| later.conditions.contains(own));
            route.problems.extend(later.route.problems.extract_if(.., |_| is_shadowed));
            route.problems.sort();
            route.problems.dedup();
            return is_shadowed;
        }
        // A missing file gets 404 anyway, and a route that said so would be a guard on the file's other URLs.
        let says_404 = later.conditions == earlier.conditions && later.route.refusal() == Some(404);
        let is_idle = says_404 && later.route.problems.is_empty();
        if is_idle {
            route.keys.remove("try_next");
        }
        is_idle
    });
    // The two sides of a test for a file may each have the same rule, with others between them.
    for index in (0..rules.len()).rev() {
        let Rule { conditions, route, .. } = &rules[index];
        let takes_all = |earlier: &Rule| {
            earlier.conditions.iter().all(|own| conditions.contains(own)) && !earlier.route.keys.has("try_next")
        };
        if route.problems.is_empty() && rules[..index].iter().any(takes_all) {
            rules.remove(index);
        }
    }
}

/// Drops each rule whose requests would get the same route from later rules, or 404 from none.
pub(super) fn drop_redundant(rules: &mut Vec<Rule>) {
    for index in (0..rules.len()).rev() {
        let (rule, later) = (&rules[index], &rules[index + 1..]);
        let is_404 = is_plain_404(&rule.route) && rules.len() > 1;
        // `index` makes no difference to a request that names a script.
        let names_script = rule.route.keys.has("php")
            && !rule.route.keys.has("rewrite")
            && rule.facts.implies(&[Condition::path(Pattern::builtin(r"\.php(/|$)"))]);
        let is_same =
            |other: &Rule| other.route.equals_but_for(&rule.route, if names_script { &["index"] } else { &[] });
        if !is_404 && !later.iter().any(is_same) {
            continue;
        }
        let mut rest = rule.facts.clone();
        let mut is_redundant = is_404;
        let mut overlaps = 0;
        for other in later {
            if !rest.allows(&other.conditions) {
                continue;
            }
            overlaps += 1;
            if overlaps > MAX_OVERLAPS {
                is_redundant = false;
                break;
            }
            if !is_same(other) || rest.implies(&other.conditions) {
                is_redundant = is_same(other);
                break;
            }
            rest = rest.without(&other.conditions);
        }
        if is_redundant {
            rules.remove(index);
        }
    }
}

/// Whether a route does what Turnpike does if no route matches.
fn is_plain_404(route: &Route) -> bool {
    let is_inherited = |name| matches!(name, "respond" | "error_log" | "log_format" | "access_log");
    route.keys.get("respond") == Some(&404.into())
        && route.problems.is_empty()
        && route.keys.0.keys().all(|key| is_inherited(key.0))
}

/// Turns the rule for an `internal` script or fallback into an exception on the later rules. A route that refused its
/// URL would be a guard, and so would refuse every request that the file answers.
pub(super) fn unguard_internal(rules: &mut Vec<Rule>) {
    let targets: Vec<_> = rules.iter().filter_map(|rule| answering_file(&rule.route)).collect();
    let covers_target =
        |rule: &Rule| targets.iter().any(|path| rule.facts.allows(&[Condition::path(Pattern::exact(path))]));
    while let Some(index) =
        rules.iter().position(|rule| rule.is_internal && rule.conditions.len() == 1 && covers_target(rule))
    {
        let outside = rules.remove(index).conditions[0].is(false);
        rules[index..].iter_mut().for_each(|rule| rule.conditions.push(outside.clone()));
    }
}

/// Returns the path of the one file that answers for other paths on a route.
fn answering_file(route: &Route) -> Option<String> {
    let named =
        ["rewrite", "fallback", "front_controller"].into_iter().find_map(|name| match route.keys.get(name)? {
            Item::Text(path) => Some(path.clone()),
            Item::Template(target) => {
                target.leading_text().split_inclusive(".php").next()?.split('?').next().map(str::to_owned)
            }
            _ => None,
        });
    named.or_else(|| route.keys.has("php").then(|| "/index.php".into())).filter(|_| route.keys.has("root"))
}
