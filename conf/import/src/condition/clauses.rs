//! Persistent collections of clauses: a clone is cheap, and shares what it does not change.

use std::{iter, rc::Rc};

use super::Condition;

/// How many bytes of a key a [`Trie`] uses. This bounds its depth, and so its recursion.
const MAX_KEY: usize = 96;

/// Clauses, the newest first. A clause says that at least one of its conditions holds.
#[derive(Clone, Default)]
pub(super) struct List(Option<Rc<Link>>);

struct Link {
    any_of: Vec<Condition>,
    older: List,
}

/// Frees the chain in a loop. It may have a link for each location and `map` entry, which is too many to recurse on.
impl Drop for Link {
    fn drop(&mut self) {
        let mut older = self.older.0.take();
        while let Some(mut link) = older.and_then(Rc::into_inner) {
            older = link.older.0.take();
        }
    }
}

impl List {
    pub fn push(&mut self, any_of: Vec<Condition>) {
        self.0 = Some(Rc::new(Link { any_of, older: self.clone() }));
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Condition]> {
        iter::successors(self.0.as_ref(), |link| link.older.0.as_ref()).map(|link| &link.any_of[..])
    }
}

/// Clauses that only some paths can violate, by the text with which those paths start.
#[derive(Clone, Default)]
pub(super) struct Trie(Rc<Node>);

#[derive(Clone, Default)]
struct Node {
    clauses: List,
    children: Vec<(u8, Trie)>,
}

impl Trie {
    pub fn insert(&mut self, start: &[u8], any_of: Vec<Condition>) {
        let mut node = Rc::make_mut(&mut self.0);
        for &byte in start.iter().take(MAX_KEY) {
            let index = node.children.iter().position(|child| child.0 == byte).unwrap_or_else(|| {
                node.children.push((byte, Self::default()));
                node.children.len() - 1
            });
            node = Rc::make_mut(&mut node.children[index].1.0);
        }
        node.clauses.push(any_of);
    }

    /// Returns the clauses that this path could violate.
    pub fn for_path(&self, path: &[u8]) -> Vec<&[Condition]> {
        let (mut bytes, mut clauses) = (path.iter(), Vec::new());
        for trie in iter::successors(Some(self), |trie| trie.child(*bytes.next()?)) {
            clauses.extend(trie.0.clauses.iter());
        }
        clauses
    }

    /// Returns the clauses that a path with this start could violate.
    pub fn for_start(&self, start: &[u8]) -> Vec<&[Condition]> {
        let mut clauses = self.for_path(start);
        let last = start.iter().try_fold(self, |trie, &byte| trie.child(byte));
        let mut pending = Vec::from_iter(last);
        while let Some(trie) = pending.pop() {
            for (_, child) in &trie.0.children {
                clauses.extend(child.0.clauses.iter());
                pending.push(child);
            }
        }
        clauses
    }

    fn child(&self, byte: u8) -> Option<&Self> {
        self.0.children.iter().find(|child| child.0 == byte).map(|child| &child.1)
    }
}
