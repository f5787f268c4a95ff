//! Turns a regex on one field of the request, such as a header, a cookie or `$request_uri`, into conditions.

use super::{
    Trace, Verdict,
    compare::{is_match, terms},
    preimage::MAX_LISTED,
};
use crate::{
    condition::{Condition, Subject},
    pattern::{self, Form, Pattern, Pcre, Term, Witness, witness},
    value::Value,
};

impl Trace<'_, '_> {
    pub(super) fn compare_subject(&mut self, subject: Subject, regex: &Pcre, holds: bool) -> Option<bool> {
        let condition = |(pattern, holds): (&Pattern, _)| Condition::text(subject.clone(), pattern.clone()).is(holds);
        match &terms(regex).map(condition).collect::<Vec<_>>()[..] {
            [only] => Some(self.meets(only.is(holds))),
            all => self.ask(|_| Verdict::When(all.into())).map(|is_found| is_found == holds),
        }
    }

    /// Compares a header or parameter. nginx takes an absent one for an empty one, while no matcher does.
    pub(super) fn compare_optional(&mut self, subject: Subject, regex: &Pcre, holds: bool) -> Option<bool> {
        let is_set = Condition::text(subject.clone(), self.server.regex(".", false).pattern.clone());
        match regex.pattern.form() {
            Form::Exact(text) if text.is_empty() => Some(self.meets(is_set.is(!holds))),
            Form::Prefix(text) if text.is_empty() && regex.look_ahead.is_none() => Some(holds),
            _ if is_match(regex, "") && self.meets(is_set.is(false)) => Some(holds),
            _ => self.compare_subject(subject, regex, holds),
        }
    }

    /// nginx looks at a parameter's first value, and a matcher at each. So that a second value cannot get a request past
    /// `if ($arg_a != …)`, that holds for a repeated parameter. Turnpike's guards do the same for an app, but a
    /// redirect to a login page is no guard.
    pub(super) fn compare_parameter(&mut self, name: &str, regex: &Pcre, holds: bool) -> Option<bool> {
        self.server.notes.add(
            "A test of $arg_… sees every value of a repeated parameter, decoded, and a negated test holds if the \
             parameter is repeated. Only a guard on an app also sees the name in another letter case.",
        );
        // A matcher decodes the name too.
        let spellings = |each: char| format!("({}|%{:02x})", pattern::escape(&each.to_string()), u32::from(each));
        let again: String = name.chars().map(spellings).collect();
        let repeated = self.server.regex(&format!("(^|&){}=.*&{again}=", pattern::escape(name)), true);
        let answer = match names_escape(regex) {
            true => self.compare_encoded_parameter(name, regex, holds),
            false => self.compare_optional(Subject::Parameter(name.into()), regex, holds),
        }?;
        let is_allow_list = !holds && regex.pattern != Pattern::exact("");
        Some(answer || is_allow_list && self.meets(Condition::text(Subject::Query, repeated.pattern.clone())))
    }

    /// Compares a parameter as the client has encoded it, which only a matcher on the whole query sees.
    fn compare_encoded_parameter(&mut self, name: &str, regex: &Pcre, holds: bool) -> Option<bool> {
        let start = format!("(^|&)(?i:{})=", pattern::escape(name));
        let is_set = self.server.regex(&format!("{start}[^&]"), false).pattern.clone();
        if is_match(regex, "") && self.meets(Condition::text(Subject::Query, is_set).is(false)) {
            return Some(holds);
        }
        let value = ListedValue::new(regex, '&')?;
        let answer = self.compare_subject(Subject::Query, &self.server.regex(&(start + &value.regex), false), holds)?;
        // A regex that may reach into the next parameter can still show that there is no match.
        (value.stays_inside || answer != holds).then_some(answer)
    }

    pub(super) fn compare_cookie(&mut self, name: &str, regex: &Pcre, holds: bool) -> Option<bool> {
        let (value, holds) = match regex.pattern.form() {
            _ if regex.look_ahead.is_some() => return None,
            Form::Exact(text) if text.is_empty() => ("[^;]".into(), !holds),
            Form::Exact(text) => (format!("{}(;|$)", pattern::escape(text)), holds),
            Form::Prefix(text) if !text.is_empty() => (pattern::escape(text), holds),
            _ if *regex.pattern.to_string() == *super::condition::TRUTHY => ("([^0;]|0[^;])".into(), holds),
            _ if is_match(regex, "") => return None,
            _ => (ListedValue::new(regex, ';').filter(|value| value.stays_inside)?.regex, holds),
        };
        let regex = self.server.regex(&format!("(^|; *){}={value}", pattern::escape(name)), false);
        self.compare_subject(Subject::Header("Cookie".into()), &regex, holds)
    }

    pub(super) fn compare_host(&mut self, regex: &Pcre, holds: bool) -> Option<bool> {
        if !self.server.tests_host_header.get() {
            if let Some(host) = self.server.host() {
                return Some(is_match(regex, &host) == holds);
            }
            // Requests for the server's exact names are traced by themselves.
            let is_own = |host: &String| self.server.names().any(|name| name.eq_ignore_ascii_case(host));
            if regex.pattern.texts(MAX_LISTED).is_some_and(|hosts| hosts.iter().all(is_own)) {
                return Some(!holds);
            }
        }
        let source = regex.pattern.to_string();
        let with_port = source.strip_suffix('$').map_or(source.clone(), |host| format!(r"{host}\.?(:\d+)?$"));
        let regex = self.server.regex(regex.look_ahead.is_none().then_some(&with_port)?, true);
        self.compare_subject(Subject::Header("Host".into()), &regex, holds)
    }

    /// Compares `$request_uri`, by comparing the path and the query with the parts of the pattern that concern them.
    pub(super) fn compare_request_uri(&mut self, regex: &Pcre) -> Option<bool> {
        let has_query = Condition::text(Subject::Query, self.server.regex(".", false).pattern.clone());
        // The `?` in this class does not start the query.
        let source = regex.pattern.to_string().replace(r"[^\?]", "[^?]");
        // A matcher sees the path decoded, and cannot follow a pattern from the path into the query.
        let for_path = source.split(r"\?").next().unwrap_or_default();
        if for_path.contains('%') || for_path.contains(['=', '&']) && for_path.contains('/') && !is_list(for_path) {
            return None;
        }
        self.server.notes.add(
            "A test of $request_uri goes by the normalized path, and one for text that starts with `/` ignores the query.",
        );
        if let Some((path, query)) = source.split_once(r"\?") {
            let flags = if path.starts_with("(?i)") { "(?i)" } else { "" };
            let has_branches = path.contains('|') && !path.contains('(') || query.contains('|') && !query.contains('(');
            let part = |source: String| Some(self.server.regex(&source, false)).filter(|part| part.is_exact);
            let path =
                part(format!("{path}$")).filter(|_| !has_branches && regex.look_ahead.is_none())?.pattern.clone();
            let query = Condition::text(Subject::Query, part(format!("{flags}^{query}"))?.pattern.clone());
            return self.ask(|_| Verdict::When(vec![Condition::path(path), has_query, query]));
        }
        // One fork for both parts keeps a `map` of many URLs from taking two branches for each.
        let in_path = terms(regex).map(|(pattern, holds)| Condition::path(pattern.clone()).is(holds));
        let conditions = in_path.chain(regex.pattern.needs_end().then(|| has_query.is(false)));
        if self.ask(|_| Verdict::When(conditions.collect()))? {
            return Some(true);
        }
        // Some branches of the pattern may not need the end, as in `^/(a$|b/)`. A query does not get past those.
        if regex.pattern.needs_end() {
            let (path, with_query) = (Value::path(), Value::path().join("?a=b"));
            let in_path = terms(regex).map(|(pattern, holds)| (&path, pattern, holds));
            let tests: Vec<_> = [(&with_query, &regex.pattern, true)].into_iter().chain(in_path).collect();
            if self.compare_all(&tests)? {
                return Some(true);
            }
        }
        let in_query = !regex.pattern.starts_with_slash() && !is_match(regex, "");
        Some(in_query && self.compare_subject(Subject::Query, regex, true)?)
    }
}

/// Whether a regex names `%` or `+`, and so is meant for a value that has not been decoded.
fn names_escape(regex: &Pcre) -> bool {
    let escape = Pattern::builtin(r"%|\\\+|\[[^\]]*\+");
    terms(regex).any(|(pattern, _)| escape.is_match(&pattern.to_string()))
}

/// A regex on the value of a cookie or parameter, rewritten to follow its name in the whole list.
struct ListedValue {
    regex: String,
    /// Whether no match can reach past the value's end.
    stays_inside: bool,
}

impl ListedValue {
    fn new(regex: &Pcre, separator: char) -> Option<Self> {
        let source = regex.look_ahead.is_none().then(|| regex.pattern.to_string())?;
        let (flags, body) = source.strip_prefix("(?i)").map_or(("", &*source), |body| ("i", body));
        let (start, body) = body.strip_prefix('^').map_or((format!("[^{separator}]*"), body), |body| ("".into(), body));
        let (end, body) = body.strip_suffix('$').map_or(("".into(), body), |body| (format!("({separator}|$)"), body));
        let (whole, next) = (Pattern::regex(&format!("^(?{flags}:{body})$"))?, Pattern::regex(&separator.to_string())?);
        let stays_inside = witness(&[vec![Term::new(&whole, true)], vec![Term::new(&next, true)]]) == Witness::None;
        // An anchor before or after `a|b` holds for one branch alone.
        let is_sequence = !body.contains('|') || body.starts_with('(') && body.find(')') == Some(body.len() - 1);
        let has_anchor = body.replace("[^", "[").contains(['^', '$']);
        (!has_anchor && (is_sequence || !start.is_empty() && end.is_empty()))
            .then(|| Self { regex: format!("{start}(?{flags}:{body}){end}"), stays_inside })
    }
}

/// Whether a regex has no wildcard, by which a match could reach from the path into the query.
fn is_list(source: &str) -> bool {
    !source.contains(['*', '+'])
}
