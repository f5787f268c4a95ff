//! Which of a site's routes a path may take.
//!
//! A route's matchers lie several pointers away from it, so with many sites each route that is tried costs some cache
//! misses. Clues lie side by side in the site, and rule out most routes without touching them. A site with
//! many regex routes also has a [`RegexIndex`], which stands in for their clues.

use smallvec::SmallVec;

use super::{Matcher, Route, regex_index::RegexIndex};

#[derive(Debug)]
pub(crate) struct RoutePrefilter {
    /// Clues with the index of their route, in the routes' order. A route can match only if one of its clues holds.
    hints: SmallVec<[(u32, Hint); 32]>,
    regexes: Option<Box<RegexIndex>>,
}

/// What can be told of a path from the length and the [`tail`] of a text.
#[derive(Debug, Clone, Copy)]
enum Hint {
    Starts(u16, u32),
    /// In any letter case.
    Ends(u16, u32),
}

/// The bits in which ASCII letters of the two cases differ.
const CASE_BITS: u32 = 0x2020_2020;

impl RoutePrefilter {
    /// Returns the indices of the routes that may match `path`, in ascending order.
    #[inline]
    pub fn candidates(&self, path: &[u8]) -> impl Iterator<Item = u32> {
        let mut last = None;
        let is_next = move |&&(route, hint): &&(u32, Hint)| hint.matches(path) && last.replace(route) != Some(route);
        let mut hinted = self.hints.iter().filter(is_next).map(|&(route, _)| route).peekable();
        let mut indexed = self.regexes.as_ref().map_or_else(Vec::new, |index| index.search(path));
        std::iter::from_fn(move || match indexed.last() {
            None => hinted.next(),
            Some(next) => hinted.next_if(|route| route < next).or_else(|| indexed.pop()),
        })
    }

    pub fn new(routes: &[Route]) -> Self {
        let hints = |route: &Route| route.matchers.iter().find_map(hints).unwrap_or(vec![Hint::starts(b"")]);
        let regexes = RegexIndex::new(routes).map(Box::new);
        let others = (0..).zip(routes).filter(|(index, _)| regexes.as_ref().is_none_or(|it| !it.covers(*index)));
        let numbered = others.flat_map(|(index, route)| hints(route).into_iter().map(move |it| (index, it)));
        Self { hints: numbered.collect(), regexes }
    }
}

/// One for each item of the matcher's list, if each has one.
fn hints(matcher: &Matcher) -> Option<Vec<Hint>> {
    match matcher {
        Matcher::Path(paths) | Matcher::Prefix(paths) => {
            Some(paths.iter().map(|path| Hint::starts(path.as_bytes())).collect())
        }
        Matcher::Ext(extensions) => {
            extensions.iter().map(|ext| (ext != Matcher::SCRIPT).then(|| Hint::ends(ext.as_bytes()))).collect()
        }
        Matcher::Regex(patterns) => {
            patterns.iter().map(|pattern| Some(Hint::starts(&pattern.literal_start()?))).collect()
        }
        _ => None,
    }
}

impl Hint {
    fn starts(text: &[u8]) -> Self {
        let length = u16::try_from(text.len()).unwrap_or(0);
        Self::Starts(length, tail(&text[..length.into()]))
    }

    fn ends(text: &[u8]) -> Self {
        Self::Ends(text.len().min(4) as u16, tail(text) | CASE_BITS)
    }

    #[inline]
    fn matches(self, path: &[u8]) -> bool {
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
