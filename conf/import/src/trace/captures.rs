//! Says what `$1` and the other groups hold, in terms of the path as the client sent it.

use super::{Trace, preimage::pieces};
use crate::{
    condition::{Condition, Facts},
    pattern::{Pattern, Pcre, Piece, Substitution, Term, Witness, witness},
    value::{Part, Value},
};

/// How a regex ends whose last group takes the rest of the text.
const OPEN_ENDS: [&str; 4] = [".*)", ".+)", ".*)?", ".+)?"];

impl Trace<'_, '_> {
    /// Sets the groups of a regex that has matched. As in nginx, one without groups clears them.
    pub(super) fn capture(&mut self, value: &Value, regex: &Pcre) {
        let pattern = &regex.pattern;
        // The name of an index has no slash, so it only makes such a last group longer.
        let (name, dir) = match value.parts() {
            [_, .., Part::Text(name)] if self.request.is_index && !name.contains('/') => {
                (&**name, value.strip_suffix(name))
            }
            _ => ("", None),
        };
        let takes_rest = ends_with_any(pattern, &["/(.+)", "(/.+)"])
            || pattern.group_count() == 1 && ends_with_any(pattern, &OPEN_ENDS);
        let is_found = |dir: &Value| *dir == Value::path() && self.facts().implies(&[Condition::path(pattern.clone())]);
        let dir = dir.filter(|dir| ends_with_any(pattern, &["/(.*)", "(/.*)"]) || takes_rest && is_found(dir));
        let (value, name) = dir.as_ref().map_or((value, ""), |dir| (dir, name));
        let (count, frame) = (regex.group_count(), pattern.frame().filter(|(_, after)| after.is_empty()));
        let (path, query) = value.split_query();
        let group = |number: usize| match (value.constant(), &frame) {
            _ if regex.lost_groups.is_some() => None,
            (Some(text), _) => Some(pattern.captures(text)?.get(number)?.as_str().into()),
            (_, Some((before, _)))
                if number == 1
                    && let Some(rest) = value.strip_prefix(before) =>
            {
                Some(rest)
            }
            _ => {
                let own = match path.parts() {
                    [Part::Tail(start)] if start.is_empty() => pattern.clone(),
                    [Part::Tail(start)] if let Some(own) = pattern.with_start("", start) => own,
                    [Part::Text(new), Part::Tail(old)] if let Some(own) = pattern.with_start(new, old) => own,
                    _ => {
                        return composed_group(value, pattern, number)
                            .or_else(|| split_group(self.facts(), value, pattern, number));
                    }
                };
                // In `$request_uri`, a final `(.*)` takes the query too.
                let takes_rest = number == count && ends_with_any(pattern, &OPEN_ENDS);
                let rest = query.clone().filter(|_| takes_rest).unwrap_or_default();
                Some(Value::from(Part::Group(own, number)).with_query("?", &rest))
            }
        };
        let groups =
            (1..=count).map(|number| group(number).unwrap_or_else(|| Part::Unknown(number.to_string()).into()));
        let mut groups: Vec<_> = groups.collect();
        groups.last_mut().into_iter().for_each(|last| last.push(Part::Text(name.into())));
        self.request.groups = groups;
        for (name, number) in &regex.names {
            self.bind(name, self.request.groups.get(number - 1).cloned().unwrap_or_default());
        }
    }
}

fn ends_with_any(pattern: &Pattern, endings: &[&str]) -> bool {
    endings.iter().any(|ending| pattern.to_string().trim_end_matches('$').ends_with(ending))
}

/// Returns a group of a regex such as `^(.+\.php)(.*)$` that has matched `/index.php$uri` or `${uri}index.php`, if one
/// of its groups is the same text for all paths.
fn split_group(facts: &Facts, value: &Value, pattern: &Pattern, number: usize) -> Option<Value> {
    let any_path = Pattern::builtin("^(/|$)");
    let known = match value.parts() {
        [_, Part::Group(regex, number)] if regex.group_is_path(*number) => vec![vec![Term::new(&any_path, true)]],
        [Part::Text(_), Part::Tail(start)] | [Part::Tail(start), Part::Text(_)] => {
            let clauses = facts.path_clauses().into_iter();
            clauses.map(|clause| clause.into_iter().map(|term| term.around(start, "")).collect()).collect()
        }
        _ => return None,
    };
    let always_is = |group, text: &str, (before, after)| {
        let same = Substitution::new(pattern, &[Piece::Group(group)])?.preimage(&Pattern::exact(text))?;
        let same = Pattern::unwritten(same);
        let other = vec![Term::new(&same, false).around(before, after)];
        (witness(&[&[other], &known[..]].concat()) == Witness::None).then_some(())
    };
    let text = match value.parts() {
        [Part::Text(text), _] => text,
        [Part::Tail(start), Part::Text(end)] if start.is_empty() && pattern.is_split() && number <= 2 => {
            return always_is(2, "", ("", &**end)).map(|()| if number == 1 { value.clone() } else { Value::default() });
        }
        _ => return None,
    };
    let Witness::Found(path) = witness(&known) else { return None };
    let first = pattern.captures(&format!("{text}{}", String::from_utf8(path).ok()?))?.into_iter().nth(1)?;
    always_is(1, &first, (&**text, ""))?;
    let rest = value.strip_prefix(&first).filter(|_| text.starts_with(&first))?;
    if number == 1 { Some(Value::from(&*first)) } else { Some(rest).filter(|_| number == 2 && pattern.is_split()) }
}

/// Returns a group of a regex that has matched a value such as `/static/$1`, where `$1` is the end of the path.
fn composed_group(value: &Value, pattern: &Pattern, number: usize) -> Option<Value> {
    let (earlier, pieces) = pieces(value)?;
    let ([Piece::Text(_), Piece::Group(last)] | [Piece::Group(last)]) = pieces[..] else { return None };
    let rest = pattern.remainder(value.leading_text())?;
    Some(match rest.captured.get(number - 1) {
        Some(text) => Value::from(&**text),
        None => Part::Group(earlier.continued_by(last, &rest)?, last - 1 + number - rest.captured.len()).into(),
    })
}
