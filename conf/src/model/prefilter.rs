//! A prefilter that rules out most of a site's routes for a path, before their matchers run.
//!
//! A route's matchers are several pointers away from it, so with many sites each route that is tried costs cache
//! misses. The prefilter's hints are stored contiguously in the site. A site with many regex routes also has a
//! [`RegexIndex`], which replaces the hints of those routes.

use smallvec::SmallVec;

use super::{Matcher, Route, regex_index::RegexIndex};

/// Selects the routes of one site that are worth trying for a path.
#[derive(Debug)]
pub(crate) struct RoutePrefilter {
    /// Each hint with the index of its route, in route order. A route can match only if one of its hints does.
    hints: SmallVec<[(u32, Hint); 32]>,
    regexes: Option<Box<RegexIndex>>,
}

/// A cheap test that a path must pass to start or end with some text. It holds the text's length and its [`tail`].
#[derive(Debug, Clone, Copy)]
enum Hint {
    Starts(u16, u32),
    /// Unlike `Starts`, this ignores letter case.
    Ends(u16, u32),
}

/// The bit of each byte in which upper- and lower-case ASCII letters differ.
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

/// Returns a hint for each item of the matcher's list, or `None` if some item has none.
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

/// Packs the last four bytes of `text`. The paths of one site tend to start alike and to differ at the end.
#[inline]
fn tail(text: &[u8]) -> u32 {
    match text.last_chunk() {
        Some(&last) => u32::from_be_bytes(last),
        None => text.iter().fold(0, |tail, &byte| tail << 8 | u32::from(byte)),
    }
}
