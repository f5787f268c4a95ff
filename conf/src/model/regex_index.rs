//! Finds the regex routes that a path may match in one pass over the path, however many routes there are.
//!
//! Most patterns hold some literal text that every match must contain. An Aho-Corasick automaton looks for all of
//! these at once, and only the routes whose literal occurs are tried.

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::{Matcher, Pattern, Route};

/// With fewer regex routes than this, trying each one is cheaper than the index.
const MIN_ROUTES: usize = 8;
/// A literal shorter than this occurs in too many paths, so it is chosen only as a last resort.
const MIN_SELECTIVE_LENGTH: usize = 3;

/// A set of lower-case literals, of which every match of a pattern contains at least one.
type Requirement = Vec<Vec<u8>>;

/// An Aho-Corasick automaton over the required literals of one site's regex routes.
#[derive(Debug)]
pub(super) struct RegexIndex {
    automaton: AhoCorasick,
    /// For each literal of the automaton, the routes that need it.
    routes: Vec<Vec<u32>>,
    /// For each route of the site, whether the index decides if it is tried.
    covered: Vec<bool>,
}

impl RegexIndex {
    /// Builds the index. Returns `None` if the site has too few regex routes.
    pub fn new(routes: &[Route]) -> Option<Self> {
        if routes.iter().filter_map(patterns).count() < MIN_ROUTES {
            return None;
        }
        let choices: Vec<_> = routes.iter().map(requirements_of_route).collect();
        let mut uses = HashMap::<&[u8], usize>::default();
        choices.iter().flatten().flatten().flatten().flatten().for_each(|text| *uses.entry(text).or_default() += 1);
        let cost = |requirement: &&Requirement| {
            let shortest = requirement.iter().map(Vec::len).min().unwrap_or(0);
            let shared: usize = requirement.iter().map(|text| uses[&text[..]]).sum();
            (shortest < MIN_SELECTIVE_LENGTH, shared, usize::MAX - shortest)
        };
        let mut by_literal = HashMap::<&[u8], Vec<u32>>::default();
        for (route, patterns) in (0..).zip(&choices) {
            let chosen = patterns.iter().flatten().filter_map(|choices| choices.iter().min_by_key(cost));
            chosen.flatten().for_each(|text| by_literal.entry(text).or_default().push(route));
        }
        let (literals, routes): (Vec<_>, _) = by_literal.into_iter().unzip();
        let automaton = AhoCorasick::builder().ascii_case_insensitive(true).build(literals).ok()?;
        Some(Self { automaton, routes, covered: choices.iter().map(Option::is_some).collect() })
    }

    pub fn covers(&self, route: u32) -> bool {
        self.covered[route as usize]
    }

    /// Returns the covered routes that may match `path`, in descending order.
    pub fn search(&self, path: &[u8]) -> Vec<u32> {
        // A bit set of the literals found, so that a path which repeats a literal adds its routes only once.
        let mut seen = smallvec::SmallVec::<[u64; 32]>::from_elem(0, self.routes.len().div_ceil(64));
        let mut routes = Vec::new();
        for literal in self.automaton.find_overlapping_iter(path).map(|found| found.pattern().as_usize()) {
            let (word, bit) = (&mut seen[literal / 64], 1 << (literal % 64));
            if *word & bit == 0 {
                *word |= bit;
                routes.extend_from_slice(&self.routes[literal]);
            }
        }
        routes.sort_unstable_by(|one, other| other.cmp(one));
        routes.dedup();
        routes
    }
}

fn patterns(route: &Route) -> Option<&[Pattern]> {
    route.matchers.iter().find_map(|matcher| if let Matcher::Regex(list) = matcher { Some(&list[..]) } else { None })
}

/// Returns the requirements of each of the route's patterns, or `None` if a pattern has none.
fn requirements_of_route(route: &Route) -> Option<Vec<Vec<Requirement>>> {
    let of_pattern = |pattern: &Pattern| Some(requirements(&pattern.syntax()?)).filter(|found| !found.is_empty());
    patterns(route)?.iter().map(of_pattern).collect()
}

/// Returns requirements that every match of `hir` meets.
fn requirements(hir: &Hir) -> Vec<Requirement> {
    match hir.kind() {
        HirKind::Capture(group) => requirements(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => requirements(&repeated.sub),
        HirKind::Concat(parts) => {
            let runs = parts.chunk_by(|one, other| literal(one).is_some() && literal(other).is_some());
            let of_run = |run: &[Hir]| match run.iter().map(literal).collect::<Option<Vec<_>>>() {
                Some(texts) => vec![vec![texts.concat()]],
                None => requirements(&run[0]),
            };
            runs.flat_map(of_run).collect()
        }
        HirKind::Alternation(branches) => {
            let best = |branch| requirements(branch).into_iter().max_by_key(|any| any.iter().map(Vec::len).min());
            branches.iter().map(best).collect::<Option<Vec<_>>>().map(|all| all.concat()).into_iter().collect()
        }
        _ => literal(hir).map(|text| vec![text]).into_iter().collect(),
    }
}

/// Returns, in lower case, the only text that `hir` matches apart from letter case. `(?i)` turns each letter into a
/// class.
fn literal(hir: &Hir) -> Option<Vec<u8>> {
    match hir.kind() {
        HirKind::Literal(text) => Some(text.0.to_ascii_lowercase()),
        HirKind::Class(Class::Bytes(class)) => {
            let mut bytes = class.iter().flat_map(|range| range.start()..=range.end());
            let first = bytes.next()?.to_ascii_lowercase();
            bytes.all(|byte| byte.to_ascii_lowercase() == first).then(|| vec![first])
        }
        _ => None,
    }
}
