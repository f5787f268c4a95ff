//! Which of a site's routes a path may take.
//!
//! A route's matchers lie several pointers away from it, so with many sites each route that is tried costs some cache
//! misses. Clues lie side by side in the site, and rule out most routes without touching them. A site with
//! many regex routes also has a [`RegexIndex`], which stands in for their clues.

use regex_syntax::{
    ParserBuilder,
    hir::{HirKind, Look},
};
use smallvec::SmallVec;

use super::{Matcher, Route, Site, regex_index::RegexIndex};

#[derive(Debug)]
pub(crate) struct Shortlist {
    /// Clues with the index of their route, in the routes' order. A route can match only if one of its clues holds.
    clues: SmallVec<[(u32, Clue); 32]>,
    regexes: Option<Box<RegexIndex>>,
}

/// What can be told of a path from the length and the [`tail`] of a text.
#[derive(Debug, Clone, Copy)]
enum Clue {
    Starts(u16, u32),
    /// In any letter case.
    Ends(u16, u32),
}

/// The bits in which ASCII letters of the two cases differ.
const CASE_BITS: u32 = 0x2020_2020;

impl Site {
    /// In file order, all routes that may match this decoded path, and seldom one that the path alone rules out.
    #[inline]
    pub fn candidates<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Route> {
        let mut last = None;
        let is_next = move |&&(route, clue): &&(u32, Clue)| clue.holds(path) && last.replace(route) != Some(route);
        let mut clued = self.shortlist.clues.iter().filter(is_next).map(|&(route, _)| route).peekable();
        let mut indexed = self.shortlist.regexes.as_ref().map_or_else(Vec::new, |index| index.search(path));
        let merged = std::iter::from_fn(move || match indexed.last() {
            None => clued.next(),
            Some(next) => clued.next_if(|route| route < next).or_else(|| indexed.pop()),
        });
        merged.map(|route| &self.routes[route as usize])
    }
}

impl Shortlist {
    pub fn new(routes: &[Route]) -> Self {
        let clues = |route: &Route| route.matchers.iter().find_map(clues).unwrap_or(vec![Clue::starts(b"")]);
        let regexes = RegexIndex::new(routes).map(Box::new);
        let others = (0..).zip(routes).filter(|(index, _)| regexes.as_ref().is_none_or(|it| !it.covers(*index)));
        let numbered = others.flat_map(|(index, route)| clues(route).into_iter().map(move |it| (index, it)));
        Self { clues: numbered.collect(), regexes }
    }
}

/// One for each item of the matcher's list, if each has one.
fn clues(matcher: &Matcher) -> Option<Vec<Clue>> {
    match matcher {
        Matcher::Path(paths) | Matcher::Prefix(paths) => {
            Some(paths.iter().map(|path| Clue::starts(path.as_bytes())).collect())
        }
        Matcher::Ext(extensions) => {
            extensions.iter().map(|ext| (ext != Matcher::SCRIPT).then(|| Clue::ends(ext.as_bytes()))).collect()
        }
        Matcher::Regex(patterns) => patterns.iter().map(|pattern| literal_start(pattern.as_str())).collect(),
        _ => None,
    }
}

/// For a pattern such as `^/users/(\d+)`.
fn literal_start(pattern: &str) -> Option<Clue> {
    let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).ok()?;
    let HirKind::Concat(parts) = parsed.kind() else { return None };
    match parts.first_chunk()?.each_ref().map(|part| part.kind()) {
        [HirKind::Look(Look::Start), HirKind::Literal(text)] => Some(Clue::starts(&text.0)),
        _ => None,
    }
}

impl Clue {
    fn starts(text: &[u8]) -> Self {
        let length = u16::try_from(text.len()).unwrap_or(0);
        Self::Starts(length, tail(&text[..length.into()]))
    }

    fn ends(text: &[u8]) -> Self {
        Self::Ends(text.len().min(4) as u16, tail(text) | CASE_BITS)
    }

    #[inline]
    fn holds(self, path: &[u8]) -> bool {
        match self {
            Self::Starts(length, wanted) => path.get(..length.into()).is_some_and(|start| tail(start) == wanted),
            Self::Ends(length, wanted) => tail(&path[path.len().saturating_sub(length.into())..]) | CASE_BITS == wanted,
        }
    }
}

/// The last four bytes. The paths of one site tend to start alike, and to differ in these.
#[inline]
fn tail(text: &[u8]) -> u32 {
    match text.last_chunk() {
        Some(&last) => u32::from_be_bytes(last),
        None => text.iter().fold(0, |tail, &byte| tail << 8 | u32::from(byte)),
    }
}
