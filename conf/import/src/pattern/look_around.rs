//! Rewrites the common forms of negative look-around as plain regexes.

const NOT_BEHIND: &str = "(?<!";

/// Returns a regex that matches wherever a plain sequence of characters and classes does not.
pub(super) fn negate(sequence: &str) -> Option<String> {
    // At the end of a look-ahead, one repetition decides as much as many.
    let mut sequence = sequence.strip_suffix('+').filter(|rest| !rest.ends_with('\\')).unwrap_or(sequence);
    let mut classes = Vec::new();
    while let Some(first) = sequence.chars().next() {
        let length = match first {
            '\\' => 2,
            '[' if !sequence.starts_with("[^") => sequence.find(']')? + 1,
            '.' | '[' | '(' | '|' | '*' | '+' | '?' | '{' | '^' | '$' => return None,
            _ => 1,
        };
        let (class, rest) = sequence.split_at_checked(length)?;
        classes.push(class);
        sequence = rest;
    }
    let step = |rest: Option<String>, class: &&str| {
        let members = class.strip_prefix('[').and_then(|class| class.strip_suffix(']')).unwrap_or(class);
        Some(format!("(?:$|[^{members}]{})", rest.map_or(String::new(), |rest| format!("|{class}{rest}"))))
    };
    classes.iter().rev().fold(None, step)
}

/// Rewrites a regex with one negative look-behind, which follows literal text or starts a branch of a final group, as in
/// `/(cache|(?<!ext/)core)`. The result matches the same texts, but its groups differ.
pub(super) fn without_look_behind(regex: &str) -> Option<String> {
    let (start, rest) = regex.split_at(regex.find('(')?);
    if rest.starts_with(NOT_BEHIND) {
        return not_behind(start, rest);
    }
    let inside = rest.strip_prefix("(?:").or_else(|| rest.strip_prefix('('))?.strip_suffix(')')?;
    let mut others = branches(inside)?;
    let own = others.remove(others.iter().position(|branch| branch.starts_with(NOT_BEHIND))?);
    let own = not_behind(start, own).filter(|_| !others.is_empty())?;
    Some(format!("{start}({})|{own}", others.join("|")))
}

/// Rewrites the literal `start`, followed by `rest`, which begins with a negative look-behind for literal text.
fn not_behind(start: &str, rest: &str) -> Option<String> {
    let (text, after) = rest.strip_prefix(NOT_BEHIND)?.split_once(')')?;
    let is_literal = text.chars().all(|each| each.is_ascii_alphanumeric() || "/_-".contains(each));
    let earlier = text.strip_suffix(start).filter(|_| is_literal && !after.starts_with(['*', '+', '?', '{']))?;
    let step = |before: Option<String>, each| {
        Some(format!("(?:^|[^{each}]{})", before.map_or(String::new(), |before| format!("|{before}{each}"))))
    };
    Some(format!("{}{start}{after}", earlier.chars().fold(None, step)?))
}

/// Rewrites `^/lib/.*\.((?!css|js).)*$`, which takes a file unless its extension holds one of the words. Returns a regex
/// that must be found, and one that must not.
pub(super) fn other_extensions(regex: &str) -> Option<(String, String)> {
    let (start, words) = regex.strip_suffix(").)*$")?.split_once(r"\.((?!")?;
    // If any dot starts such an ending then the last one does, and `.*` lets the match reach that dot.
    let reaches_last_dot = start.is_empty() || [".*", "(.*)"].iter().any(|any| start.ends_with(any));
    let is_word = |word: &str| {
        let word = word.trim_end_matches('$').trim_end_matches(r"\b");
        !word.is_empty() && word.chars().all(|each| each.is_ascii_alphanumeric())
    };
    let is_plain = !start.ends_with(r"\.*") && branches(start)?.len() == 1 && words.split('|').all(is_word);
    (reaches_last_dot && is_plain).then(|| (format!(r"{start}\."), format!(r"\.[^.]*(?:{words})[^.]*$")))
}

/// Splits a regex at each `|` outside of groups and classes. Returns `None` if it closes a group that it has not opened.
fn branches(regex: &str) -> Option<Vec<&str>> {
    let (mut found, mut start, mut depth, mut in_class) = (Vec::new(), 0, 0_usize, false);
    let mut chars = regex.char_indices();
    while let Some((at, each)) = chars.next() {
        match each {
            '\\' => _ = chars.next(),
            '[' if in_class => return None,
            '[' | ']' => in_class = each == '[',
            _ if in_class => {}
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1)?,
            '|' if depth == 0 => {
                found.push(&regex[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    found.push(&regex[start..]);
    Some(found)
}
