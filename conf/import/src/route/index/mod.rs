//! The rules for a directory's index, to which nginx jumps, and which may therefore lie in another location.

mod jump;

use self::jump::{DIVERTED, Jump};
use super::{
    GUARDS, Outcome, Route, Rule, Translator,
    jumps::is_file_test,
    merge::{join, may_name_script},
};
use crate::{
    condition::Test,
    findings::Problem,
    pattern,
    table::{Item, Table},
    value::Value,
};

/// The most directories whose index script is listed in `entry_points`.
const MAX_ENTRY_POINTS: usize = 8;
/// The most branches for each further name of `index`. They do not count towards the server's own.
const MAX_BRANCHES: usize = 500;

/// A rule for some directories whose index nginx treats in another way than the directory itself.
pub(super) enum IndexRule<'a> {
    /// The rule for the index. If that is missing, the request goes on.
    Index(Rule<'a>),
    /// The directory's own rule without that index, which nginx would never send from there.
    Without(Rule<'a>),
}

impl<'a> Translator<'a, '_> {
    /// Follows the jump from a directory to its index. If that runs a script, `own` becomes a `php` route. Returns the
    /// rules for the directories whose index nginx treats in another way.
    pub(super) fn index_rules(&self, own: &mut Rule<'a>, outcome: &Outcome<'a>) -> Vec<IndexRule<'a>> {
        let jump_to = |is_script| {
            let name = outcome.index.iter().find(|name| name.ends_with(".php") == is_script)?;
            Some(self.jump_to_index(own, outcome, name))
        };
        let script = jump_to(true);
        let is_diverted = script.as_ref().is_some_and(|jump| jump.is_diverted);
        let may_run = |rule: &Rule| rule.route.has_app() || rule.route.problems != outcome.route.problems;
        let jump = script.filter(|jump| jump.rules.iter().any(may_run)).or_else(|| jump_to(false));
        if is_diverted {
            self.server.notes.add(DIVERTED);
            set_index(&mut own.route.keys, outcome.index.iter().filter(|name| !name.ends_with(".php")));
        }
        let Some(mut jump) = jump else { return Vec::new() };

        let problems = jump.rules.iter().flat_map(|rule| &rule.route.problems);
        let unclear = problems.filter(|problem| !own.route.problems.contains(problem));
        let unclear: Vec<_> = unclear.map(|problem| Problem { is_guard: false, ..problem.clone() }).collect();
        own.route.problems.extend(unclear);
        join_script(own, outcome, &mut jump, is_diverted);

        let Jump { name, mut rules, elsewhere, .. } = jump;
        let looks =
            |route: &Route| route.keys.only(&[&GUARDS[..], &["root", "response_headers", "cache_control"]].concat());
        let is_alike = |route: &Route| !route.has_app() && looks(route) == looks(&outcome.route);
        rules.retain(|Rule { route, .. }| !(route.keys.has("root") && is_alike(route)) || elsewhere.contains(route));
        if !rules.is_empty() && outcome.index[0] != name {
            let note = format!("In some directories, {name} is tried before the names that `index` lists first.");
            self.server.notes.add(note);
        }
        let (lost_names, lost) = self.lost_pages(own, outcome, name);
        let finish = |mut rule: Rule<'a>| {
            rule.conditions.retain(|condition| !is_file_test(condition));
            let names = [&lost_names[..], &[name]].concat();
            let without = elsewhere.contains(&rule.route).then(|| self.without_index(own, &rule, &names));
            let index = (rule.route != Route::default()).then(|| own.narrowed(self.as_search(rule, name)));
            index.map(IndexRule::Index).into_iter().chain(without.map(IndexRule::Without))
        };
        let lost = lost.iter().map(|rule| IndexRule::Without(self.without_index(own, rule, &lost_names)));
        rules.into_iter().flat_map(finish).chain(lost).collect()
    }

    /// Returns the pages of `index`, other than `followed`, that nginx would not send from some directories, and a rule
    /// for each set of those. No order of routes could try such a page in its turn, so it counts as missing there.
    fn lost_pages<'o>(
        &self,
        own: &Rule<'a>,
        outcome: &'o Outcome<'a>,
        followed: &str,
    ) -> (Vec<&'o str>, Vec<Rule<'a>>) {
        let (mut names, mut lost) = (Vec::new(), Vec::new());
        for name in outcome.index.iter().filter(|name| *name != followed && !name.ends_with(".php")) {
            let jump = self.server.with_budget(MAX_BRANCHES, || self.jump_to_index(own, outcome, name));
            let count = lost.len();
            lost.extend(jump.rules.into_iter().filter(|rule| jump.elsewhere.contains(&rule.route)));
            if lost.len() > count {
                names.push(jump.name);
                self.server
                    .notes
                    .add(format!("Where nginx takes a directory's {name} from elsewhere, it counts as missing."));
            }
        }
        lost.iter_mut().for_each(|rule| rule.conditions.retain(|condition| !is_file_test(condition)));
        (names, lost)
    }

    /// Makes the rule for an index pass on the directories that have none, if it can.
    fn as_search(&self, mut rule: Rule<'a>, name: &str) -> Rule<'a> {
        let notes = self.server.notes;
        if rule.route.keys.has("php") {
            notes.add(format!("Some directories with only {name} are not found without their final slash."));
        }
        if rule.route.keys.has("root") {
            rule.route.try_next();
        } else if !rule.conditions.iter().any(|condition| matches!(condition.test, Test::Exists(_))) {
            notes.add(format!("A directory's {name} is routed as a path of its own even if there is no such file."));
        }
        rule
    }

    /// Returns `own` for the directories of `part`, without these names in its `index`.
    fn without_index(&self, own: &Rule<'a>, part: &Rule<'a>, lost: &[&str]) -> Rule<'a> {
        let mut rest = own.narrowed(Rule { route: own.route.clone(), ..part.clone() });
        let names = own.route.keys.get("index").into_iter().flat_map(Item::items).filter_map(Item::text);
        let others: Vec<_> = names.filter(|name| !lost.contains(name)).map(str::to_owned).collect();
        set_index(&mut rest.route.keys, others.iter());
        if rest.route.keys.has("listing") {
            // The listing would show a directory that its index has been hiding.
            rest.route.keys.remove("listing");
            self.server.notes.add("A directory whose index would come from elsewhere is not listed.");
        }
        rest
    }
}

/// Makes `own` a `php` route that runs the index script, if one route can do that for all directories that have one. The
/// rules that this replaces leave `jump`.
fn join_script<'a>(own: &mut Rule<'a>, outcome: &Outcome<'a>, jump: &mut Jump<'a, '_>, is_diverted: bool) {
    let scripts: Vec<_> = jump.rules.iter().filter(|rule| rule.route.keys.has("php")).collect();
    let Some(script) = scripts.last().map(|rule| rule.route.clone()) else { return };
    let is_general = scripts.len() == jump.rules.len() && !is_diverted && !may_name_script(&own.facts);
    let listed = |rule: &&Rule| pattern::texts(&rule.facts.path_clauses(), MAX_ENTRY_POINTS);
    let listed: Option<Vec<_>> = if is_general { None } else { scripts.iter().map(listed).collect() };
    // A route for files has no place for a query that a rewrite has changed.
    let fits =
        outcome.request.args == Value::query() && (is_general || listed.is_some() && !own.route.keys.has("rewrite"));
    let Some(mut route) = join(&own.route, &script).filter(|_| fits) else { return };
    route.keys.set("front_controller", false);
    if is_diverted {
        route.keys.set("index", Item::list(outcome.index.clone()));
        route.keys.remove("php_index");
    }
    if let Some(dirs) = listed {
        route.keys.set("entry_points", Item::list(dirs.concat().into_iter().map(|dir| dir + jump.name)));
    }
    own.route = route;
    jump.rules.retain(|rule| rule.route != script);
}

/// Sets `index` to some of its names, or turns it off if none is left.
fn set_index<'n>(keys: &mut Table, names: impl Iterator<Item = &'n String>) {
    let names: Vec<_> = names.cloned().collect();
    keys.set("index", if names.is_empty() { false.into() } else { Item::list(names) });
}
