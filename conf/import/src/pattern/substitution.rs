//! Finds the paths for which a pattern is found in a text that is made from a regex's groups, such as `/$1.$3`.
//!
//! The regex's NFA reads the path. Each of its threads also carries the state that the pattern has reached in the new
//! text, which works if that text has the groups in their order.

use foldhash::HashSet;
use regex_automata::{
    nfa::thompson::{self, NFA},
    util::primitives::StateID,
};

use super::{
    Pattern,
    automaton::{Automaton, START, State, joint_classes},
    graph::Graph,
    nfa::{classes, epsilons, is_match, next_state, nfa},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Group(usize),
}

/// A regex, and a text that is made from its groups.
pub struct Substitution<'a> {
    nfa: NFA,
    pieces: &'a [Piece<'a>],
}

/// One way through the regex. `T` is the pattern's state in the new text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Thread<T> {
    at: StateID,
    /// The first piece that the pattern has not read to its end.
    piece: usize,
    is_in_group: bool,
    target: T,
}

/// A state of the pattern's NFA, and whether nothing has been read yet.
type Position = (StateID, bool);

impl<'a> Substitution<'a> {
    pub fn new(regex: &Pattern, pieces: &'a [Piece<'a>]) -> Option<Self> {
        let groups: Vec<_> =
            pieces.iter().filter_map(|it| if let Piece::Group(n) = it { Some(n) } else { None }).collect();
        groups.is_sorted_by(|a, b| a < b).then_some(Self { nfa: nfa(regex)?, pieces })
    }

    /// Returns the exact set of paths, by the groups that a backtracking matcher would capture.
    pub fn preimage(&self, target: &Pattern) -> Option<Automaton> {
        let target = target.automaton()?;
        let read = |state: State, text: &[u8]| vec![target.run(state, text)];
        let verdict = |thread: &Thread<State>| target.accepts(self.finish(thread, &read)[0]);
        // As in a Pike VM, the threads are ordered by priority, and a match ends those after it. The second value is the
        // verdict for the best match so far.
        let step = |threads: &[Thread<State>], mut best: bool, is_start, byte: Option<u8>| {
            let (mut next, mut seen) = (Vec::<Thread<State>>::new(), HashSet::default());
            for thread in self.closure(threads, is_start, byte.is_none(), &read)? {
                if !seen.insert(thread.at) {
                    continue;
                }
                if is_match(&self.nfa, thread.at) {
                    best = verdict(&thread);
                    break;
                }
                next.extend(byte.into_iter().flat_map(|byte| self.advance(&thread, byte, &read)));
            }
            Some((next, best, false))
        };
        Automaton::explore(
            joint_classes([classes(&self.nfa), target.classes]),
            (vec![self.start(START)], false, true),
            |(threads, best, is_start), byte| step(threads, *best, *is_start, Some(byte)),
            |(threads, best, is_start)| Some(step(threads, *best, *is_start, None)?.1),
        )
    }

    /// Returns the paths for which the pattern is found with some choice of the groups. That is seldom more than the
    /// exact set, and it gives a much shorter regex.
    pub fn loose_preimage(&self, target: &Pattern) -> Option<Graph> {
        let target = nfa(target)?;
        let read = |start: Position, text: &[u8]| {
            text.iter().fold(vec![start], |positions, &byte| {
                let states = positions.into_iter().flat_map(|position| reachable(&target, position, false));
                let mut next: Vec<_> = states.filter_map(|at| Some((next_state(&target, at, byte)?, false))).collect();
                next.sort_unstable();
                next.dedup();
                next
            })
        };
        let is_found = |position| reachable(&target, position, true).into_iter().any(|at| is_match(&target, at));
        Graph::explore(
            joint_classes([classes(&self.nfa), classes(&target)]),
            (self.start((target.start_unanchored(), true)), true),
            |&(thread, is_start), byte| {
                let threads = self.closure(&[thread], is_start, false, &read)?;
                Some(threads.iter().flat_map(|it| self.advance(it, byte, &read)).map(|it| (it, false)).collect())
            },
            |&(thread, is_start)| {
                let threads = self.closure(&[thread], is_start, true, &read)?;
                let ended = threads.iter().filter(|thread| is_match(&self.nfa, thread.at));
                Some(ended.flat_map(|thread| self.finish(thread, &read)).any(is_found))
            },
        )
    }

    fn start<T>(&self, target: T) -> Thread<T> {
        Thread { at: self.nfa.start_unanchored(), piece: 0, is_in_group: false, target }
    }

    fn advance<T: Copy>(&self, thread: &Thread<T>, byte: u8, read: &impl Fn(T, &[u8]) -> Vec<T>) -> Vec<Thread<T>> {
        let Some(at) = next_state(&self.nfa, thread.at, byte) else { return Vec::new() };
        let targets = if thread.is_in_group { read(thread.target, &[byte]) } else { vec![thread.target] };
        targets.into_iter().map(|target| Thread { at, target, ..*thread }).collect()
    }

    fn finish<T: Copy>(&self, thread: &Thread<T>, read: &impl Fn(T, &[u8]) -> Vec<T>) -> Vec<T> {
        read(thread.target, &text_of(&self.pieces[thread.piece..]))
    }

    /// Follows all steps that read nothing, by priority. Returns `None` if the groups are nested or repeated.
    fn closure<T: Copy + Eq + std::hash::Hash>(
        &self,
        threads: &[Thread<T>],
        is_start: bool,
        is_end: bool,
        read: &impl Fn(T, &[u8]) -> Vec<T>,
    ) -> Option<Vec<Thread<T>>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::default());
        let mut pending: Vec<_> = threads.iter().rev().copied().collect();
        while let Some(thread) = pending.pop() {
            if !seen.insert(thread) {
                continue;
            }
            if let thompson::State::Capture { next, group_index, slot, .. } = *self.nfa.state(thread.at)
                && let Some(piece) = self.pieces.iter().position(|it| *it == Piece::Group(group_index.as_usize()))
            {
                if slot.as_usize() % 2 == 1 {
                    pending.push(Thread { at: next, piece: piece + 1, is_in_group: false, ..thread });
                    continue;
                }
                let skipped = self.pieces.get(thread.piece..piece).filter(|_| !thread.is_in_group)?;
                let targets = read(thread.target, &text_of(skipped));
                pending.extend(targets.into_iter().map(|target| Thread { at: next, piece, is_in_group: true, target }));
                continue;
            }
            match epsilons(&self.nfa, thread.at, is_start, is_end) {
                Some(next) => pending.extend(next.into_iter().rev().map(|at| Thread { at, ..thread })),
                None => found.push(thread),
            }
        }
        Some(found)
    }
}

/// Joins the literal pieces. A group among them has taken no part in the match, and so is empty.
fn text_of(pieces: &[Piece]) -> Vec<u8> {
    pieces.iter().flat_map(|piece| if let Piece::Text(text) = piece { text.as_bytes() } else { b"" }).copied().collect()
}

fn reachable(nfa: &NFA, (start, is_start): Position, is_end: bool) -> Vec<StateID> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::default(), vec![start]);
    while let Some(at) = pending.pop() {
        match epsilons(nfa, at, is_start, is_end) {
            _ if !seen.insert(at) => {}
            Some(next) => pending.extend(next),
            None => found.push(at),
        }
    }
    found
}
