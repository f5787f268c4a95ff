//! The jump from a directory to its index, which may lead to another location.

use super::{
    GUARDS, Missing, Outcome, Route, Rule, Translator,
    jumps::is_file_test,
    merge::{join, may_name_script},
};
use crate::{
    condition::Subject,
    findings::Problem,
    pattern::{self, Pattern},
    table::Item,
    trace::{Branch, Entry, explore},
    value::Value,
};

/// The most directories whose index script is listed in `entry_points`.
const MAX_ENTRY_POINTS: usize = 8;

impl<'a> Translator<'a, '_> {
    /// Follows the jump from a directory to its index. If that runs a script, `own` becomes a `php` route. Returns the
    /// rules for the directories whose index nginx treats in another way.
    pub(super) fn index_rules(&self, own: &mut Rule<'a>, outcome: &Outcome<'a>) -> Vec<Rule<'a>> {
        let probe = |name: &String| {
            let branches = explore(self.server, &own.facts, &outcome.request, |trace| {
                let (uri, args) = (trace.request.uri.clone(), trace.request.args.clone());
                let is_directory = trace.compare(&uri, &Pattern::builtin("/$").into(), true) == Some(true);
                trace.request.is_index = true;
                let index = uri.join(&**name);
                let route =
                    is_directory.then(|| self.follow(trace, Missing::Jump(Entry::Uri(index.clone(), args))).route);
                // nginx jumps only if the index exists. A route for another file would not check that.
                route.filter(|_| trace.request.uri == index)
            });
            let rule =
                |Branch { conditions, facts, result }| Some(Rule { conditions, facts, route: result?, ..own.clone() });
            branches.into_iter().filter_map(rule).collect::<Vec<_>>()
        };
        let script = outcome.index.iter().find(|name| name.ends_with(".php")).map(|name| (name, probe(name)));
        let may_run = |rule: &Rule| rule.route.has_app() || rule.route.problems != outcome.route.problems;
        let script = script.filter(|(_, rules)| rules.iter().any(may_run));
        let page = || outcome.index.iter().find(|name| !name.ends_with(".php")).map(|name| (name, probe(name)));
        let Some((name, mut rules)) = script.or_else(page) else { return Vec::new() };

        let unclear = rules.iter().flat_map(|rule| &rule.route.problems).filter(|it| !own.route.problems.contains(it));
        let unclear: Vec<_> = unclear.map(|problem| Problem { is_guard: false, ..problem.clone() }).collect();
        own.route.problems.extend(unclear);
        let scripts: Vec<_> = rules.iter().filter(|rule| rule.route.keys.has("php")).collect();
        let is_general = scripts.len() == rules.len() && !may_name_script(&own.facts);
        let listed = |rule: &&Rule| pattern::texts(&rule.facts.clauses(&Subject::Path), MAX_ENTRY_POINTS);
        let listed: Option<Vec<_>> = if is_general { None } else { scripts.iter().map(listed).collect() };
        if let Some(script) = scripts.last().map(|rule| rule.route.clone())
            // A route for files has no place for a query that a rewrite has changed.
            && outcome.request.args == Value::query()
            && (is_general || listed.is_some() && !own.route.keys.has("rewrite"))
            && let Some(mut route) = join(&own.route, &script)
        {
            route.keys.set("front_controller", false);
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
