//! Traces the jump from a directory to one name of `index`.

use crate::{
    condition::{Condition, Test},
    nginx::Scope,
    pattern::{self, Pattern},
    route::{Missing, Outcome, Route, Rule, Translator},
    syntax::Directive,
    trace::{Branch, Entry, Trace, explore},
    value::{Part, Value},
};

pub(super) const DIVERTED: &str = "An index that a rewrite leads away from counts as missing.";

/// Where the jump leads.
pub(super) struct Jump<'a, 'n> {
    pub name: &'n str,
    /// A rule's route is empty if no route can do what nginx does for those directories.
    pub rules: Vec<Rule<'a>>,
    /// The routes of `rules` that do not send the file which nginx has found in the directory.
    pub elsewhere: Vec<Route>,
    /// Whether the name is a script's, and a rewrite leads away from it in some directory.
    pub is_diverted: bool,
}

impl<'a> Translator<'a, '_> {
    pub(super) fn jump_to_index<'n>(&self, own: &Rule<'a>, outcome: &Outcome<'a>, name: &'n str) -> Jump<'a, 'n> {
        let (mut is_diverted, mut elsewhere) = (false, Vec::new());
        let found = outcome.file.clone().map(|dir| dir.join(name));
        let branches = explore(self.server, &own.facts, &outcome.request, |trace| {
            let (uri, args) = (trace.request.uri.clone(), trace.request.args.clone());
            if trace.compare(&uri, &Pattern::builtin("/$").into(), true) != Some(true) {
                return None;
            }
            trace.request.is_index = true;
            let index = uri.join(name);
            let Outcome { mut route, file, .. } = self.follow(trace, Missing::Jump(Entry::Uri(index.clone(), args)));
            if trace.request.uri == index {
                let has_other_root =
                    !std::ptr::eq(root_block(&trace.request.scope), root_block(&outcome.request.scope));
                let is_other_file = has_other_root && !route.has_app() && file.is_some() && file != found;
                elsewhere.extend(is_other_file.then(|| route.clone()));
                return Some(route);
            }
            if name.ends_with(".php") {
                is_diverted = true;
                return None;
            }
            // nginx jumps only if the index exists. A route for another file can check that only by a fixed name.
            match found.as_ref().and_then(|file| fixed_name(trace, file)) {
                Some(file) => trace.meets(Condition::new(Test::Exists(file))).then_some(())?,
                None => {
                    self.server.notes.add(DIVERTED);
                    route = Route::default();
                }
            }
            elsewhere.push(route.clone());
            Some(route)
        });
        Jump { name, rules: kept(own, branches), elsewhere, is_diverted }
    }
}

/// Returns the name of a file, if it is the same for all requests of the trace.
fn fixed_name(trace: &Trace, file: &Value) -> Option<String> {
    let text = |part: &Part| match part {
        Part::Text(text) => Some(text.clone()),
        Part::Tail(start) => Some(pattern::texts(&trace.facts().path_clauses(), 1)?.pop()?.strip_prefix(start)?.into()),
        _ => None,
    };
    file.parts().iter().map(text).collect()
}

/// Returns the block whose `root` or `alias` is in force, or else the outermost one.
fn root_block<'a>(scope: &Scope<'a>) -> &'a Directive {
    scope.nearest(&["root", "alias"]).or(scope.levels().last()).unwrap_or(scope).block()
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
