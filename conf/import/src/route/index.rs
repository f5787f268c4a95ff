//! The jump from a directory to its index, which may lead to another location.

use std::cell::Cell;

use super::{
    GUARDS, Missing, Outcome, Route, Rule, Translator,
    jumps::is_file_test,
    merge::{join, may_name_script},
};
use crate::{
    condition::{Condition, Subject},
    findings::Problem,
    pattern::{self, Pattern},
    table::{Item, Table},
    trace::{Branch, Entry, explore},
    value::Value,
};

/// The most directories whose index script is listed in `entry_points`.
const MAX_ENTRY_POINTS: usize = 8;

impl<'a> Translator<'a, '_> {
    /// Follows the jump from a directory to its index. If that runs a script, `own` becomes a `php` route. Returns the
    /// rules for the directories whose index nginx treats in another way.
    pub(super) fn index_rules(&self, own: &mut Rule<'a>, outcome: &Outcome<'a>) -> Vec<Rule<'a>> {
        // Whether a rewrite keeps some directory's index script from running.
        let is_diverted = Cell::new(false);
        let probe = |name: &String| {
            let branches = explore(self.server, &own.facts, &outcome.request, |trace| {
                let (uri, args) = (trace.request.uri.clone(), trace.request.args.clone());
                let is_directory = trace.compare(&uri, &Pattern::builtin("/$").into(), true) == Some(true);
                trace.request.is_index = true;
                let index = uri.join(&**name);
                let route =
                    is_directory.then(|| self.follow(trace, Missing::Jump(Entry::Uri(index.clone(), args))).route);
                is_diverted.update(|seen| seen || is_directory && name.ends_with(".php") && trace.request.uri != index);
                // nginx jumps only if the index exists. A route for another file would not check that.
                route.filter(|_| trace.request.uri == index)
            });
            kept(own, branches)
        };
        let script = outcome.index.iter().find(|name| name.ends_with(".php")).map(|name| (name, probe(name)));
        let may_run = |rule: &Rule| rule.route.has_app() || rule.route.problems != outcome.route.problems;
        let script = script.filter(|(_, rules)| rules.iter().any(may_run));
        let page = || outcome.index.iter().find(|name| !name.ends_with(".php")).map(|name| (name, probe(name)));
        let found = script.or_else(page);
        if is_diverted.get() {
            self.server.notes.add("An index script that a rewrite leads away from counts as missing.");
            drop_scripts(&mut own.route.keys, &outcome.index);
        }
        let Some((name, mut rules)) = found else { return Vec::new() };

        let unclear = rules.iter().flat_map(|rule| &rule.route.problems).filter(|it| !own.route.problems.contains(it));
        let unclear: Vec<_> = unclear.map(|problem| Problem { is_guard: false, ..problem.clone() }).collect();
        own.route.problems.extend(unclear);
        let scripts: Vec<_> = rules.iter().filter(|rule| rule.route.keys.has("php")).collect();
        let is_general = scripts.len() == rules.len() && !is_diverted.get() && !may_name_script(&own.facts);
        let listed = |rule: &&Rule| pattern::texts(&rule.facts.clauses(&Subject::Path), MAX_ENTRY_POINTS);
        let listed: Option<Vec<_>> = if is_general { None } else { scripts.iter().map(listed).collect() };
        if let Some(script) = scripts.last().map(|rule| rule.route.clone())
            // A route for files has no place for a query that a rewrite has changed.
            && outcome.request.args == Value::query()
            && (is_general || listed.is_some() && !own.route.keys.has("rewrite"))
            && let Some(mut route) = join(&own.route, &script)
        {
            route.keys.set("front_controller", false);
            if is_diverted.get() {
                route.keys.set("index", Item::list(outcome.index.clone()));
                route.keys.remove("php_index");
            }
            if let Some(dirs) = listed {
                route.keys.set("entry_points", Item::list(dirs.concat().into_iter().map(|dir| dir + name)));
            }
            own.route = route;
            rules.retain(|rule| rule.route != script);
        }
        let looks =
            |route: &Route| route.keys.only(&[&GUARDS[..], &["root", "response_headers", "cache_control"]].concat());
        let is_alike = |route: &Route| !route.has_app() && looks(route) == looks(&outcome.route);
        rules.retain(|Rule { route, .. }| !(route.keys.has("root") && is_alike(route)));
        if !rules.is_empty() && outcome.index.first() != Some(name) {
            self.server
                .notes
                .add(format!("In some directories, {name} is tried before the names that `index` lists first."));
        }
        for rule in &mut rules {
            rule.conditions.retain(|condition| !is_file_test(condition));
            if rule.route.keys.has("php") {
                self.server
                    .notes
                    .add(format!("Some directories with only {name} are not found without their final slash."));
            }
            if rule.route.keys.has("root") {
                rule.route.try_next();
            } else {
                self.server
                    .notes
                    .add(format!("A directory's {name} is routed as a path of its own even if there is no such file."));
            }
        }
        rules.into_iter().map(|rule| own.narrowed(rule)).collect()
    }
}

/// Returns a rule for each branch that has a route. It must leave out the requests of the earlier branches that have
/// none, and is dropped too if no single condition does that.
fn kept<'a>(own: &Rule<'a>, branches: Vec<Branch<Option<Route>>>) -> Vec<Rule<'a>> {
    let (mut rules, mut dropped) = (Vec::new(), Vec::<Vec<Condition>>::new());
    for Branch { mut conditions, facts, result } in branches {
        let Some(route) = result else {
            dropped.push(conditions);
            continue;
        };
        let mut leave_out = |earlier: &Vec<Condition>| {
            let mut opposites = earlier.iter().map(|condition| condition.is(false));
            !own.facts.with(&conditions).allows(earlier)
                || opposites.find(|it| facts.implies(std::slice::from_ref(it))).map(|it| conditions.push(it)).is_some()
        };
        if dropped.iter().all(&mut leave_out) {
            rules.push(Rule { conditions, facts, route, ..own.clone() });
        }
    }
    rules
}

/// Takes the scripts out of `index`, so that a front controller that joins the route later does not run them.
fn drop_scripts(keys: &mut Table, names: &[String]) {
    let pages: Vec<_> = names.iter().filter(|name| !name.ends_with(".php")).cloned().collect();
    keys.set("index", if pages.is_empty() { false.into() } else { Item::list(pages) });
}
