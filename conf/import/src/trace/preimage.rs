//! Finds the condition on the client's path under which a pattern is found in a rewritten path.

use super::Verdict;
use crate::{
    condition::{Condition, Facts, Subject},
    pattern::{self, Clause, Graph, Pattern, Piece, Substitution, Term, Witness, witness},
    value::{Part, Value},
};

/// The most texts that are listed one by one, where no single pattern describes them.
pub(super) const MAX_LISTED: usize = 8;

/// Judges whether each pattern is found, or is not, in a value that is made from the path.
pub(super) fn judge<'a>(facts: &Facts, value: &Value, terms: impl Iterator<Item = (&'a Pattern, bool)>) -> Verdict {
    let (mut conditions, mut is_known) = (Vec::new(), true);
    for (pattern, holds) in terms {
        match preimage(facts, value, pattern) {
            Verdict::When(one) => conditions.extend(one.iter().map(|condition| condition.is(holds))),
            Verdict::Unknown => is_known = false,
            verdict if matches!(verdict, Verdict::Always) != holds => return Verdict::Never,
            _ => {}
        }
    }
    if is_known { Verdict::When(conditions) } else { Verdict::Unknown }
}

/// Returns a text with which a value starts for all requests with these facts.
pub(super) fn known_start(facts: &Facts, value: &Value) -> Vec<u8> {
    let text = value.leading_text().as_bytes();
    let rest = match value.parts().get(usize::from(!text.is_empty())) {
        Some(Part::Tail(start)) => facts.path_start().strip_prefix(start.as_bytes()).unwrap_or_default(),
        _ => &[],
    };
    [text, rest].concat()
}

/// Returns one condition on the path that holds exactly if `pattern` is found in the value.
fn preimage(facts: &Facts, value: &Value, pattern: &Pattern) -> Verdict {
    if let Some(text) = value.constant() {
        return if pattern.is_match(text) { Verdict::Always } else { Verdict::Never };
    }
    if *value == Value::path() {
        return Verdict::When(vec![Condition::path(pattern.clone())]);
    }
    let Some(moved) = MovedPath::of(value) else {
        return judge_by_shape(value, pattern).or_else(|| by_groups(facts, value, pattern)).unwrap_or(Verdict::Unknown);
    };
    let in_value = |holds| vec![Term::new(pattern, holds).around(moved.new.0, moved.new.1)];
    let is_possible =
        |clauses: &[Clause]| facts.witness(&Subject::Path, clauses, (&moved.old.0, &moved.old.1)) != Witness::None;
    if !is_possible(&[in_value(true)]) {
        return Verdict::Never;
    }
    if !is_possible(&[in_value(false)]) {
        return Verdict::Always;
    }
    let is_equivalent = |candidate: &Pattern| {
        let in_path = |holds| vec![moved.in_path(Term::new(candidate, holds))];
        [true, false].iter().all(|&holds| !is_possible(&[in_value(holds), in_path(!holds)]))
    };
    // Lists the paths that `base` misses, if it takes none too many.
    let listed = |base: Option<&Pattern>| {
        let in_path = |holds| base.map(|base| vec![moved.in_path(Term::new(base, holds))]);
        if in_path(true).is_some_and(|taken| is_possible(&[taken, in_value(false)])) {
            return None;
        }
        let known = facts.path_clauses().into_iter().map(|any| any.into_iter().map(|it| moved.in_path(it)).collect());
        let missed: Vec<_> = [in_value(true)].into_iter().chain(in_path(false)).chain(known).collect();
        let middles = pattern::texts(&missed, MAX_LISTED)?;
        let path = |middle: &String| pattern::escape(&format!("{}{middle}{}", moved.old.0, moved.old.1));
        let paths: Vec<_> = middles.iter().map(path).collect();
        let list = if let [one] = &paths[..] { format!("^{one}$") } else { format!("^({})$", paths.join("|")) };
        Pattern::regex(&base.map_or(list.clone(), |base| format!("{list}|{base}")))
    };
    let candidates = [pattern.with_start(moved.new.0, &moved.old.0), Some(pattern.clone())];
    let found =
        candidates.into_iter().flatten().find(is_equivalent).or_else(|| listed(None).or_else(|| listed(Some(pattern))));
    found.map(when).or_else(|| by_groups(facts, value, pattern)).unwrap_or(Verdict::Unknown)
}

fn when(path: Pattern) -> Verdict {
    Verdict::When(vec![Condition::path(path)])
}

/// A value that is the path with other text at its two ends.
struct MovedPath<'a> {
    /// The text before and after the common middle, in the path and in the value.
    old: (String, String),
    new: (&'a str, &'a str),
}

impl<'a> MovedPath<'a> {
    fn of(value: &'a Value) -> Option<Self> {
        let before = value.leading_text();
        let (middle, after) = match &value.parts()[usize::from(!before.is_empty())..] {
            [middle] => (middle, ""),
            [middle, Part::Text(after)] => (middle, &**after),
            _ => return None,
        };
        let old = match middle {
            Part::Tail(start) => (start.clone(), String::new()),
            Part::Group(pattern, 1) => pattern.frame()?,
            _ => return None,
        };
        Some(Self { old, new: (before, after) })
    }

    fn in_path<'t>(&'t self, term: Term<'t>) -> Term<'t> {
        term.around(&self.old.0, &self.old.1)
    }
}

/// Judges by all texts that the value's groups could make, whatever the path is.
fn judge_by_shape(value: &Value, pattern: &Pattern) -> Option<Verdict> {
    let regex = |part: &Part| match part {
        Part::Text(text) => pattern::escape(text),
        Part::Group(pattern, number) => pattern.group_regex(*number).unwrap_or(".*".into()),
        _ => ".*".into(),
    };
    let shape = Pattern::regex(&format!("^{}$", value.parts().iter().map(regex).collect::<String>()))?;
    let never = |holds| witness(&[vec![Term::new(&shape, true)], vec![Term::new(pattern, holds)]]) == Witness::None;
    never(true).then_some(Verdict::Never).or_else(|| never(false).then_some(Verdict::Always))
}

/// Works out the exact set of paths, for a value that is made from the groups of one regex. It then looks for the
/// plainest regex that agrees with that set on the paths that get here.
fn by_groups(facts: &Facts, value: &Value, pattern: &Pattern) -> Option<Verdict> {
    let (regex, pieces) = pieces(value)?;
    let substitution = Substitution::new(&regex, &pieces)?;
    let exact = substitution.preimage(pattern)?;
    let (graph, exact) = (Graph::of(&exact), Pattern::unwritten(exact));
    let never = |terms: &[Term]| {
        let clauses: Vec<_> = terms.iter().map(|&term| vec![term]).collect();
        facts.witness(&Subject::Path, &clauses, ("", "")) == Witness::None
    };
    if never(&[Term::new(&exact, true)]) {
        return Some(Verdict::Never);
    }
    if never(&[Term::new(&exact, false)]) {
        return Some(Verdict::Always);
    }
    let agrees = |candidate: &Pattern| {
        [true, false].iter().all(|&holds| never(&[Term::new(&exact, holds), Term::new(candidate, !holds)]))
    };
    let composed = || match pieces[..] {
        [Piece::Text(text), Piece::Group(number)] => regex.continued_by(number, &pattern.remainder(text)?),
        _ => None,
    };
    let found = Some(pattern.clone()).filter(agrees).or_else(|| composed().filter(agrees));
    let found = found.or_else(|| substitution.loose_preimage(pattern)?.regex().filter(agrees));
    found.or_else(|| graph?.regex().filter(agrees)).map(when)
}

/// Returns the one regex on the path whose groups a value is made from, and the value in terms of those groups.
pub(super) fn pieces(value: &Value) -> Option<(Pattern, Vec<Piece<'_>>)> {
    let (mut regexes, mut pieces) = (Vec::new(), Vec::new());
    for part in value.parts() {
        let (regex, number) = match part {
            Part::Text(text) => {
                pieces.push(Piece::Text(text));
                continue;
            }
            Part::Tail(start) => (Pattern::regex(&format!("^{}(.*)", pattern::escape(start)))?, 1),
            Part::Group(regex, number) => (regex.clone(), *number),
            _ => return None,
        };
        regexes.push(regex);
        pieces.push(Piece::Group(number));
    }
    regexes.dedup();
    let [regex] = regexes.try_into().ok()?;
    Some((regex, pieces))
}
