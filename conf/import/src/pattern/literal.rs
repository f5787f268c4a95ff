//! The literal text with which a pattern starts.

use regex_syntax::hir::{Hir, HirKind, Look};

use super::{Form, Pattern, Term, Witness, parse, witness};

impl Pattern {
    /// Returns a text with which every text of the set starts.
    pub fn start(&self) -> &[u8] {
        let anchored_literal = |syntax: Hir| match (syntax.kind(), syntax.kind().subs()) {
            (HirKind::Concat(_), [first, second, ..]) => match (first.kind(), second.kind()) {
                (HirKind::Look(Look::Start), HirKind::Literal(text)) => Some(text.0.to_vec()),
                _ => None,
            },
            _ => None,
        };
        match &self.0.form {
            Form::Exact(text) | Form::Prefix(text) => text.as_bytes(),
            Form::Regex(_) => self.0.start.get_or_init(|| self.syntax().and_then(anchored_literal).unwrap_or_default()),
        }
    }

    /// Whether a text of the set may start with these bytes. Returns true if in doubt.
    pub fn may_start_with(&self, start: &[u8]) -> bool {
        let own = self.start();
        if own.len() < start.len() { start.starts_with(own) } else { own.starts_with(start) }
    }

    /// Whether the literal forms alone show that no text is in both sets.
    pub fn plainly_excludes(&self, other: &Self) -> bool {
        !self.may_start_with(other.start())
            || match (self.form(), other.form()) {
                (Form::Exact(text), _) => !other.is_match(text),
                (_, Form::Exact(text)) => !self.is_match(text),
                _ => false,
            }
    }

    /// Returns the same regex with another literal start in place of `old`, if it starts with that.
    pub fn with_start(&self, old: &str, new: &str) -> Option<Self> {
        let text = self.to_string();
        let (literal, rest) = split_literal_start(&text)?;
        Self::regex(&format!("^{}{rest}", escape(&format!("{new}{}", literal.strip_prefix(old)?))))
    }

    /// Returns a pattern for the texts that match this one once `start` is put before them. The candidates are this
    /// regex's own endings.
    pub fn after(&self, start: &str) -> Option<Self> {
        let text = self.to_string();
        let (flags, body) = text.split_at(if text.starts_with("(?i)") { "(?i)".len() } else { 0 });
        let endings = body.char_indices().filter(|&(at, _)| body[..at].ends_with(|last| start.ends_with(last)));
        let endings = endings.map(|(at, _)| format!("{flags}^{}", &body[at..]));
        let is_equivalent = |candidate: &Self| {
            let differ =
                |holds: bool| [vec![Term::new(self, holds).around(start, "")], vec![Term::new(candidate, !holds)]];
            [true, false].iter().all(|&holds| witness(&differ(holds)) == Witness::None)
        };
        // The first two candidates match all texts, and none.
        ["", r"[^\s\S]", &text]
            .map(String::from)
            .into_iter()
            .chain(endings)
            .filter_map(|it| Self::regex(&it))
            .find(is_equivalent)
    }
}

/// Escapes the characters that are special in a regex, and no others.
pub fn escape(text: &str) -> String {
    text.chars().flat_map(|each| [SPECIAL.contains(each).then_some('\\'), Some(each)]).flatten().collect()
}

const SPECIAL: &str = r"\.+*?()|[]{}^$";

/// Splits a regex that starts with `^` into the literal text after that, and the rest.
pub(super) fn split_literal_start(regex: &str) -> Option<(String, &str)> {
    let (mut rest, mut literal) = (regex.strip_prefix('^')?, String::new());
    if matches!(parse(regex)?.kind(), HirKind::Alternation(_)) {
        return None;
    }
    loop {
        let mut chars = rest.chars();
        let each = match chars.next() {
            Some('\\') => chars.next().filter(char::is_ascii_punctuation),
            other => other.filter(|each| !SPECIAL.contains(*each)),
        };
        match each.filter(|_| !chars.as_str().starts_with(['*', '+', '?', '{'])) {
            Some(each) => literal.push(each),
            None => return Some((literal, rest)),
        }
        rest = chars.as_str();
    }
}
