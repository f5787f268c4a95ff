//! Inlines the jumps that depend on a file: to a directory's index, and to the last argument of `try_files`.
//!
//! Turnpike never routes twice. Where it can, a jump becomes part of the route's action, as a `fallback`, a `proxy` or a
//! front controller. Otherwise the route gets `try_next`, and the routes for the jump's target follow it.

use super::{
    GUARDS, Missing, Outcome, Route, Translator,
    merge::{join, may_name_script, merge},
};
use crate::{
    condition::{Condition, Facts, FileKind, Subject, Test},
    findings::Problem,
    pattern::{self, Pattern},
    syntax::Directive,
    table::Item,
    trace::{Branch, Entry, Request, explore},
    value::Value,
};

/// The most directories whose index script is listed in `entry_points`.
const MAX_ENTRY_POINTS: usize = 8;

/// A route with the conditions under which it applies. The first rule that matches wins.
#[derive(Clone)]
pub struct Rule<'a> {
    pub conditions: Vec<Condition>,
    /// All that is known about the requests that get this far and match.
    pub facts: Facts,
    pub route: Route,
    /// The location whose comments belong here.
    pub location: Option<&'a Directive>,
    /// Whether the rule only turns clients away from an `internal` location.
    pub is_internal: bool,
}

/// The rules that one branch has led to.
struct BranchRules<'a> {
    /// The branch's conditions, without its tests for a file.
    conditions: Vec<Condition>,
    requires_file: bool,
    /// Whether the branch is for directories too, though its route takes only files.
    misses_directories: bool,
    rules: Vec<Rule<'a>>,
}

impl<'a> Translator<'a, '_> {
    /// Returns the rules for all requests.
    pub fn rules(&self) -> Vec<Rule<'a>> {
        self.rules_from(&Facts::new(), &Request::new(self.server), &Missing::Jump(Entry::Start))
    }

    fn rules_from(&self, facts: &Facts, request: &Request<'a>, start: &Missing) -> Vec<Rule<'a>> {
        let branches = explore(self.server, facts, request, |trace| self.follow(trace, start.clone()));
        let translate = |branch: Branch<Outcome<'a>>| {
            let (tests, conditions): (Vec<_>, _) = branch.conditions.iter().cloned().partition(is_file_test);
            let takes_any = |it: &Condition| matches!(it.test, Test::RequestedFile { kind: FileKind::Any, .. });
            let misses_directories = matches!(&tests[..], [only] if takes_any(only))
                && branch.result.index.is_empty()
                && branch.result.route.keys.has("root")
                && !branch.result.route.has_app()
                && branch.facts.allows(&[Condition::path(Pattern::builtin("/[^./]*$"))]);
            BranchRules {
                conditions,
                requires_file: !tests.is_empty(),
                misses_directories,
                rules: self.rules_of(branch),
            }
        };
        let mut branches: Vec<_> = branches.into_iter().map(translate).collect();
        for index in 0..branches.len() {
            if branches[index].rules.is_empty() || branches[index].misses_directories {
                let rest = as_if_missing(&branches[index].conditions, &branches[index + 1..]);
                branches[index].rules.extend(rest);
            }
        }
        branches.into_iter().flat_map(|branch| branch.rules).collect()
    }

    fn rules_of(&self, branch: Branch<Outcome<'a>>) -> Vec<Rule<'a>> {
        let Branch { mut conditions, facts, result: mut outcome } = branch;
        let tests: Vec<_> = conditions.extract_if(.., |it| is_file_test(it)).collect();
        let (location, is_internal) = (outcome.request.location, outcome.request.hit_internal);
        let mut own = Rule { conditions, facts, route: outcome.route.clone(), location, is_internal };
        let requires_file = !tests.is_empty();
        for condition in tests {
            let Test::RequestedFile { name, kind } = condition.test else { continue };
            if outcome.file != Some(name) {
                return self.without_file_test(own, &outcome).into_iter().collect();
            }
            if kind == FileKind::Directory {
                if outcome.index.is_empty() {
                    return self.without_file_test(own, &outcome).into_iter().collect();
                }
                own.route.keys.set("try_files", Item::List(vec![Value::path().join("/").into()]));
            } else if kind == FileKind::File {
                own.route.keys.set("try_files", Item::List(vec![Value::path().into()]));
                own.route.keys.set("index", false);
                own.route.keys.remove("listing");
                outcome.index.clear();
            }
        }
        let mut rules = self.index_rules(&mut own, &outcome);
        let next = outcome.if_missing.iter().filter(|_| !requires_file);
        let next: Vec<_> = next.flat_map(|missing| self.rules_from(&own.facts, &outcome.request, missing)).collect();
        let merged: Option<Vec<_>> = next.iter().map(|next| merge(&own, &next.route)).collect();
        match merged {
            _ if !requires_file
                && next.iter().all(|next| next.route.refusal() == Some(404) && next.route.problems.is_empty()) =>
            {
                rules.push(own);
            }
            Some(merged) if !requires_file => {
                rules.extend(next.into_iter().zip(merged).map(|(next, route)| Rule { route, ..own.narrowed(next) }));
            }
            _ => {
                let next: Vec<_> = next.into_iter().map(|next| own.narrowed(next)).collect();
                own.route.try_next();
                rules.extend([own].into_iter().chain(next));
            }
        }
        rules
    }

    /// Returns what is left of a rule that applies only if a file exists, but does not serve that file.
    fn without_file_test(&self, mut own: Rule<'a>, outcome: &Outcome<'a>) -> Option<Rule<'a>> {
        let (block, has_held) = outcome.request.file_test?;
        if has_held || own.route.problems.iter().any(|problem| problem.is_guard) {
            let advice = "a route can test only for a file that it serves, or for a fixed one with `exists`";
            own.route = Route::untranslated([own.route.problems, vec![Problem::guard(block, advice)]].concat());
            return Some(own);
        }
        // With `if (!-e …)`, a location that serves no such file is reached only by accident. A refusal is kept.
        self.server.notes.add_at(block, "where a location does not serve this file, the file counts as missing");
        own.route.refusal().map(|_| own)
    }

    /// Follows the jump from a directory to its index. If that runs a script, `own` becomes a `php` route. Returns the
    /// rules for the directories whose index nginx treats in another way.
    fn index_rules(&self, own: &mut Rule<'a>, outcome: &Outcome<'a>) -> Vec<Rule<'a>> {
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

impl<'a> Rule<'a> {
    /// Returns a rule for a part of this one's requests, with this one's conditions added.
    fn narrowed(&self, part: Self) -> Self {
        Self { conditions: [&self.conditions[..], &part.conditions].concat(), location: self.location, ..part }
    }
}

impl Route {
    fn try_next(&mut self) {
        self.keys.set("try_next", true);
        if self.keys.has("php") {
            self.keys.set("front_controller", false);
        }
    }
}

fn is_file_test(condition: &Condition) -> bool {
    matches!(condition.test, Test::RequestedFile { .. })
}

/// Returns the rules for the requests of a branch whose location does not serve the tested file or directory.
/// They must get what a missing file gets, before a later rule sends the file past that location and its guards.
fn as_if_missing<'a>(conditions: &[Condition], later: &[BranchRules<'a>]) -> Vec<Rule<'a>> {
    let known = Facts::new().with(conditions);
    if !later.iter().any(|branch| branch.requires_file && !branch.rules.is_empty() && known.allows(&branch.conditions))
    {
        return Vec::new();
    }
    let rules = later.iter().filter(|branch| !branch.requires_file).flat_map(|branch| &branch.rules);
    let narrowed = |rule: &Rule<'a>| Rule {
        conditions: [conditions, &rule.conditions].concat(),
        facts: rule.facts.with(conditions),
        ..rule.clone()
    };
    rules.filter(|rule| rule.facts.allows(conditions)).map(narrowed).collect()
}
