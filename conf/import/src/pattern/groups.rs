//! What the groups of a regex can capture.

use regex_syntax::hir::{Hir, HirKind, Look};

use super::{Pattern, Term, Witness, compile, parse, witness};

impl Pattern {
    /// Returns the groups of the first match, starting with the whole match.
    pub fn captures(&self, text: &str) -> Option<Vec<String>> {
        let groups = compile(&self.to_string())?.captures(text.as_bytes())?;
        let text = |group: Option<regex::bytes::Match>| group.map_or(&[][..], |group| group.as_bytes()).to_vec();
        Some(groups.iter().map(|group| String::from_utf8_lossy(&text(group)).into_owned()).collect())
    }

    /// Returns the number of groups, without the whole match.
    pub fn group_count(&self) -> usize {
        self.syntax().map_or(0, |syntax| syntax.properties().explicit_captures_len())
    }

    /// Returns a regex for all that a group can capture.
    pub fn group_regex(&self, number: usize) -> Option<String> {
        /// Returns the group, and whether a match can leave it out.
        fn find(syntax: &Hir, number: usize) -> Option<(&Hir, bool)> {
            let may_skip = match syntax.kind() {
                HirKind::Capture(group) if group.index as usize == number => return Some((&group.sub, false)),
                HirKind::Repetition(repetition) => repetition.min == 0,
                kind => matches!(kind, HirKind::Alternation(_)),
            };
            let (group, is_optional) = syntax.kind().subs().iter().find_map(|sub| find(sub, number))?;
            Some((group, is_optional || may_skip))
        }
        let syntax = self.syntax()?;
        let (group, is_optional) = find(&syntax, number).filter(|found| found.0.properties().look_set().is_empty())?;
        Some(format!("(?:{group}){}", if is_optional { "?" } else { "" }))
    }

    /// Whether a group of this regex on a path is always empty or starts with a slash.
    pub fn group_is_path(&self, number: usize) -> bool {
        fn find(syntax: &Hir, number: usize) -> Option<&Hir> {
            match syntax.kind() {
                HirKind::Capture(group) if group.index as usize == number => Some(&group.sub),
                kind => kind.subs().iter().find_map(|sub| find(sub, number)),
            }
        }
        let (source, Some(syntax)) = (self.to_string(), self.syntax()) else { return false };
        let body = source.trim_start_matches("(?i)");
        let is_first =
            body.starts_with("^(") && !body.starts_with("^(?") || body.starts_with("(.+") || body.starts_with("(.*");
        let group = find(&syntax, number).filter(|group| !group.properties().look_set().contains_word());
        let other = Self::builtin("^[^/]");
        is_first && number == 1 && !matches!(syntax.kind(), HirKind::Alternation(_))
            || group.and_then(|group| Self::regex(&format!("^(?:{group})$"))).is_some_and(|group| {
                witness(&[vec![Term::new(&group, true)], vec![Term::new(&other, true)]]) == Witness::None
            })
    }

    /// Whether the pattern is two groups that share the whole text, of which the second may be optional.
    pub fn is_split(&self) -> bool {
        let is_group = |part: &Hir, number| match part.kind() {
            HirKind::Repetition(inner) if inner.max == Some(1) => {
                matches!(inner.sub.kind(), HirKind::Capture(it) if it.index == number)
            }
            kind => matches!(kind, HirKind::Capture(group) if group.index == number),
        };
        self.syntax().is_some_and(|syntax| match (syntax.kind(), syntax.kind().subs()) {
            (HirKind::Concat(_), [start, first, second, end]) => {
                [start.kind(), end.kind()] == [&HirKind::Look(Look::Start), &HirKind::Look(Look::End)]
                    && is_group(first, 1)
                    && is_group(second, 2)
            }
            _ => false,
        })
    }

    /// If the pattern is one group with literal text around it, as `^/a/(.+)\.html$` is, returns that text. The path is
    /// then always the first text, the group and the second text.
    pub fn frame(&self) -> Option<(String, String)> {
        let syntax = self.syntax()?;
        let mut parts = match syntax.kind() {
            HirKind::Concat(parts) => &parts[..],
            _ => std::slice::from_ref(&syntax),
        };
        let is = |part: Option<&Hir>, look| part.is_some_and(|part| *part.kind() == HirKind::Look(look));
        let (has_start, has_end) = (is(parts.first(), Look::Start), is(parts.last(), Look::End));
        parts = parts.get(usize::from(has_start)..parts.len() - usize::from(has_end))?;
        let at = parts.iter().position(|part| matches!(part.kind(), HirKind::Capture(_)))?;
        let literal = |parts: &[Hir]| match parts {
            [] => Some(String::new()),
            [one] if let HirKind::Literal(text) = one.kind() => String::from_utf8(text.0.to_vec()).ok(),
            _ => None,
        };
        let (before, after) = (literal(&parts[..at])?, literal(&parts[at + 1..])?);
        let takes_all = ["(.*)", "(.+)"].iter().any(|any| parse(any).as_ref() == Some(&parts[at]));
        let starts = has_start || takes_all && matches!(&*before, "" | "/");
        (starts && (has_end || takes_all && after.is_empty())).then_some((before, after))
    }
}
