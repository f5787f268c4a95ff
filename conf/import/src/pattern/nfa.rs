//! Steps through the regex crate's Thompson NFA.

use regex_automata::{
    nfa::thompson::{self, NFA},
    util::{look::Look, primitives::StateID, syntax},
};

use super::Pattern;

/// Compiles a pattern, unless it has an assertion other than `^` and `$`.
pub(super) fn nfa(pattern: &Pattern) -> Option<NFA> {
    let nfa = NFA::compiler()
        .syntax(syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true))
        .configure(thompson::Config::new().utf8(false))
        .build(&pattern.to_string())
        .ok()?;
    nfa.look_set_any().remove(Look::Start).remove(Look::End).is_empty().then_some(nfa)
}

pub(super) fn classes(nfa: &NFA) -> [u8; 256] {
    std::array::from_fn(|byte| nfa.byte_classes().get(byte as u8))
}

pub(super) fn is_match(nfa: &NFA, at: StateID) -> bool {
    matches!(nfa.state(at), thompson::State::Match { .. })
}

/// Returns where a byte leads. Any text may follow a match.
pub(super) fn next_state(nfa: &NFA, at: StateID, byte: u8) -> Option<StateID> {
    match nfa.state(at) {
        thompson::State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
        thompson::State::Sparse(transitions) => transitions.matches_byte(byte),
        thompson::State::Dense(transitions) => transitions.matches_byte(byte),
        thompson::State::Match { .. } => Some(at),
        _ => None,
    }
}

/// Returns the states that follow without reading, by priority, or `None` for a state that reads or matches.
pub(super) fn epsilons(nfa: &NFA, at: StateID, is_start: bool, is_end: bool) -> Option<Vec<StateID>> {
    Some(match nfa.state(at) {
        thompson::State::Look { look, next } => {
            (if *look == Look::Start { is_start } else { is_end }).then_some(*next).into_iter().collect()
        }
        thompson::State::Union { alternates } => alternates.to_vec(),
        thompson::State::BinaryUnion { alt1, alt2 } => vec![*alt1, *alt2],
        thompson::State::Capture { next, .. } => vec![*next],
        _ => return None,
    })
}
