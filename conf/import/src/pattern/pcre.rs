//! Translates PCRE, which nginx uses, into patterns in Turnpike's syntax.

use std::ops::Range;

use super::{
    Pattern, assertions, escape,
    look_around::{negate, other_extensions, without_look_behind},
    split_literal_start,
};

/// The start of the usual location for dot files.
const DOT_FILES: &str = r"/\.(?!well-known";
/// The paths that it leaves out, and those that it leaves out if a slash follows the name.
const WELL_KNOWN: [&str; 2] = [r"^(/(\.well-known|[^./])[^/]*)*/?$", r"^/((\.well-known|[^./][^/]*)/)*([^./][^/]*)?$"];

/// A PCRE pattern in Turnpike's terms.
#[derive(Debug, Clone)]
pub struct Pcre {
    /// What must be found in the text.
    pub pattern: Pattern,
    /// What a look-ahead adds: a further pattern, and whether it must be found or must not.
    pub look_ahead: Option<(Pattern, bool)>,
    /// The names of groups, with their numbers.
    pub names: Vec<(String, usize)>,
    /// False if a part has no equivalent. `pattern` then matches all that the original does, and more.
    pub is_exact: bool,
    /// How many groups the original has, if `pattern` does not capture the same as they do.
    pub lost_groups: Option<usize>,
}

impl Pcre {
    pub fn new(source: &str, ignores_case: bool) -> Self {
        let scan = Scanner::scan(source);
        let flags = if ignores_case && source.contains(char::is_alphabetic) { "(?i)" } else { "" };
        let regex = |text: &str| Pattern::regex(&format!("{flags}{text}"));
        let exact = || match &scan.look_arounds[..] {
            _ if !scan.is_exact => None,
            [] => Some((regex(&scan.text)?, None)),
            [_] if let Some(end) = scan.text.strip_prefix(DOT_FILES)
                && matches!(end.trim_start_matches('/'), ")" | ").*" | ").*$") =>
            {
                let left_out = regex(WELL_KNOWN[usize::from(end.starts_with('/'))])?;
                Some((Pattern::builtin(r"/\."), Some((left_out, false))))
            }
            [only] => {
                let (before, after) = (&scan.text[..only.start], &scan.text[only.end..]);
                let (kind, inside) = scan.text[only.start..only.end - 1].split_at(3);
                if kind != "(?<" && split_literal_start(before).is_some_and(|(_, rest)| rest.is_empty()) {
                    // The look-ahead is tried at one place only, so it is a condition of its own. Its groups are kept
                    // as empty ones, so that later groups keep their numbers.
                    let ahead = regex(&format!("{before}({inside})"))?;
                    let groups = if after.contains('(') { "()".repeat(ahead.group_count() - 1) } else { String::new() };
                    let has_branches = split_literal_start(&format!("{before}{after}")).is_none();
                    let whole = regex(&format!("{before}{groups}{after}")).filter(|_| !has_branches)?;
                    return Some((whole, Some((ahead, kind == "(?="))));
                }
                let negation = negate(inside).filter(|_| kind == "(?!" && scan.is_followed_by_nothing(only))?;
                Some((regex(&format!("{before}{negation}{after}"))?, None))
            }
            _ => None,
        };
        let regrouped = || match other_extensions(&scan.text) {
            _ if !scan.is_exact => None,
            Some((found, missing)) => Some((regex(&found)?, Some((regex(&missing)?, false)))),
            None => {
                let text = scan.with_final_look_aheads_negated();
                let plain = regex(&without_look_behind(&text).unwrap_or(text));
                Some((plain.or_else(|| assertions::eliminate(&scan.text, &scan.look_arounds, flags))?, None))
            }
        };
        let names = scan.names.clone();
        match exact().map(|found| (found, None)).or_else(|| Some((regrouped()?, Some(scan.groups)))) {
            Some(((pattern, look_ahead), lost_groups)) => {
                Self { pattern, look_ahead, names, is_exact: true, lost_groups }
            }
            None => {
                let pattern = regex(&scan.without_look_arounds()).unwrap_or_else(|| Pattern::prefix(""));
                Self { pattern, look_ahead: None, names, is_exact: false, lost_groups: None }
            }
        }
    }

    /// Returns the number of groups in the original.
    pub fn group_count(&self) -> usize {
        self.lost_groups.unwrap_or_else(|| self.pattern.group_count())
    }
}

impl From<Pattern> for Pcre {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, look_ahead: None, names: Vec::new(), is_exact: true, lost_groups: None }
    }
}

/// Rewrites the spellings in which the two syntaxes differ, and notes where the look-arounds are.
#[derive(Default)]
struct Scanner {
    text: String,
    /// The outermost look-arounds in `text`, with their parentheses.
    look_arounds: Vec<Range<usize>>,
    names: Vec<(String, usize)>,
    groups: usize,
    /// For each open parenthesis, its offset if it starts a look-around.
    open: Vec<Option<usize>>,
    is_exact: bool,
}

impl Scanner {
    fn scan(mut rest: &str) -> Self {
        let mut scanner = Self { is_exact: true, ..Self::default() };
        while let Some(first) = rest.chars().next() {
            rest = &rest[first.len_utf8()..];
            match first {
                '\\' => scanner.escape(&mut rest),
                '[' => scanner.class(&mut rest),
                '(' => scanner.open_group(&mut rest),
                ')' => scanner.close_group(),
                '{' if !is_repetition(rest) => scanner.text += r"\{",
                '*' | '+' | '?' if rest.starts_with('+') => {
                    // A possessive repetition matches less than a plain one.
                    (rest, scanner.is_exact) = (&rest[1..], false);
                    scanner.text.push(first);
                }
                other => scanner.text.push(other),
            }
        }
        scanner
    }

    fn escape(&mut self, rest: &mut &str) {
        let Some(escaped) = rest.chars().next() else { return self.text.push('\\') };
        *rest = &rest[escaped.len_utf8()..];
        match escaped {
            'Q' => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                self.text += &escape(quoted);
                *rest = after;
            }
            '1'..='9' => (self.text, self.is_exact) = (format!("{}.*", self.text), false),
            'Z' | 'z' => self.text.push('$'),
            'A' => self.text.push('^'),
            'h' => self.text += r"[ \t]",
            other if other.is_ascii_alphanumeric() => self.text.extend(['\\', other]),
            other => self.text += &escape(&other.to_string()),
        }
    }

    /// Copies a class. Only in Turnpike's syntax do classes nest, and are `&&`, `--` and `~~` operators.
    fn class(&mut self, rest: &mut &str) {
        self.text.push('[');
        if let Some(after) = rest.strip_prefix('^') {
            self.text.push('^');
            *rest = after;
        }
        let start = self.text.len();
        let is_set = |text: &str| [r"\w", r"\d", r"\s", r"\W", r"\D", r"\S", ":]"].contains(&text);
        let mut previous = "";
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
                '[' if rest.starts_with("[:") => rest.find(":]").map_or(1, |end| end + 2),
                other => other.len_utf8(),
            };
            let member;
            (member, *rest) = rest.split_at(length);
            match member {
                "]" if self.text.len() > start => return self.text.push(']'),
                "-" if previous == "-" || is_set(previous) || rest.get(..2).is_some_and(is_set) => self.text += r"\-",
                "]" | "[" | "&" | "~" => self.text.extend(["\\", member]),
                r"\/" | r"\<" | r"\>" => self.text += &member[1..],
                _ => self.text += member,
            }
            previous = member;
        }
    }

    fn open_group(&mut self, rest: &mut &str) {
        // `(?!a)(?!b)` is `(?!a|b)`, unless a repetition follows.
        let is_after_negation = |last: &mut Range<usize>| {
            let is_plain = rest.split_once(')').is_some_and(|(inside, after)| {
                !inside.contains(['(', '[']) && !inside.ends_with('\\') && !after.starts_with(['*', '+', '?', '{'])
            });
            rest.starts_with("?!")
                && is_plain
                && last.end == self.text.len()
                && self.text[last.start..].starts_with("(?!")
        };
        if let Some(last) = self.look_arounds.pop_if(is_after_negation) {
            self.text.replace_range(last.end - 1.., "|");
            self.open.push(Some(last.start));
            *rest = &rest["?!".len()..];
            return;
        }
        let is_look_around = ["?=", "?!", "?<=", "?<!"].iter().any(|start| rest.starts_with(start));
        self.open.push(is_look_around.then_some(self.text.len()));
        self.text.push('(');
        let named = ["?<", "?P<", "?'"].iter().find_map(|start| rest.strip_prefix(start)?.split_once(['>', '\'']));
        if let Some((name, after)) = named.filter(|_| !is_look_around) {
            self.groups += 1;
            self.names.push((name.into(), self.groups));
            *rest = after;
        } else if let Some(after) = rest.strip_prefix("?>") {
            // An atomic group matches less than a plain one.
            (*rest, self.is_exact) = (after, false);
            self.text += "?:";
        } else if !rest.starts_with('?') {
            self.groups += 1;
        }
    }

    fn close_group(&mut self) {
        self.text.push(')');
        if let Some(Some(start)) = self.open.pop() {
            self.is_exact &= self.open.iter().all(Option::is_none);
            self.look_arounds.retain(|inner| inner.start < start);
            self.look_arounds.push(start..self.text.len());
        }
    }

    /// Whether a match needs no further text after a look-ahead, so that the look-ahead may consume what it reads.
    fn is_followed_by_nothing(&self, look_around: &Range<usize>) -> bool {
        let (mut rest, mut skipped_depth) = (self.text[look_around.end..].chars(), None);
        let mut tail = String::new();
        while let Some(each) = rest.next() {
            skipped_depth = match (each, skipped_depth) {
                ('\\' | '[', None) => return false,
                ('\\', depth) => rest.next().and(depth),
                ('|', None) => Some(0),
                ('(', Some(depth)) => Some(depth + 1),
                (')', Some(0) | None) => None,
                (')', Some(depth)) => Some(depth - 1),
                (_, None) => {
                    tail.push(each);
                    None
                }
                (_, depth) => depth,
            };
        }
        matches!(&*tail, "" | ".*" | ".*$")
    }

    /// Replaces each negative look-ahead that ends a match. Any other look-around stays, so the text does not compile.
    fn with_final_look_aheads_negated(&self) -> String {
        let mut text = self.text.clone();
        for range in self.look_arounds.iter().rev().filter(|range| self.is_followed_by_nothing(range)) {
            if let Some(negation) = self.text[range.start..range.end - 1].strip_prefix("(?!").and_then(negate) {
                text.replace_range(range.clone(), &negation);
            }
        }
        text
    }

    fn without_look_arounds(&self) -> String {
        let mut text = self.text.clone();
        self.look_arounds.iter().rev().for_each(|range| text.replace_range(range.clone(), "(?:)"));
        text
    }
}

/// Whether the text after a `{` completes a repetition. PCRE takes any other brace literally.
fn is_repetition(rest: &str) -> bool {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    rest.split_once('}').is_some_and(|(inside, _)| {
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        !least.is_empty() && is_number(least) && is_number(most)
    })
}
