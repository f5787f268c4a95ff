//! Drops the rules that no request reaches, and those without which each request would be treated the same.

use super::{guards::is_guarded, idle::runs_only_scripts, remainder};
use crate::{
    condition::{Condition, Facts},
    pattern::StartIndex,
    route::{Route, Rule},
};

/// A rule stays if more later ones than this share its requests, so that a `map` of many bots takes no cubic time.
const MAX_OVERLAPS: usize = 12;
/// A rule stays if the later ones split its requests into more cases than this.
const MAX_CASES: usize = 16;
/// The settings that a script's response does not depend on.
const FOR_FILES: [&str; 3] = ["index", "cache_control", "mime_types"];
/// The settings that play no part in whether a route with `try_next` passes a request on.
const FOR_RESPONSES: [&str; 8] = [
    "response_headers",
    "cache_control",
    "mime_types",
    "compress",
    "max_rate",
    "max_rate_after",
    "access_log",
    "log_format",
];

/// Drops the rules that a test for a file, or the jump to an index, has left with nothing to do.
pub(super) fn drop_shadowed(rules: &mut Vec<Rule>) {
    rules.dedup_by(|later, earlier| {
        let (is_shadowed, route) = (is_within(later, earlier), &mut earlier.route);
        if !route.keys.has("try_next") {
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
}

/// Drops the rules whose requests earlier ones have all taken. The two sides of a test for a file may each have the same
/// rule, with others between them.
pub(super) fn drop_unreachable(rules: &mut Vec<Rule>) {
    let (mut kept, mut remaining, mut unrefused) = (Vec::<Rule>::new(), Facts::new(), Facts::new());
    let mut by_start = StartIndex::default();
    for rule in std::mem::take(rules) {
        let takes_all = |earlier: &Rule| is_within(&rule, earlier) && !earlier.route.keys.has("try_next");
        let has_failed = |earlier: &Rule| {
            rule.route.keys.has("try_next")
                && earlier.route == rule.route
                && remaining.with(&rule.conditions).implies(&earlier.conditions)
        };
        // Any other guard that an open route has made unreachable stays, so that `check` reports it.
        let reach = if is_guarded(&rule.route.keys) { &unrefused } else { &remaining };
        let mut earlier = by_start.overlapping(rule.start()).into_iter().map(|index| &kept[index]);
        if earlier.any(|it| takes_all(it) || has_failed(it)) || !reach.allows(&rule.conditions) {
            // Its problems move to the route that refuses its requests.
            let refuses =
                |earlier: &&mut Rule| earlier.route.refusal().is_some() && earlier.facts.allows(&rule.conditions);
            if rule.route.problems.is_empty() {
                continue;
            } else if let Some(Rule { route, .. }) = kept.iter_mut().rfind(refuses) {
                route.problems.extend(rule.route.problems);
                route.problems.sort();
                route.problems.dedup();
                continue;
            }
        }
        remaining = remainder(remaining, &rule);
        if rule.route.refusal().is_some() {
            unrefused = unrefused.without(&rule.conditions);
        }
        by_start.insert(rule.start(), kept.len());
        kept.push(rule);
    }
    *rules = kept;
}

/// Whether `rule` has all the conditions of `other`.
fn is_within(rule: &Rule, other: &Rule) -> bool {
    other.conditions.iter().all(|condition| rule.conditions.contains(condition))
}

/// Drops each rule whose requests would get the same route from later rules, or 404 from none.
pub(super) fn drop_redundant(rules: &mut Vec<Rule>) {
    // Going backwards keeps the facts of each rule true until its turn: only a dropped earlier rule adds requests.
    let (mut has_gained, mut is_kept) = (vec![false; rules.len()], vec![true; rules.len()]);
    let (by_start, mut count) = (rules.iter().map(Rule::start).collect::<StartIndex>(), rules.len());
    for index in (0..rules.len()).rev() {
        let rule = &rules[index];
        let ignored: &[_] = match rule.route.keys.has("index") {
            _ if runs_only_scripts(rule) => &FOR_FILES,
            // `idle` has removed the key, since none of the requests is for a directory.
            false => &["index"],
            true => &[],
        };
        let may_be_unmatched = is_plain_404(&rule.route) && count > 1;
        let requests = Requests { rule, facts: rule.facts.clone(), ignored, may_be_unmatched };
        let mut near = by_start.overlapping(rule.start());
        near.retain(|&other| is_kept[other]);
        if let Some(heirs) = requests.heirs(rules, &near, index) {
            heirs.into_iter().for_each(|heir| has_gained[heir] = true);
            (is_kept[index], count) = (false, count - 1);
        }
    }
    let mut remaining = Facts::new();
    for (index, mut rule) in std::mem::take(rules).into_iter().enumerate().filter(|(index, _)| is_kept[*index]) {
        if has_gained[index] {
            rule.facts = remaining.with(&rule.conditions);
        }
        remaining = remainder(remaining, &rule);
        rules.push(rule);
    }
}

/// Takes a condition from a rule if the requests that it then gains would have got the same route further down. This
/// undoes the product of an `if` with the branches that do not depend on it, as the "expand" step of a logic minimizer
/// does, and leaves those later rules unreachable.
pub(super) fn widen(rules: &mut [Rule]) {
    let (mut remaining, by_start) = (Facts::new(), rules.iter().map(Rule::start).collect::<StartIndex>());
    for index in 0..rules.len() {
        for at in (0..rules[index].conditions.len()).rev() {
            let mut wider = rules[index].clone();
            let dropped = [wider.conditions.remove(at).is(false)];
            // Without a later rule to replace, the condition may as well stay and say what the route is for.
            let replaces =
                |later: &Rule| later.route == wider.route && (is_within(later, &wider) || is_within(&wider, later));
            let near = if wider.conditions.is_empty() { Vec::new() } else { by_start.overlapping(wider.start()) };
            if !near.iter().any(|&other| other > index && replaces(&rules[other])) {
                continue;
            }
            wider.facts = remaining.with(&wider.conditions);
            let gain =
                Requests { rule: &wider, facts: wider.facts.with(&dropped), ignored: &[], may_be_unmatched: false };
            if wider.facts.allows(&dropped) && gain.heirs(rules, &near, index).is_some() {
                rules[index] = wider;
            }
        }
        remaining = remainder(remaining, &rules[index]);
    }
}

/// Some requests of a rule, and what counts as the same treatment of them.
struct Requests<'r, 'a> {
    rule: &'r Rule<'a>,
    facts: Facts,
    /// The keys that make no difference to them.
    ignored: &'static [&'static str],
    /// Whether it is the same if no route matches.
    may_be_unmatched: bool,
}

impl Requests<'_, '_> {
    /// Returns the indices of the rules that these requests meet if they pass the one at `index`, provided that those
    /// treat all of them the same. `near` has the indices of all rules that may match one of them.
    fn heirs(&self, rules: &[Rule], near: &[usize], index: usize) -> Option<Vec<usize>> {
        let earlier = near.iter().filter(|&&at| at < index).map(|&at| &rules[at]);
        let later = near.iter().filter(|&&at| at > index).map(|&at| (at, &rules[at]));
        let is_same = |other: &Rule| other.route.equals_but_for(&self.rule.route, self.ignored);
        if !self.may_be_unmatched && !later.clone().any(|(_, other)| is_same(other)) {
            return None;
        }
        // A search for a file that an earlier rule has already made in vain passes the request on again.
        let is_in_vain = |other: &Rule| {
            let has_failed = |earlier: &Rule| {
                is_within(self.rule, earlier) && earlier.route.equals_but_for(&other.route, &FOR_RESPONSES)
            };
            other.route.keys.has("try_next") && earlier.clone().any(has_failed)
        };
        // The requests that no later rule has taken yet, as a disjunction.
        let (mut cases, mut heirs) = (vec![self.facts.clone()], Vec::new());
        for (at, other) in later {
            if !cases.iter().any(|case| case.allows(&other.conditions)) {
                continue;
            }
            heirs.push(at);
            if heirs.len() > MAX_OVERLAPS || cases.len() > MAX_CASES {
                return None;
            } else if is_same(other) {
                cases = cases.iter().flat_map(|case| subtract(case, &other.conditions)).collect();
            } else if !is_in_vain(other) {
                return None;
            }
            if cases.is_empty() {
                return Some(heirs);
            }
        }
        self.may_be_unmatched.then_some(heirs)
    }
}

/// Returns the requests that fail some condition, with one case for each condition that can be the first to fail.
/// `Facts::without` would be shorter, but nothing can be proved from it if the conditions have different subjects.
fn subtract(facts: &Facts, conditions: &[Condition]) -> Vec<Facts> {
    if !facts.allows(conditions) {
        return vec![facts.clone()];
    }
    let failing = |(index, condition): (usize, &Condition)| {
        let (before, failure) = (facts.with(&conditions[..index]), [condition.is(false)]);
        before.allows(&failure).then(|| before.with(&failure))
    };
    conditions.iter().enumerate().filter_map(failing).collect()
}

/// Whether a route does what Turnpike does if no route matches.
fn is_plain_404(route: &Route) -> bool {
    let is_inherited = |name| matches!(name, "respond" | "error_log" | "log_format" | "access_log");
    route.keys.get("respond") == Some(&404.into())
        && route.problems.is_empty()
        && route.keys.0.keys().all(|key| is_inherited(key.0))
}
