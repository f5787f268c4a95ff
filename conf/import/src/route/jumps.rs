//! Inlines the jumps that depend on a file, such as the one to the last argument of `try_files`.
//!
//! Turnpike never routes twice. Where it can, a jump becomes part of the route's action, as a `fallback`, a `proxy` or a
//! front controller. Otherwise the route gets `try_next`, and the routes for the jump's target follow it.

use super::{Missing, Outcome, Route, Translator, index::IndexRule, merge::merge};
use crate::{
    condition::{Condition, Facts, FileKind, Subject, Test},
    findings::Problem,
    pattern::Pattern,
    syntax::Directive,
    table::Item,
    trace::{Branch, Entry, Request, explore},
    value::Value,
};

/// The paths that may name a directory. A name with an extension is taken to be a file's.
const DIRECTORY: &str = "/[^./]*$";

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
    /// The names of the files that must exist.
    files: Vec<Value>,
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
                && branch.facts.allows(&[Condition::path(Pattern::builtin(DIRECTORY))]);
            let name =
                |test: Condition| if let Test::RequestedFile { name, .. } = test.test { Some(name) } else { None };
            let files = tests.into_iter().filter_map(name).collect();
            BranchRules { conditions, files, misses_directories, rules: self.rules_of(branch) }
        };
        let mut branches: Vec<_> = branches.into_iter().map(translate).collect();
        for index in 0..branches.len() {
            if branches[index].rules.is_empty() || branches[index].misses_directories {
                let rest = as_if_missing(&branches[index], &branches[index + 1..]);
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
        let mut rules = Vec::new();
        for rule in self.index_rules(&mut own, &outcome) {
            match rule {
                IndexRule::Index(rule) => rules.push(rule),
                IndexRule::Without(rule) => rules.extend(self.with_misses(rule, &outcome, requires_file)),
            }
        }
        rules.extend(self.with_misses(own, &outcome, requires_file));
        rules
    }

    /// Returns a rule, together with those for its requests that find no file. With `requires_file`, those go on to
    /// whatever rules come next.
    fn with_misses(&self, mut own: Rule<'a>, outcome: &Outcome<'a>, requires_file: bool) -> Vec<Rule<'a>> {
        if requires_file {
            own.route.try_next();
            return vec![own];
        }
        let follow = |missing| self.rules_from(&own.facts, &outcome.request, missing);
        let next: Vec<_> = outcome.if_missing.iter().flat_map(follow).collect();
        if next.iter().all(|next| next.route.refusal() == Some(404) && next.route.problems.is_empty()) {
            return vec![own];
        }
        if let Some(merged) = next.iter().map(|next| merge(&own, &next.route)).collect::<Option<Vec<_>>>() {
            return next.into_iter().zip(merged).map(|(next, route)| Rule { route, ..own.narrowed(next) }).collect();
        }
        let next: Vec<_> = next.into_iter().map(|next| own.narrowed(next)).collect();
        own.route.try_next();
        [own].into_iter().chain(next).collect()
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
        let note = match own.route.refusal() {
            Some(_) => "a location that refuses this file also refuses it if it is missing",
            None => "where a location does not serve this file, the file counts as missing",
        };
        self.server.notes.add_at(block, note);
        own.route.refusal().map(|_| own)
    }
}

impl<'a> Rule<'a> {
    /// Returns a text with which the paths of all requests that meet the conditions start.
    pub fn start(&self) -> &[u8] {
        let patterns = self.conditions.iter().filter(|it| it.holds).filter_map(|it| it.pattern_for(&Subject::Path));
        patterns.map(Pattern::start).max_by_key(|start| start.len()).unwrap_or_default()
    }

    /// Returns a rule for a part of this one's requests, with this one's conditions added.
    pub(super) fn narrowed(&self, part: Self) -> Self {
        Self { conditions: [&self.conditions[..], &part.conditions].concat(), location: self.location, ..part }
    }
}

impl Route {
    pub(super) fn try_next(&mut self) {
        self.keys.set("try_next", true);
        if self.keys.has("php") {
            self.keys.set("front_controller", false);
        }
    }
}

pub(super) fn is_file_test(condition: &Condition) -> bool {
    matches!(condition.test, Test::RequestedFile { .. })
}

/// Returns the rules for the requests of a branch whose location does not serve the tested file or directory.
/// They must get what a missing file gets, before a later rule sends the file past that location and its guards.
fn as_if_missing<'a>(own: &BranchRules<'a>, later: &[BranchRules<'a>]) -> Vec<Rule<'a>> {
    let directory = (!own.rules.is_empty()).then(|| Condition::path(Pattern::builtin(DIRECTORY)));
    let conditions = &own.conditions.iter().cloned().chain(directory).collect::<Vec<_>>()[..];
    let known = Facts::new().with(conditions);
    let has_file = |branch: &&BranchRules| branch.files.iter().any(|name| own.files.contains(name));
    if !later.iter().filter(has_file).any(|branch| !branch.rules.is_empty() && known.allows(&branch.conditions)) {
        return Vec::new();
    }
    let rules = later.iter().filter(|branch| !has_file(branch)).flat_map(|branch| &branch.rules);
    let narrowed = |rule: &Rule<'a>| Rule {
        conditions: [conditions, &rule.conditions].concat(),
        facts: rule.facts.with(conditions),
        ..rule.clone()
    };
    rules.filter(|rule| rule.facts.allows(conditions)).map(narrowed).collect()
}
