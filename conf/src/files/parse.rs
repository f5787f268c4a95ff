//! Parses one config file into a value tree, with hints for common syntax errors.

use std::{cell::RefCell, ops::Range, path::Path};

use foldhash::HashSet;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::environment;
use crate::{
    document::{Data, Entry, Value},
    read::{Context, INVISIBLE},
    source::{Origin, SourceFile},
};

/// The limit on nested tables and lists. The deepest valid key is at depth 7.
const MAX_DEPTH: usize = 16;

/// Keys whose values are host names and addresses. These are not secret, so the error log does not mask them.
const ADDRESS_KEYS: [&str; 7] = ["hosts", "listen", "listen_tls", "address", "servers", "proxy", "php"];

/// Parses the bytes of one file. Returns `None` after reporting an encoding or syntax error.
pub(super) fn parse(context: &mut Context, path: &Path, bytes: &[u8]) -> Option<Value> {
    let name = path.display().to_string();
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]) {
        context.error(Origin::default(), format!("{name} looks like UTF-16, and TOML is UTF-8"), "save it as UTF-8");
        return None;
    }
    // CRLF becomes LF, so that a multi-line string is the same on whichever system the file was saved.
    let text = String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (file, source) = context.sources.add(name, text);
    let parser = Parser { context, file, source: &source, variables: RefCell::default() };
    if str::from_utf8(bytes).is_err() {
        let at = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        context.error(parser.origin(at..at + 3), "this is not UTF-8", "save the file as UTF-8");
        return None;
    }
    let (table, errors) = DeTable::parse_recoverable(&source.text);
    if !errors.is_empty() {
        parser.report(errors);
        discard(DeValue::Table(table.into_inner()));
        return None;
    }
    let value = Value { origin: parser.origin(0..0), data: parser.table(table.into_inner(), 0) };
    for Variable { name, value, is_address } in parser.variables.into_inner() {
        context.sources.add_variable(&name, &value, is_address);
    }
    Some(value)
}

/// An environment variable that a file uses.
#[derive(PartialEq, Eq, Hash)]
struct Variable {
    name: String,
    value: String,
    is_address: bool,
}

/// Converts the TOML parser's output for one file into a value tree.
struct Parser<'a> {
    context: &'a Context,
    file: u32,
    source: &'a SourceFile,
    variables: RefCell<HashSet<Variable>>,
}

impl Parser<'_> {
    fn origin(&self, span: Range<usize>) -> Origin {
        Origin { file: self.file, start: span.start as u32, end: span.end as u32, ..Origin::default() }
    }

    /// Reports the first syntax error of each line. Later errors on a line are usually caused by the first.
    fn report(&self, errors: Vec<toml::de::Error>) {
        let text = &self.source.text;
        if text.trim().contains('\n') && !text.lines().any(looks_like_toml) {
            let is_nginx = text.lines().any(|line| line.trim_end().ends_with(';'));
            let what = if is_nginx {
                "looks like an nginx config, which `turnpike import` translates to TOML"
            } else {
                "is not TOML"
            };
            return self.context.error(Origin::default(), format!("{} {what}", self.source.name), "");
        }
        let mut lines = HashSet::default();
        for error in errors {
            let span = error.span().unwrap_or_default();
            let (number, _, line) = self.source.line_at(span.start);
            if lines.insert(number) {
                let hint = syntax_hint(error.message(), line);
                self.context.error(self.origin(span), error.message(), hint);
            }
        }
    }

    fn table(&self, table: DeTable, depth: usize) -> Data {
        let entry = |(key, value): (Spanned<_>, _)| {
            let (origin, key) = (self.origin(key.span()), String::from(key.into_inner()));
            Entry { origin, value: self.value(&key, value, depth + 1), key }
        };
        let mut entries: Vec<_> = table.into_iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.origin.start);
        Data::Table(entries)
    }

    fn value(&self, key: &str, value: Spanned<DeValue>, depth: usize) -> Value {
        let origin = self.origin(value.span());
        let invalid = |message: &str, hint: &str| {
            self.context.error(origin, message, hint);
            Data::Invalid
        };
        let note = |name: &str, value: &str| {
            let variable = Variable { name: name.into(), value: value.into(), is_address: ADDRESS_KEYS.contains(&key) };
            self.variables.borrow_mut().insert(variable);
        };
        let data = match value.into_inner() {
            deep if depth > MAX_DEPTH => {
                discard(deep);
                invalid(&format!("values may be nested {MAX_DEPTH} deep at most"), "")
            }
            DeValue::String(text) => match environment::expand(&text, note) {
                Ok(text) => Data::Text(text.into()),
                Err(error) => invalid(&error.message, &error.hint),
            },
            DeValue::Integer(integer) => match i64::from_str_radix(integer.as_str(), integer.radix()) {
                Ok(integer) => Data::Number(integer.to_string()),
                Err(_) => invalid("this number is too large", ""),
            },
            DeValue::Float(float) => Data::Number(float.as_str().into()),
            DeValue::Boolean(flag) => Data::Bool(flag),
            DeValue::Datetime(_) => invalid("no key takes a date or a time of day", "if it is text, put it in quotes"),
            DeValue::Array(items) => {
                Data::List(items.into_iter().map(|item| self.value(key, item, depth + 1)).collect())
            }
            DeValue::Table(table) => self.table(table, depth),
        };
        Value { origin, data }
    }
}

/// Drops a value without recursion. Dotted keys in inline tables can nest thousands deep, and overflow the stack.
fn discard(value: DeValue) {
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            DeValue::Array(items) => pending.extend(items.into_iter().map(Spanned::into_inner)),
            DeValue::Table(table) => pending.extend(table.into_iter().map(|(_, value)| value.into_inner())),
            _ => {}
        }
    }
}

/// Whether a line starts a table or sets a key, unlike nginx's `location = /a {`.
fn looks_like_toml(line: &str) -> bool {
    let line = line.split('#').next().unwrap_or_default().trim();
    let is_key = |key: &str| !key.trim().contains([' ', '\t']) && key.trim() != "location";
    !line.ends_with([';', '{']) && (line.starts_with('[') || line.split_once('=').is_some_and(|(key, _)| is_key(key)))
}

fn syntax_hint(message: &str, line: &str) -> &'static str {
    let line = line.trim_matches([' ', '\t']);
    if line.contains('\r') {
        "this line ends in CR alone; save the file with LF or CRLF"
    } else if line.contains(INVISIBLE) {
        "this line has an invisible character, such as a no-break space; type it again"
    } else if line.starts_with("```") {
        "this is a Markdown fence; remove the line"
    } else if message.contains("escape") {
        r"in single quotes a backslash stands for itself: '\.php$'"
    } else if message.contains("recurs") {
        "these values are nested too deep"
    } else if message.contains("duplicate") && line.starts_with('[') {
        "each site starts with [[site]] and each route with [[site.route]]; any other table may stand only once"
    } else if line.contains(['“', '”', '‘', '’']) {
        "this line has typographic quotes, and TOML needs plain ones"
    } else if line.ends_with([';', '{']) {
        r#"the config is TOML: each line is key = "value", with no semicolon"#
    } else {
        ""
    }
}
