//! What the operator must decide, and what they should know.

use std::{cell::RefCell, collections::BTreeSet};

use crate::syntax::{Directive, Position};

/// A directive that was not translated.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub position: Position,
    pub directive: String,
    /// Why, and what to do.
    pub advice: String,
    /// Whether the directive may have kept clients out. Its routes then refuse all requests.
    pub is_guard: bool,
}

impl Problem {
    pub fn new(directive: &Directive, advice: impl Into<String>) -> Self {
        let advice = advice.into().replace(char::is_control, " ");
        Self { position: directive.position.clone(), directive: directive.to_string(), advice, is_guard: false }
    }

    pub fn guard(directive: &Directive, advice: impl Into<String>) -> Self {
        Self { is_guard: true, ..Self::new(directive, advice) }
    }
}

/// The deliberate differences from nginx that apply to this config. None of them needs a decision.
#[derive(Default)]
pub struct Notes {
    general: RefCell<Vec<String>>,
    on_lines: RefCell<BTreeSet<(Position, String)>>,
}

impl Notes {
    pub fn add(&self, note: impl Into<String>) {
        let (note, mut notes) = (note.into(), self.general.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn add_at(&self, directive: &Directive, note: &str) {
        self.on_lines.borrow_mut().insert((directive.position.clone(), note.into()));
    }

    /// Returns the general notes, and then those on single lines, in file order.
    pub fn take(&self) -> Vec<String> {
        let on_lines = self.on_lines.take().into_iter().map(|(position, note)| format!("{position}: {note}"));
        self.general.take().into_iter().chain(on_lines).collect()
    }
}
