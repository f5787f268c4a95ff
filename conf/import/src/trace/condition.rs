//! The condition of an `if`.

use std::rc::Rc;

use super::Trace;
use crate::{
    condition::{Condition, FileKind, Subject, Test},
    nginx::units,
    pattern::{self, Pattern, Pcre},
    syntax::Directive,
    value::{Part, Value},
};

/// The values that nginx counts as true: all but the empty one and `0`.
pub(super) const TRUTHY: &str = "^([^0]|0.)";

impl<'a> Trace<'a, '_> {
    /// Whether the condition of an `if` holds. Returns `None` if no route can tell.
    pub(super) fn holds(&mut self, block: &'a Directive) -> Option<bool> {
        match words(block)[..] {
            ["$invalid_referer"] => self.has_valid_referer().map(|is_valid| !is_valid),
            [variable] => self.is_true(variable),
            [test, path] => self.file_test(block, test.trim_start_matches('!'), path, !test.starts_with('!')),
            [variable, operator, operand] => {
                let (value, holds) = (self.expand(variable), !operator.starts_with('!'));
                match operator {
                    "=" | "!=" => self.equals(&value, operand, holds),
                    "~" | "~*" | "!~" | "!~*" => {
                        let regex = self.server.regex(operand, operator.ends_with('*'));
                        // A regex that matches too much can still show that the original does not match.
                        let answer = self.matches(&value, &regex, holds)?;
                        (regex.is_exact || answer != holds).then_some(answer)
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Whether a string is neither empty nor `0`.
    pub fn is_true(&mut self, text: &str) -> Option<bool> {
        let value = self.expand(text);
        match value.parts() {
            [Part::IsArgs] => self.compare(&Value::query(), &Pattern::builtin(".").into(), true),
            _ => self.compare(&value, &self.server.regex(TRUTHY, false), true),
        }
    }

    fn equals(&mut self, value: &Value, operand: &str, holds: bool) -> Option<bool> {
        let operand = self.expand(operand);
        let text = operand.constant()?;
        if *value == Part::Placeholder("client_ip").into() {
            return Some(self.meets(Condition::new(Test::Client(vec![units::network(text)?])).is(holds)));
        }
        self.compare(value, &Pattern::exact(text).into(), holds)
    }

    fn file_test(&mut self, block: &'a Directive, test: &str, path: &str, holds: bool) -> Option<bool> {
        let path = self.expand(path);
        let test = match (test, path.constant()) {
            ("-f" | "-e" | "-d", Some(path)) if path.starts_with('/') => Test::Exists(path.into()),
            ("-f" | "-e" | "-d", None) if self.request.is_index && Some(&path) == self.filename().as_ref() => {
                return Some((test != "-d") == holds);
            }
            ("-f" | "-e" | "-d", None) if path.unknown().is_none() => {
                let is = |kind| Condition::new(Test::RequestedFile { name: path.clone(), kind });
                let (kind, opposite) = match test {
                    "-f" => (FileKind::File, Some(FileKind::Directory)),
                    "-d" => (FileKind::Directory, Some(FileKind::File)),
                    _ => (FileKind::Any, None),
                };
                // The branch in which the file exists comes first, since only that one can be a route.
                // No directory is named like a script.
                let is_script =
                    self.facts().implies(&[is(FileKind::Any), Condition::path(Pattern::builtin(r"\.php(/|$)"))]);
                if is_script && kind == FileKind::File {
                    return Some(holds);
                }
                let exists = opposite.is_none_or(|other| !self.facts().implies(&[is(other)])) && self.meets(is(kind));
                if exists {
                    self.request.file_test = Some((block, holds));
                }
                return Some(exists == holds);
            }
            _ => return None,
        };
        Some(self.meets(Condition::new(test).is(holds)))
    }

    /// Whether `valid_referers` accepts the request's Referer.
    fn has_valid_referer(&mut self) -> Option<bool> {
        let lines = self.request.scope.all("valid_referers");
        let entries: Vec<_> = lines.iter().flat_map(|line| &line.args).map(String::as_str).collect();
        let host = |entry: &str| {
            let (host, path) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
            let host = match host.strip_prefix('.') {
                Some(domain) => format!(r"([^/:]+\.)?{}", pattern::escape(domain)),
                None => pattern::escape(host).replace(r"\*", "[^/:]+"),
            };
            format!(r"^https?://{host}(:\d+)?{}", if path.is_empty() { "(/|$)".into() } else { pattern::escape(path) })
        };
        let alternative = |entry: &&str| match *entry {
            "none" => Vec::new(),
            "blocked" => vec!["^([^h]|h[^t]|ht[^t]|htt[^p])".into()],
            "server_names" => self.server.names().map(host).collect(),
            _ if let Some(regex) = entry.strip_prefix("~^") => vec![format!("^https?://{regex}")],
            _ if let Some(regex) = entry.strip_prefix('~') => vec![format!("^https?://.*({regex})")],
            _ => vec![host(entry)],
        };
        let valid = entries.iter().flat_map(alternative).collect::<Vec<_>>().join("|");
        let valid: Rc<Pcre> = Some(self.server.regex(&valid, true)).filter(|regex| regex.is_exact)?;
        let referer = |pattern| Condition::text(Subject::Header("Referer".into()), pattern);
        let is_checked = !entries.contains(&"none") || self.meets(referer(Pattern::builtin(".")));
        Some(!(is_checked && (entries == ["none"] || self.meets(referer(valid.pattern.clone()).is(false)))))
    }
}

/// Returns the words between the parentheses.
fn words(block: &Directive) -> Vec<&str> {
    let mut words: Vec<_> = block.args.iter().map(String::as_str).collect();
    match words.first_mut() {
        Some(&mut "(") => _ = words.remove(0),
        Some(first) => *first = first.strip_prefix('(').unwrap_or(first),
        None => {}
    }
    match words.last_mut() {
        Some(&mut ")") => _ = words.pop(),
        Some(last) => *last = last.strip_suffix(')').unwrap_or(last),
        None => {}
    }
    words
}
