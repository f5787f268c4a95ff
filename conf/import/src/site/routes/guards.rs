//! Makes up for how Turnpike's guards reach further than nginx's: they cover every URL of what they protect.

use super::Draft;
use crate::{
    condition::{Condition, Subject},
    findings::Notes,
    matchers,
    pattern::{Form, Pattern},
    route::{GUARDS, Route, Rule},
    table::{Item, Table},
};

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

/// Whether a later rule guards a URL such as `/a.php/b`, which a `path` for this rule's `/a.php` would take from it.
pub(super) fn guards_path_info(rule: &Rule, later: &[Rule]) -> bool {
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

/// Removes `allow = false`, which stands for nginx's `allow all`, except where it lets a route for a type of file open a
/// part of a guarded directory.
pub(super) fn drop_idle_exceptions(drafts: &mut [Draft], notes: &Notes) {
    let guards_part = |keys: &Table| is_guarded(keys) && keys.only(&matchers::KEYS) != Table::default();
    let last_guarded = drafts.iter().rposition(|draft| guards_part(&draft.section.keys));
    for (index, keys) in drafts.iter_mut().map(|draft| &mut draft.section.keys).enumerate() {
        let may_open = (keys.has("regex") || keys.has("ext")) && last_guarded > Some(index);
        if keys.get("allow") == Some(&false.into()) && !may_open {
            keys.remove("allow");
        }
    }
    if last_guarded.is_some() {
        notes.add(
            "A guard also covers the other URLs of what it protects, such as a script's path with PATH_INFO, another letter \
             case for an app, or a file below it that a route for a file type would serve.",
        );
    }
}

/// Turnpike refuses a guard that an earlier route with `try_next` serves files past, unless that route turns a guard off
/// to show that it is meant to.
pub(super) fn mark_exceptions(drafts: &mut [Draft]) {
    for index in 0..drafts.len() {
        let (draft, own) = (&drafts[index], &drafts[index].section.keys);
        let overlaps = |later: &Rule| {
            draft.rules.iter().any(|rule| rule.conditions.is_empty() || rule.facts.allows(&later.conditions))
        };
        let is_passed = |later: &Draft| {
            let keys = &later.section.keys;
            (keys.refusal().is_some() || is_guarded(keys) && keys.only(&GUARDS) != own.only(&GUARDS))
                && keys.only(&matchers::KEYS) != own.only(&matchers::KEYS)
                && later.rules.iter().copied().any(overlaps)
        };
        if own.has("try_next") && drafts[index + 1..].iter().any(is_passed) {
            let keys = &mut drafts[index].section.keys;
            GUARDS.into_iter().find(|guard| !keys.has(guard)).inspect(|guard| keys.set(guard, false));
        }
    }
}

pub(super) fn is_guarded(keys: &Table) -> bool {
    keys.refusal().is_some() || keys.0.iter().any(|(key, item)| GUARDS.contains(&key.0) && *item != false.into())
}
