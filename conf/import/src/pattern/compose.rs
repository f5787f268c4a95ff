//! Joins the regexes of two rewrites into one on the client's path, which captures what the second one would.

use regex_syntax::ast::{AssertionKind, Ast, parse::Parser};

use super::{Pattern, Term, Witness, escape, witness};

/// What is left of a regex once it has read a text.
pub struct Remainder {
    /// What the groups inside that text have captured.
    pub captured: Vec<String>,
    source: String,
    ignores_case: bool,
}

impl Pattern {
    /// Splits an anchored regex after a part that can match `text` and no other start of a text that begins with it.
    pub fn remainder(&self, text: &str) -> Option<Remainder> {
        let whole = self.to_string();
        let (flags, body) = split_flags(&whole);
        let items = items(body)?;
        if !matches!(items.first()?, Ast::Assertion(start) if start.kind == AssertionKind::StartLine) {
            return None;
        }
        let longer = Self::regex(&format!("^{}.", escape(text)))?;
        items.iter().map(|item| body.split_at(item.span().end.offset)).find_map(|(head, rest)| {
            let head = Self::regex(&format!("{flags}{head}$")).filter(|head| head.is_match(text))?;
            let is_unique = text.char_indices().all(|(end, _)| !head.is_match(&text[..end]))
                && witness(&[vec![Term::new(&longer, true)], vec![Term::new(&head, true)]]) == Witness::None;
            let captured = head.captures(text).filter(|_| is_unique)?.split_off(1);
            Some(Remainder { captured, source: rest.into(), ignores_case: !flags.is_empty() })
        })
    }

    /// Puts a remainder in the place of this regex's last group, if that takes the rest of the path.
    ///
    /// Where the remainder matches what the group has captured, the result splits the path at the same place: that place
    /// is still the first that a matcher tries among those that fit.
    pub fn continued_by(&self, group: usize, rest: &Remainder) -> Option<Self> {
        let whole = self.to_string();
        let (flags, body) = split_flags(&whole);
        let body = body.strip_suffix('$').unwrap_or(body);
        let (start, last) = body.split_at(items(body)?.last()?.span().start.offset);
        let takes_empty = Self::regex(&format!("^{}", rest.source))?.is_match("");
        if group != self.group_count() || last != "(.*)" && (last != "(.+)" || takes_empty) {
            return None;
        }
        let switch = match (flags.is_empty(), rest.ignores_case) {
            (true, true) => "(?i)",
            (false, false) => "(?-i)",
            _ => "",
        };
        Self::regex(&format!("{flags}{start}{switch}{}", rest.source))
    }
}

fn split_flags(regex: &str) -> (&str, &str) {
    regex.split_at(if regex.starts_with("(?i)") { "(?i)".len() } else { 0 })
}

/// Returns the parts of a regex that is one sequence, and changes no flags on its way.
fn items(regex: &str) -> Option<Vec<Ast>> {
    let items = match &Parser::new().parse(regex).ok()? {
        Ast::Concat(sequence) => sequence.asts.clone(),
        Ast::Alternation(_) => return None,
        only => vec![only.clone()],
    };
    (!items.iter().any(|item| matches!(item, Ast::Flags(_)))).then_some(items)
}
