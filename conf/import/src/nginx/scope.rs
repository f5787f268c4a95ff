//! nginx's inheritance: a block gets a directive from the nearest block around it that has any of that name.

use std::{iter, rc::Rc};

use foldhash::HashMap;

use super::{Support, support};
use crate::syntax::Directive;

/// A block, with the blocks around it.
#[derive(Clone)]
pub struct Scope<'a>(Rc<Level<'a>>);

struct Level<'a> {
    block: &'a Directive,
    by_name: HashMap<&'a str, Vec<&'a Directive>>,
    unsupported: Vec<&'a Directive>,
    parent: Option<Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(block: &'a Directive, parent: Option<&Self>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::default();
        block.children().iter().for_each(|child| by_name.entry(&*child.name).or_default().push(child));
        let is_missing = |child: &&Directive| matches!(support(child), Support::Missing(_) | Support::MissingGuard(_));
        let unsupported = block.children().iter().filter(is_missing).collect();
        Self(Rc::new(Level { block, by_name, unsupported, parent: parent.cloned() }))
    }

    pub fn enter(&self, block: &'a Directive) -> Self {
        Self::new(block, Some(self))
    }

    pub fn block(&self) -> &'a Directive {
        self.0.block
    }

    /// Iterates over this block and those around it, from the inside out.
    pub fn levels(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |scope| scope.0.parent.as_ref())
    }

    /// Returns the directives of that name in this block alone.
    pub fn own(&self, name: &str) -> &[&'a Directive] {
        self.0.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// Returns the directives of that name that are in force. One in an inner block drops all of the outer ones.
    pub fn all(&self, name: &str) -> &[&'a Directive] {
        self.nearest(&[name]).map_or(&[], |level| level.own(name))
    }

    pub fn get(&self, name: &str) -> Option<&'a Directive> {
        self.all(name).last().copied()
    }

    /// Returns the directive in force, unless its value is `off`.
    pub fn unless_off(&self, name: &str) -> Option<&'a Directive> {
        self.get(name).filter(|directive| !directive.arg(0).eq_ignore_ascii_case("off"))
    }

    /// Returns the value of an `on` or `off` directive, or `None` if it is not set.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|_| self.unless_off(name).is_some())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    /// Returns the innermost block that has any of these directives, for those that inherit together.
    pub fn nearest(&self, names: &[&str]) -> Option<&Self> {
        self.levels().find(|level| names.iter().any(|name| level.0.by_name.contains_key(name)))
    }

    /// Returns a directive such as `proxy_pass`, which only an `if` or a `limit_except` inherits from its location.
    pub fn handler(&self, names: &[&str]) -> Option<&'a Directive> {
        let is_conditional = matches!(&*self.block().name, "if" | "limit_except");
        let own = names.iter().find_map(|name| self.own(name).first().copied());
        own.or_else(|| self.0.parent.as_ref().filter(|_| is_conditional)?.handler(names))
    }

    /// Returns the innermost `location` around this block, or the block itself.
    pub fn location(&self) -> Option<&'a Directive> {
        self.levels().map(Self::block).find(|block| block.name == "location")
    }

    /// Iterates over the directives with no equivalent, in this block and those around it up to `http` or `stream`.
    pub fn unsupported(&self) -> impl Iterator<Item = &'a Directive> {
        self.levels().filter(|level| level.0.parent.is_some()).flat_map(|level| level.0.unsupported.iter().copied())
    }
}
