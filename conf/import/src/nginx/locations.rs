//! Puts a server's locations into one list in which the first match wins, as Turnpike's routes are.
//!
//! nginx looks for an exact location, and else remembers the longest prefix and searches the locations inside it. If
//! that finds no exact or regex location, it tries the regexes beside that prefix, unless the prefix has `^~`. This
//! repeats at each level, so no sort alone gives the order: some entries need conditions from other locations.

use std::{cmp::Reverse, rc::Rc};

use super::Scope;
use crate::{
    pattern::{Pattern, Pcre, StartIndex},
    syntax::Directive,
};

/// The directives that make nginx redirect `/a` to a `location /a/`.
const PASSES: [&str; 6] = ["proxy_pass", "fastcgi_pass", "grpc_pass", "uwsgi_pass", "scgi_pass", "memcached_pass"];

/// What a `location` line says about paths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selector<'a> {
    Exact(&'a str),
    Prefix { text: &'a str, stops_regexes: bool },
    Regex { source: &'a str, ignores_case: bool },
    Named(&'a str),
}

impl<'a> Selector<'a> {
    pub fn of(location: &'a Directive) -> Self {
        let attached = |arg: &'a str| {
            let modifier = ["=", "~*", "~", "^~"].into_iter().find(|modifier| arg.starts_with(modifier));
            arg.split_at(modifier.map_or(0, str::len))
        };
        match if location.args.len() == 2 { (location.arg(0), location.arg(1)) } else { attached(location.arg(0)) } {
            ("=", path) => Self::Exact(path),
            (modifier @ ("~" | "~*"), source) => Self::Regex { source, ignores_case: modifier == "~*" },
            ("", name) if name.starts_with('@') => Self::Named(name),
            (modifier, text) => Self::Prefix { text, stops_regexes: modifier == "^~" },
        }
    }

    /// Returns the text that `alias`, or a URI in `proxy_pass`, replaces.
    pub fn literal(self) -> Option<&'a str> {
        if let Self::Exact(text) | Self::Prefix { text, .. } = self { Some(text) } else { None }
    }
}

/// One entry of the list.
#[derive(Clone)]
pub struct Location<'a> {
    pub scope: Scope<'a>,
    /// The patterns of this location and of those around it, from the outside in. All must match.
    pub patterns: Vec<Rc<Pcre>>,
    /// The prefixes that would take the path away from this location.
    pub unless: Vec<Pattern>,
    /// Whether this entry is the location's path without its final slash, which nginx redirects.
    pub adds_slash: bool,
}

pub struct Locations<'a> {
    /// The locations in the order in which they are tried. A path that matches none gets the server's own settings.
    ordered: Vec<Location<'a>>,
    by_start: StartIndex,
    pub named: Vec<(&'a str, Scope<'a>)>,
}

/// The entries for the locations inside one block.
#[derive(Default)]
struct Found<'a> {
    /// Those that end the search.
    decisive: Vec<Location<'a>>,
    /// Those for prefixes, over which the regexes of outer levels take precedence.
    tentative: Vec<Location<'a>>,
}

impl<'a> Locations<'a> {
    pub fn of(server: &Scope<'a>) -> Self {
        let named = server.own("location").iter().filter_map(|&block| match Selector::of(block) {
            Selector::Named(name) => Some((name, server.enter(block))),
            _ => None,
        });
        let outer = Location { scope: server.clone(), patterns: Vec::new(), unless: Vec::new(), adds_slash: false };
        let Found { decisive, tentative } = outer.inner();
        let ordered = [decisive, tentative].concat();
        Self { by_start: ordered.iter().map(Location::start).collect(), ordered, named: named.collect() }
    }

    /// Returns the locations that a path with this start may match, in the order in which they are tried.
    pub fn for_start(&self, start: &[u8]) -> impl Iterator<Item = &Location<'a>> {
        // Every path starts with a slash, so that much rules out nothing.
        let (all, some) = match start.len() {
            0 | 1 => (&self.ordered[..], Vec::new()),
            _ => (&[][..], self.by_start.overlapping(start)),
        };
        all.iter().chain(some.into_iter().map(|index| &self.ordered[index]))
    }
}

impl<'a> Location<'a> {
    /// Returns a text with which all paths of this location start.
    fn start(&self) -> &[u8] {
        self.patterns.iter().map(|regex| regex.pattern.start()).max_by_key(|start| start.len()).unwrap_or_default()
    }

    fn inner(&self) -> Found<'a> {
        let blocks: Vec<_> = self.scope.own("location").iter().map(|&block| (block, Selector::of(block))).collect();
        let mut found = Found::default();
        let mut prefixes = Vec::new();
        for &(block, selector) in &blocks {
            match selector {
                Selector::Exact(path) => found.decisive.push(self.enter(block, Pattern::exact(path).into())),
                Selector::Prefix { text, stops_regexes } => prefixes.push((block, text, stops_regexes)),
                Selector::Regex { .. } | Selector::Named(_) => {}
            }
        }
        for &(block, selector) in blocks.iter().filter(|(block, _)| redirects_to_slash(block)) {
            let bare = selector.literal().and_then(|text| text.strip_suffix('/')).filter(|bare| !bare.is_empty());
            if let Some(bare) = bare.filter(|&bare| blocks.iter().all(|other| other.1.literal() != Some(bare))) {
                // If an exact and a prefix location have that path, the redirect has the settings of the exact one.
                let exact = blocks.iter().find(|other| Some(other.1) == selector.literal().map(Selector::Exact));
                let block = exact.map_or(block, |exact| exact.0);
                found.decisive.push(Self { adds_slash: true, ..self.enter(block, Pattern::exact(bare).into()) });
            }
        }

        let prefixes = longest_first(prefixes);
        let patterns: Vec<_> = prefixes.iter().map(|prefix| Pattern::prefix(prefix.1)).collect();
        let extending = |text: &'a str| {
            let longer = prefixes.iter().zip(&patterns).filter(move |(other, _)| is_longer(other.1, text));
            longer.map(|(other, pattern)| (other.2, pattern.clone()))
        };
        let is_top = self.scope.block().name == "server";
        // The prefixes that keep this level's regexes out, and those inside them that let the regexes in again.
        let (mut stopping, mut reopening) = (Vec::new(), Vec::new());
        for (&(block, text, stops_regexes), pattern) in prefixes.iter().zip(&patterns) {
            let own = self.enter(block, pattern.clone().into());
            let mut alone = own.clone();
            alone.unless.extend(extending(text).map(|(_, longer)| longer));
            let inner = alone.inner();
            found.decisive.extend(inner.decisive);
            if stops_regexes && is_top {
                found.decisive.extend(inner.tentative.into_iter().chain([alone]));
                continue;
            }
            if stops_regexes {
                stopping.push(pattern.clone());
            } else if !is_top && prefixes.iter().any(|outer| outer.2 && is_longer(text, outer.1)) {
                reopening.push(alone);
            }
            found.tentative.extend(inner.tentative.into_iter().chain([own]));
        }

        let mut outside = self.clone();
        outside.unless.extend(stopping);
        for &(block, selector) in &blocks {
            let Selector::Regex { source, ignores_case } = selector else { continue };
            for region in reopening.iter().chain([&outside]) {
                let region = Self { scope: self.scope.clone(), ..region.clone() };
                let own = region.enter(block, Pcre::new(source, ignores_case));
                // nginx builds no tree of exact and prefix locations inside a regex one, so those never match.
                let is_regex =
                    |inner: &Self| inner.scope.levels().take_while(|level| !level.is(block)).all(Scope::is_regex);
                found.decisive.extend(own.inner().decisive.into_iter().filter(is_regex).chain([own.clone()]));
            }
        }
        found
    }

    fn enter(&self, block: &'a Directive, pattern: Pcre) -> Self {
        let patterns = self.patterns.iter().cloned().chain([pattern.into()]).collect();
        Self { scope: self.scope.enter(block), patterns, unless: self.unless.clone(), adds_slash: false }
    }
}

impl Scope<'_> {
    fn is(&self, block: &Directive) -> bool {
        std::ptr::eq(self.block(), block)
    }

    fn is_regex(&self) -> bool {
        matches!(Selector::of(self.block()), Selector::Regex { .. })
    }
}

fn redirects_to_slash(location: &Directive) -> bool {
    location.children().iter().any(|child| PASSES.contains(&&*child.name))
}

fn is_longer(text: &str, start: &str) -> bool {
    text.len() > start.len() && text.starts_with(start)
}

/// Moves each prefix above those that it extends, and otherwise keeps the author's order.
fn longest_first<T>(mut prefixes: Vec<(T, &str, bool)>) -> Vec<(T, &str, bool)> {
    let texts: Vec<_> = prefixes.iter().map(|prefix| prefix.1).collect();
    prefixes.sort_by_cached_key(|prefix| Reverse(texts.iter().filter(|start| is_longer(prefix.1, start)).count()));
    prefixes
}
