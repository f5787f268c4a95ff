//! What is known about the requests that have come some way through the config.

use super::{
    Condition, Subject, Test,
    clauses::{List, Trie},
};
use crate::pattern::{Clause, Pattern, Term, Witness, witness_lazily};

/// How many of the newest facts are tried for a quick answer. A location's own pattern is among them.
const NEWEST: usize = 4;

/// A conjunction of clauses. Clones share their older facts.
#[derive(Clone)]
pub struct Facts {
    /// The clauses that rule out some paths with a literal start. Each location that a request has passed leaves one, so
    /// a proof looks up only those that concern its candidate.
    excluded: Trie,
    others: List,
    /// The pattern with the longest literal start that the path is known to match.
    narrowest: Pattern,
}

impl Facts {
    /// Returns what holds for every request: its path is normalized.
    pub fn new() -> Self {
        let absolute = Pattern::builtin("^/");
        let none = Self { excluded: Trie::default(), others: List::default(), narrowest: absolute.clone() };
        none.with(&[Condition::path(absolute)]).without(&[Condition::path(Pattern::builtin(r"//|/\.\.?(/|$)"))])
    }

    /// Adds that all these conditions hold.
    pub fn with(&self, conditions: &[Condition]) -> Self {
        conditions.iter().fold(self.clone(), |facts, condition| facts.push(vec![condition.clone()]))
    }

    /// Adds that these conditions do not all hold.
    pub fn without(&self, conditions: &[Condition]) -> Self {
        self.clone().push(conditions.iter().map(|condition| condition.is(false)).collect())
    }

    /// Returns a text with which the path of every request starts.
    pub fn path_start(&self) -> &[u8] {
        self.narrowest.start()
    }

    /// Whether some request may meet all these conditions. Returns true if in doubt.
    pub fn allows(&self, conditions: &[Condition]) -> bool {
        if conditions.iter().any(|condition| self.plainly_excludes(condition)) {
            return false;
        }
        conditions.iter().enumerate().all(|(index, condition)| match &condition.test {
            Test::Text(subject, _) if conditions[..index].iter().any(|it| it.pattern_for(subject).is_some()) => true,
            Test::Text(subject, _) => {
                let own: Vec<_> = conditions.iter().filter_map(|it| Some(vec![it.term(subject)?])).collect();
                self.allows_absence(subject, conditions) || self.witness(subject, &own, ("", "")) != Witness::None
            }
            _ => {
                let opposite = [condition.is(false)];
                !conditions.contains(&opposite[0]) && self.others.iter().all(|any_of| *any_of != opposite)
            }
        })
    }

    /// Whether every request meets all these conditions. Returns false if in doubt.
    pub fn implies(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|condition| !self.allows(&[condition.is(false)]))
    }

    /// Finds a text that satisfies `clauses`, and that the subject can be with `before` and `after` around it.
    pub fn witness(&self, subject: &Subject, clauses: &[Clause], (before, after): (&str, &str)) -> Witness {
        witness_lazily(|text| {
            let excluded = match subject {
                Subject::Path => self.excluded.for_path(&[before.as_bytes(), text, after.as_bytes()].concat()),
                _ => Vec::new(),
            };
            let known = self.others.iter().chain(excluded).filter_map(|any_of| {
                any_of.iter().map(|condition| Some(condition.term(subject)?.around(before, after))).collect()
            });
            clauses.iter().cloned().chain(known)
        })
    }

    /// Returns all that is known about the path.
    pub fn path_clauses(&self) -> Vec<Clause<'_>> {
        let all = self.others.iter().chain(self.excluded.for_start(self.path_start()));
        all.filter_map(|any_of| any_of.iter().map(|it| it.term(&Subject::Path)).collect::<Option<Vec<Term>>>())
            .collect()
    }

    /// Whether a request without this header or parameter may meet the conditions. It matches no pattern then, not even
    /// one that an empty value matches.
    fn allows_absence(&self, subject: &Subject, conditions: &[Condition]) -> bool {
        let needs_it = |condition: &Condition| condition.holds && condition.pattern_for(subject).is_some();
        matches!(subject, Subject::Header(_) | Subject::Parameter(_))
            && !conditions.iter().any(needs_it)
            && !self.others.iter().any(|any_of| any_of.iter().all(needs_it))
    }

    fn plainly_excludes(&self, condition: &Condition) -> bool {
        match &condition.test {
            Test::Text(Subject::Path, pattern) => condition.holds && self.narrowest.plainly_excludes(pattern),
            _ => self.others.iter().take(NEWEST).any(|it| matches!(it, [known] if known.plainly_excludes(condition))),
        }
    }

    fn push(mut self, any_of: Vec<Condition>) -> Self {
        if let [only @ Condition { holds: true, .. }] = &any_of[..]
            && let Some(pattern) = only.pattern_for(&Subject::Path)
            && pattern.start().len() >= self.path_start().len()
        {
            self.narrowest = pattern.clone();
        }
        let denied = any_of.iter().filter(|it| !it.holds).filter_map(|it| it.pattern_for(&Subject::Path));
        match denied.max_by_key(|pattern| pattern.start().len()).filter(|it| it.start().len() > 1).cloned() {
            Some(pattern) => self.excluded.insert(pattern.start(), any_of),
            None => self.others.push(any_of),
        }
        self
    }
}
