//! Searches for a text that matches some patterns and not others. This is how the importer proves that a route is
//! unreachable, that a jump always lands in one location, or that two matchers mean the same.

use foldhash::HashSet;

use super::{
    Pattern,
    automaton::{ACCEPT, Automaton, REJECT, START, State, joint_classes},
};

/// The most combinations of states that one search visits.
const MAX_STATES: usize = 50_000;

/// The claim that `pattern` is found, or is not, in the unknown text with `before` and `after` around it.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub pattern: &'a Pattern,
    pub holds: bool,
    pub before: &'a str,
    pub after: &'a str,
}

impl<'a> Term<'a> {
    pub fn new(pattern: &'a Pattern, holds: bool) -> Self {
        Self { pattern, holds, before: "", after: "" }
    }

    pub fn around(self, before: &'a str, after: &'a str) -> Self {
        Self { before, after, ..self }
    }
}

/// Terms of which at least one must hold.
pub type Clause<'a> = Vec<Term<'a>>;

#[derive(Debug, PartialEq, Eq)]
pub enum Witness {
    /// One of the shortest texts that satisfy all clauses.
    Found(Vec<u8>),
    /// No text does.
    None,
    /// A pattern or the search was too large.
    Unknown,
}

/// Finds a text that satisfies all clauses. Those that narrow the search most should come first.
///
/// The product of all automata would be too large, so a clause joins the product only once a candidate has violated it
/// (counterexample-guided refinement).
pub fn witness(clauses: &[Clause]) -> Witness {
    witness_lazily(|_| clauses.iter().cloned())
}

/// The same as [`witness`], for clauses that are too many to list. `at_stake` returns those that a candidate may violate.
pub fn witness_lazily<'a, I: Iterator<Item = Clause<'a>>>(at_stake: impl Fn(&[u8]) -> I) -> Witness {
    let (mut active, mut is_exact) = (Vec::new(), true);
    loop {
        let text = match shortest(&active) {
            Witness::Found(text) => text,
            other => return other,
        };
        let mut is_violated = |clause: &Clause<'a>| {
            clause.iter().all(|term| match Running::new(term) {
                Some(term) => !term.is_true_at(term.automaton.run(term.start, &text)),
                None => {
                    is_exact = false;
                    false
                }
            })
        };
        match at_stake(&text).find(&mut is_violated) {
            Some(clause) => active.push(clause.iter().filter_map(Running::new).collect()),
            None if is_exact => return Witness::Found(text),
            None => return Witness::Unknown,
        }
    }
}

/// A term with its automaton, which has already read `before`.
struct Running<'a> {
    automaton: &'a Automaton,
    start: State,
    holds: bool,
    after: &'a [u8],
}

impl<'a> Running<'a> {
    fn new(term: &Term<'a>) -> Option<Self> {
        let automaton = term.pattern.automaton()?;
        let start = automaton.run(START, term.before.as_bytes());
        Some(Self { automaton, start, holds: term.holds, after: term.after.as_bytes() })
    }

    fn is_true_at(&self, state: State) -> bool {
        self.automaton.accepts(self.automaton.run(state, self.after)) == self.holds
    }

    fn is_hopeless_at(&self, state: State) -> bool {
        state == if self.holds { REJECT } else { ACCEPT }
    }
}

/// Searches the product of the automata breadth-first.
fn shortest(clauses: &[Vec<Running>]) -> Witness {
    let terms: Vec<_> = clauses.iter().flatten().collect();
    let alphabet = alphabet(&terms);
    let start: Vec<_> = terms.iter().map(|term| term.start).collect();
    let (mut seen, mut queue) = (HashSet::from_iter([start.clone()]), vec![(start, Vec::new())]);
    let mut next = Vec::with_capacity(terms.len());
    for index in 0..MAX_STATES {
        let Some((states, text)) = queue.get_mut(index).map(std::mem::take) else { return Witness::None };
        if each_has(clauses, &states, Running::is_true_at) {
            return Witness::Found(text);
        }
        for &byte in &alphabet {
            next.clear();
            next.extend(terms.iter().zip(&states).map(|(term, &state)| term.automaton.next(state, byte)));
            if each_has(clauses, &next, |term, state| !term.is_hopeless_at(state)) && !seen.contains(&next) {
                seen.insert(next.clone());
                queue.push((next.clone(), [&text[..], &[byte]].concat()));
            }
        }
    }
    Witness::Unknown
}

/// Whether each clause has a term that passes `test` in its state. `states` has one for each term of each clause.
fn each_has<'a>(
    clauses: &[Vec<Running<'a>>],
    mut states: &[State],
    test: impl Fn(&Running<'a>, State) -> bool,
) -> bool {
    clauses.iter().all(|clause| {
        let own = states.split_off(..clause.len()).unwrap_or_default();
        clause.iter().zip(own).any(|(term, &state)| test(term, state))
    })
}

/// Returns one byte for each group of bytes that all the automata treat alike.
fn alphabet(terms: &[&Running]) -> Vec<u8> {
    let groups = joint_classes(terms.iter().map(|term| term.automaton.classes));
    let mut is_taken = [false; 256];
    let bytes = (b'a'..=b'z').chain(b' '..=0xff);
    bytes.filter(|&byte| !std::mem::replace(&mut is_taken[usize::from(groups[usize::from(byte)])], true)).collect()
}
