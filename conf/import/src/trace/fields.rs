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

    /// nginx looks at a parameter's first value, and a matcher at all. That opens no guard, since a guard on an app
    /// covers every value that the app may take.
    pub(super) fn compare_parameter(&mut self, name: &str, regex: &Pcre, holds: bool) -> Option<bool> {
        // A matcher sees the value decoded, so it would never find an escape, or a `+` that stands for a space.
        let names_escape = Pattern::builtin(r"%|\\\+|\[[^\]]*\+");
        if terms(regex).any(|(pattern, _)| names_escape.is_match(&pattern.to_string())) {
            return None;
        }
        self.server.notes.add(
            "A test of $arg_… heeds the name's letter case, and sees every value of a repeated parameter, decoded. A \
             guard on an app applies if it would for any one of the values, or for the name in another case.",
        );
        self.compare_optional(Subject::Parameter(name.into()), regex, holds)
    }

    pub(super) fn compare_cookie(&mut self, name: &str, regex: &Pcre, holds: bool) -> Option<bool> {
        let (value, holds) = match regex.pattern.form() {
            _ if regex.look_ahead.is_some() => return None,
            Form::Exact(text) if text.is_empty() => ("[^;]".into(), !holds),
            Form::Exact(text) => (format!("{}(;|$)", pattern::escape(text)), holds),
            Form::Prefix(text) if !text.is_empty() => (pattern::escape(text), holds),
            _ if *regex.pattern.to_string() == *super::condition::TRUTHY => ("([^0;]|0[^;])".into(), holds),
            _ => (in_cookie(&regex.pattern)?, holds),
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

/// Rewrites a regex on a cookie's value for the whole header, if no match of it can reach into the next cookie.
fn in_cookie(regex: &Pattern) -> Option<String> {
    let source = regex.to_string();
    let (flags, body) = source.strip_prefix("(?i)").map_or(("", &*source), |body| ("i", body));
    let (start, body) = body.strip_prefix('^').map_or(("[^;]*", body), |body| ("", body));
    let (end, body) = body.strip_suffix('$').map_or(("", body), |body| ("(;|$)", body));
    let whole = Pattern::regex(&format!("^(?{flags}:{body})$")).filter(|whole| !whole.is_match(""))?;
    let semicolon = Pattern::builtin(";");
    let stays_inside = witness(&[vec![Term::new(&whole, true)], vec![Term::new(&semicolon, true)]]) == Witness::None;
    // An anchor before or after `a|b` holds for one branch alone.
    let is_sequence = !body.contains('|') || body.starts_with('(') && body.find(')') == Some(body.len() - 1);
    (stays_inside && !body.contains(['^', '$']) && (is_sequence || !start.is_empty() && end.is_empty()))
        .then(|| format!("{start}(?{flags}:{body}){end}"))
}

/// Whether a regex has no wildcard, by which a match could reach from the path into the query.
fn is_list(source: &str) -> bool {
    !source.contains(['*', '+'])
}
