//! What the operator must decide, and what they should know.

use std::cell::RefCell;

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
pub struct Notes(RefCell<Vec<String>>);

impl Notes {
    pub fn add(&self, note: impl Into<String>) {
        let (note, mut notes) = (note.into(), self.0.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn add_at(&self, directive: &Directive, note: &str) {
        self.add(format!("{}: {note}", directive.position));
    }

    pub fn take(&self) -> Vec<String> {
        self.0.take()
    }
}
