//! Finds a plain regex for one with look-around at any place. The result matches the same texts, but has no groups.
//!
//! Each look-around becomes an empty group that marks its place. A thread of the NFA that passes the mark of a look-ahead
//! starts that automaton, and dies if it gives the wrong answer. The automata of look-behinds run from the text's start.

use std::ops::Range;

use foldhash::HashSet;
use regex_automata::{
    nfa::thompson::{self, NFA},
    util::primitives::StateID,
};

use super::{
    Pattern,
    automaton::{ACCEPT, Automaton, REJECT, START, State, joint_classes},
    graph::Graph,
    nfa::{classes, epsilons, is_match, next_state, nfa},
};

/// The most look-arounds in one regex. Each can double the threads that follow from a state.
const MAX_ASSERTIONS: usize = 8;

struct Assertion<'a> {
    automaton: &'a Automaton,
    is_behind: bool,
    holds: bool,
}

struct Matcher<'a> {
    nfa: NFA,
    assertions: Vec<Assertion<'a>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Thread {
    at: StateID,
    is_start: bool,
    /// The state of each look-behind, and of each look-ahead that is not yet decided, by its index.
    running: Vec<(usize, State)>,
}

/// Returns a pattern for `regex`, whose look-arounds stand at `places` and are not nested.
pub(super) fn eliminate(regex: &str, places: &[Range<usize>], flags: &str) -> Option<Pattern> {
    let (mut marked, mut parts) = (regex.to_owned(), Vec::new());
    for (index, place) in places.iter().rev().enumerate() {
        let inside = &regex[place.start + "(?".len()..place.end - 1];
        let (is_behind, (sign, inside)) = (inside.starts_with('<'), inside.trim_start_matches('<').split_at(1));
        // An automaton sees only one side of its place, and these assertions need the other.
        let needs_both = match is_behind {
            true => inside.contains('$') || inside.contains(r"\b"),
            false => inside.replace("[^", "").contains('^') || inside.split(['|', '(']).any(|it| it.starts_with(r"\b")),
        };
        let source = if is_behind { format!("{flags}(?:{inside})$") } else { format!("{flags}^(?:{inside})") };
        let pattern = Pattern::regex(&source).filter(|_| !needs_both && index < MAX_ASSERTIONS)?;
        parts.push((pattern, is_behind, sign == "="));
        marked.replace_range(place.clone(), &format!("(?<_{index}>)"));
    }
    let assertions = parts.iter().map(|(pattern, is_behind, holds)| {
        Some(Assertion { automaton: pattern.automaton()?, is_behind: *is_behind, holds: *holds })
    });
    let nfa = nfa(&Pattern::regex(&format!("{flags}{marked}"))?)?;
    Matcher { nfa, assertions: assertions.collect::<Option<_>>()? }.graph()?.regex()
}

impl Matcher<'_> {
    fn graph(&self) -> Option<Graph> {
        let behind = self.assertions.iter().enumerate().filter(|(_, assertion)| assertion.is_behind);
        let running = behind.map(|(index, _)| (index, START)).collect();
        let is_met = |&(index, state): &(usize, State)| {
            let assertion = &self.assertions[index];
            assertion.is_behind || assertion.automaton.accepts(state) == assertion.holds
        };
        let has_matched = |thread: &Thread| is_match(&self.nfa, thread.at) && thread.running.iter().all(is_met);
        Graph::explore(
            joint_classes(self.assertions.iter().map(|it| it.automaton.classes).chain([classes(&self.nfa)])),
            Thread { at: self.nfa.start_unanchored(), is_start: true, running },
            |thread, byte| Some(self.closure(thread, false).iter().filter_map(|it| self.advance(it, byte)).collect()),
            |thread| Some(self.closure(thread, true).iter().any(has_matched)),
        )
    }

    /// Follows all steps that read nothing.
    fn closure(&self, start: &Thread, is_end: bool) -> Vec<Thread> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::default(), vec![start.clone()]);
        while let Some(mut thread) = pending.pop() {
            if !seen.insert(thread.clone()) || self.mark(thread.at).is_some_and(|it| !self.pass(&mut thread, it)) {
                continue;
            }
            match epsilons(&self.nfa, thread.at, thread.is_start, is_end) {
                Some(next) => pending.extend(next.into_iter().map(|at| Thread { at, ..thread.clone() })),
                None => found.push(thread),
            }
        }
        found
    }

    /// Returns the index of the assertion that a state marks.
    fn mark(&self, at: StateID) -> Option<usize> {
        let thompson::State::Capture { pattern_id, group_index, .. } = *self.nfa.state(at) else { return None };
        self.nfa.group_info().to_name(pattern_id, group_index.as_usize())?.strip_prefix('_')?.parse().ok()
    }

    /// Takes a thread past an assertion. Returns false if that fails at once.
    fn pass(&self, thread: &mut Thread, index: usize) -> bool {
        let Assertion { automaton, is_behind, holds } = self.assertions[index];
        if is_behind {
            return thread.running.iter().any(|&(own, state)| own == index && automaton.accepts(state) == holds);
        }
        if let Err(at) = thread.running.binary_search(&(index, START)) {
            thread.running.insert(at, (index, START));
        }
        true
    }

    fn advance(&self, thread: &Thread, byte: u8) -> Option<Thread> {
        let mut next = Thread { at: next_state(&self.nfa, thread.at, byte)?, is_start: false, running: Vec::new() };
        for &(index, state) in &thread.running {
            let Assertion { automaton, is_behind, holds } = self.assertions[index];
            match automaton.next(state, byte) {
                state @ (ACCEPT | REJECT) if !is_behind => ((state == ACCEPT) == holds).then_some(())?,
                state => next.running.push((index, state)),
            }
        }
        next.running.sort_unstable();
        next.running.dedup();
        Some(next)
    }
}
