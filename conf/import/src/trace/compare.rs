//! Turns a regex on a variable's value into conditions on the request as the client sent it.

use super::{Trace, Verdict, clients, preimage::judge};
use crate::{
    condition::{Condition, Subject, Test},
    pattern::{Pattern, Pcre},
    value::{Part, Value},
};

/// The methods that a trace tells apart where the method is only a part of a value. HEAD goes with GET, as in `methods`.
const COMMON_METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

impl Trace<'_, '_> {
    /// Whether a regex is found in a value, or with `holds` false whether it is not. Returns `None` if no route can
    /// tell. A match sets `$1` and the named groups.
    pub fn matches(&mut self, value: &Value, regex: &Pcre, holds: bool) -> Option<bool> {
        let answer = self.compare(value, regex, holds)?;
        if answer == holds {
            self.capture(value, regex);
        }
        Some(answer)
    }

    /// The same as [`Self::matches`], but leaves the groups alone.
    pub fn compare(&mut self, value: &Value, regex: &Pcre, holds: bool) -> Option<bool> {
        let terms: Vec<_> = terms(regex).collect();
        let is_found = match value.parts() {
            [Part::Tail(start), Part::Query("?")] if start.is_empty() => self.compare_request_uri(regex),
            [Part::Placeholder("scheme")] => {
                return self.compare(&if self.server.is_tls() { "https" } else { "http" }.into(), regex, holds);
            }
            [Part::Placeholder("host")] => return self.compare_host(regex, holds),
            [Part::Header(name)] if name == "Host" => return self.compare_host(regex, holds),
            [Part::Header(name)] => return self.compare_optional(Subject::Header(name.clone()), regex, holds),
            [Part::Parameter(name)] => return self.compare_parameter(name, regex, holds),
            [Part::Cookie(name)] => return self.compare_cookie(name, regex, holds),
            [Part::Placeholder("method")] => {
                if is_match(regex, "GET") && !is_match(regex, "HEAD") {
                    self.server.notes.add("Where a test of the method names GET, HEAD counts as GET.");
                }
                return self.compare_subject(Subject::Method, regex, holds);
            }
            [Part::Placeholder("client_ip")] if terms.len() == 1 => {
                return self.ask(|_| match clients::networks(&regex.pattern) {
                    Some(networks) if networks.is_empty() => {
                        if holds {
                            Verdict::Never
                        } else {
                            Verdict::Always
                        }
                    }
                    Some(networks) => Verdict::When(vec![Condition::new(Test::Client(networks)).is(holds)]),
                    None => Verdict::Unknown,
                });
            }
            [Part::Query("")] => return self.compare_subject(Subject::Query, regex, holds),
            [_, _, ..] if let Some(settled) = self.settle(value) => return self.compare(&settled, regex, holds),
            [Part::Text(start), rest @ (Part::Header(_) | Part::Parameter(_) | Part::Query(""))] => {
                let rest = Value::from(rest.clone());
                for (pattern, is_wanted) in terms {
                    if !self.compare(&rest, &pattern.after(start)?.into(), is_wanted)? {
                        return Some(!holds);
                    }
                }
                Some(true)
            }
            _ if terms.len() == 1 => {
                return self.ask(|trace| judge(trace.facts(), value, [(&regex.pattern, holds)].into_iter()));
            }
            _ => self.ask(|trace| judge(trace.facts(), value, terms.into_iter())),
        };
        is_found.map(|is_found| is_found == holds)
    }

    /// Whether each pattern is found, or is not, in its value. The values are made from the path. Forks once at most.
    pub fn compare_all(&mut self, tests: &[(&Value, &Pattern, bool)]) -> Option<bool> {
        self.ask(|trace| {
            let (mut all, mut is_known) = (Vec::new(), true);
            for &(value, pattern, holds) in tests {
                match judge(&trace.facts().with(&all), value, [(pattern, holds)].into_iter()) {
                    Verdict::When(conditions) => all.extend(conditions),
                    Verdict::Always => {}
                    Verdict::Never => return Verdict::Never,
                    Verdict::Unknown => is_known = false,
                }
            }
            if is_known { Verdict::When(all) } else { Verdict::Unknown }
        })
    }

    /// Makes a value constant if it depends only on the scheme and the host.
    pub(super) fn settle_all(&mut self, mut value: Value) -> Value {
        let is_host = |part: &Part| *part == Part::Placeholder("host");
        let first_name = self.server.names().find(|name| name.contains('.') && !name.contains(['*', '~']));
        if let Some(name) = first_name.filter(|_| value.parts().iter().any(is_host) && self.server.host().is_none()) {
            self.server.notes.add("In the body of a `return`, $host is the first `server_name` for an unknown host.");
            let named = |part: &Part| {
                if is_host(part) { Part::Text(name.trim_start_matches('.').into()) } else { part.clone() }
            };
            value = value.parts().iter().map(named).fold(Value::default(), Value::join);
        }
        while !value.parts().contains(&Part::Placeholder("method"))
            && let Some(settled) = self.settle(&value)
        {
            value = settled;
        }
        value
    }

    /// Replaces the first part of a value that has only a few possible texts, such as the method, by one of them.
    fn settle(&mut self, value: &Value) -> Option<Value> {
        let is_few = |part: &Part| matches!(part, Part::Placeholder("method" | "scheme" | "host"));
        let index = value.parts().iter().position(is_few)?;
        let text = match value.parts()[index] {
            Part::Placeholder("scheme") => if self.server.is_tls() { "https" } else { "http" }.into(),
            Part::Placeholder("host") => self.server.host()?,
            _ => {
                let mut is_method =
                    |method: &&str| self.meets(Condition::text(Subject::Method, Pattern::exact(*method)));
                COMMON_METHODS.into_iter().find(&mut is_method).unwrap_or("OTHER").into()
            }
        };
        let parts = value
            .parts()
            .iter()
            .enumerate()
            .map(|(own, part)| if own == index { Part::Text(text.clone()) } else { part.clone() });
        Some(parts.fold(Value::default(), Value::join))
    }
}

pub(super) fn terms(regex: &Pcre) -> impl Iterator<Item = (&Pattern, bool)> {
    [(&regex.pattern, true)].into_iter().chain(regex.look_ahead.iter().map(|(pattern, holds)| (pattern, *holds)))
}

pub(super) fn is_match(regex: &Pcre, text: &str) -> bool {
    terms(regex).all(|(pattern, holds)| pattern.is_match(text) == holds)
}
