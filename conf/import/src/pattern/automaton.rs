//! A deterministic finite automaton that accepts exactly the texts in which a pattern is found.

use std::hash::Hash;

use foldhash::HashMap;
use regex_automata::{MatchKind, hybrid::dfa::DFA, nfa::thompson, util::start, util::syntax};

/// The most states of one automaton. A larger pattern is treated as one about which nothing is known.
const MAX_STATES: usize = 8192;

pub type State = u16;
/// No text that continues from this state is accepted.
pub const REJECT: State = 0;
/// Every text that continues from this state is accepted.
pub const ACCEPT: State = 1;
pub const START: State = 2;

pub struct Automaton {
    /// The class of each byte. Bytes of one class have the same transitions.
    pub classes: [u8; 256],
    class_count: usize,
    /// The next state, at `state * class_count + class`.
    transitions: Vec<State>,
    /// Whether a text that ends in each state is accepted.
    accepts: Vec<bool>,
}

impl Automaton {
    /// Builds the automaton for one text, or with `is_prefix` for all that start with it.
    pub fn literal(text: &[u8], is_prefix: bool) -> Option<Self> {
        let (mut classes, mut class_count) = ([0; 256], 1);
        for &byte in text {
            if classes[usize::from(byte)] == 0 {
                classes[usize::from(byte)] = class_count;
                class_count += 1;
            }
        }
        let mut automaton = Self::with_sinks(classes, class_count.into());
        for (index, &byte) in text.iter().enumerate() {
            let next = State::try_from(index + 3).ok()?;
            let row = (0..class_count).map(|class| if class == classes[usize::from(byte)] { next } else { REJECT });
            automaton.push(row, false);
        }
        automaton.push((0..class_count).map(|_| if is_prefix { ACCEPT } else { REJECT }), true);
        Some(automaton)
    }

    /// Builds the automaton for a regex, by visiting every state of the regex crate's lazy DFA.
    pub fn regex(pattern: &str) -> Option<Self> {
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).cache_capacity(64 << 20))
            .syntax(syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true))
            .thompson(thompson::Config::new().utf8(false))
            .build(pattern)
            .ok()?;
        let classes = std::array::from_fn(|byte| dfa.byte_classes().get(byte as u8));
        let samples: Vec<_> = dfa.byte_classes().representatives(..).filter_map(|unit| unit.as_u8()).collect();
        let (mut cache, mut automaton) = (dfa.create_cache(), Self::with_sinks(classes, samples.len()));
        let mut found = vec![dfa.start_state(&mut cache, &start::Config::new()).ok()?];
        let mut numbers: HashMap<_, State> = [(found[0], START)].into_iter().collect();
        while let Some(&state) = found.get(automaton.accepts.len() - usize::from(START)) {
            let mut row = Vec::with_capacity(samples.len());
            for &byte in &samples {
                row.push(match dfa.next_state(&mut cache, state, byte).ok()? {
                    next if next.is_match() => ACCEPT,
                    next if next.is_dead() => REJECT,
                    next => *numbers.entry(next).or_insert_with(|| {
                        found.push(next);
                        found.len() as State + 1
                    }),
                });
            }
            automaton.push(row.into_iter(), dfa.next_eoi_state(&mut cache, state).ok()?.is_match());
            // Clearing the cache renumbers the lazy DFA's states.
            if found.len() > MAX_STATES || cache.clear_count() > 0 {
                return None;
            }
        }
        Some(automaton)
    }

    /// Visits all states that follow from `start`. The closures return `None` to give up.
    pub fn explore<S: Clone + Eq + Hash>(
        classes: [u8; 256],
        start: S,
        next: impl Fn(&S, u8) -> Option<S>,
        accepts: impl Fn(&S) -> Option<bool>,
    ) -> Option<Self> {
        let samples = samples(&classes);
        let mut automaton = Self::with_sinks(classes, samples.len());
        let (mut found, mut numbers) = (vec![start.clone()], HashMap::from_iter([(start, START)]));
        while let Some(state) = found.get(automaton.accepts.len() - usize::from(START)).cloned() {
            let mut row = Vec::with_capacity(samples.len());
            for &byte in &samples {
                row.push(*numbers.entry(next(&state, byte)?).or_insert_with_key(|new| {
                    found.push(new.clone());
                    found.len() as State + 1
                }));
            }
            automaton.push(row.into_iter(), accepts(&state).filter(|_| found.len() <= MAX_STATES)?);
        }
        Some(automaton)
    }

    pub fn next(&self, state: State, byte: u8) -> State {
        self.transitions[usize::from(state) * self.class_count + usize::from(self.classes[usize::from(byte)])]
    }

    pub fn run(&self, state: State, text: &[u8]) -> State {
        text.iter().fold(state, |state, &byte| self.next(state, byte))
    }

    pub fn accepts(&self, state: State) -> bool {
        self.accepts[usize::from(state)]
    }

    /// Returns all accepted texts, if there are at most `limit`.
    pub fn texts(&self, limit: usize) -> Option<Vec<Vec<u8>>> {
        // A state is live if some text leads from it to an accepting one.
        let (mut is_live, mut has_grown) = (self.accepts.clone(), true);
        while std::mem::take(&mut has_grown) {
            for (state, row) in self.transitions.chunks(self.class_count).enumerate().rev() {
                if !is_live[state] && row.iter().any(|&next| is_live[usize::from(next)]) {
                    (is_live[state], has_grown) = (true, true);
                }
            }
        }
        let (mut texts, mut pending) = (Vec::new(), vec![(START, Vec::new())]);
        while let Some((state, text)) = pending.pop() {
            let longer = (0..=u8::MAX).rev().map(|byte| (self.next(state, byte), byte));
            let longer = longer.filter(|&(next, _)| is_live[usize::from(next)]);
            pending.extend(longer.map(|(next, byte)| (next, [&text[..], &[byte]].concat())));
            // A text with more bytes than there are states has gone round a loop.
            if texts.len() + pending.len() > limit || text.len() > self.accepts.len() {
                return None;
            }
            texts.extend(self.accepts(state).then_some(text));
        }
        Some(texts)
    }

    fn with_sinks(classes: [u8; 256], class_count: usize) -> Self {
        let transitions = [vec![REJECT; class_count], vec![ACCEPT; class_count]].concat();
        Self { classes, class_count, transitions, accepts: vec![false, true] }
    }

    fn push(&mut self, row: impl Iterator<Item = State>, accepts: bool) {
        self.transitions.extend(row);
        self.accepts.push(accepts);
    }
}

/// Returns the classes of bytes that all of these partitions treat alike.
pub fn joint_classes(partitions: impl IntoIterator<Item = [u8; 256]>) -> [u8; 256] {
    partitions.into_iter().fold([0; 256], |joint, classes| {
        let mut splits = Vec::new();
        std::array::from_fn(|byte| {
            let split = (joint[byte], classes[byte]);
            splits.iter().position(|&known| known == split).unwrap_or_else(|| {
                splits.push(split);
                splits.len() - 1
            }) as u8
        })
    })
}

/// Returns one byte of each class, in the order of the classes.
pub fn samples(classes: &[u8; 256]) -> Vec<u8> {
    (0..=u8::MAX).map_while(|class| (0..=u8::MAX).find(|&byte| classes[usize::from(byte)] == class)).collect()
}
