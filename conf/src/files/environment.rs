//! Expands `${NAME}` and `${NAME:-default}` in strings.

use std::env::{self, VarError};

use crate::read::ValueError;

const ESCAPE_HINT: &str = "write ${NAME} or ${NAME:-default}, or $${ for a literal ${";

/// Expands the variables in a string, and calls `note` with the name and value of each that the environment supplied.
/// Values are not expanded recursively.
pub(super) fn expand(mut rest: &str, mut note: impl FnMut(&str, &str)) -> Result<String, ValueError> {
    let mut expanded = String::with_capacity(rest.len());
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        rest = after;
        if before.ends_with('$') {
            expanded.push('{');
            continue;
        }
        let end = closing_brace(after).ok_or_else(|| ValueError::new("`${` is never closed", ESCAPE_HINT))?;
        expanded.push_str(&variable(&after[..end], &mut note)?);
        rest = &after[end + 1..];
    }
    expanded.push_str(rest);
    Ok(expanded)
}

/// Finds the `}` that closes a variable. Braces nest, because a default may contain a placeholder.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

fn variable(inside: &str, note: impl FnOnce(&str, &str)) -> Result<String, ValueError> {
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    let has_valid_start = name.starts_with(|first: char| !first.is_ascii_digit());
    if !has_valid_start || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        let hint = match name.parse::<u8>() {
            Ok(group) => format!("a group of the route's regex is {{{group}}}, with no $"),
            Err(_) => ESCAPE_HINT.into(),
        };
        return Err(ValueError::new(format!("`{name}` is not the name of an environment variable"), hint));
    }
    if default.is_some_and(|default| default.contains("${")) {
        return Err(ValueError::new(
            format!("the default for `{name}` names another variable"),
            "a default is plain text",
        ));
    }
    match (env::var(name), default) {
        // As in the shell, the default also applies if the variable is empty.
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.into()),
        // An empty value is dangerous: `root = "${DIR}/"` would serve `/`, and an empty regex matches any API key.
        (Ok(value), None) if value.trim().is_empty() => Err(ValueError::new(
            format!("the environment variable `{name}` is empty"),
            format!("set it, or write ${{{name}:-}} if it may be empty"),
        )),
        (Ok(value), _) => {
            note(name, &value);
            Ok(value)
        }
        (Err(VarError::NotPresent), Some(default)) => Ok(default.into()),
        (Err(VarError::NotPresent), None) => Err(ValueError::new(
            format!("the environment variable `{name}` is not set"),
            format!("set it, or give a default: ${{{name}:-value}}"),
        )),
        (Err(VarError::NotUnicode(_)), _) => {
            Err(ValueError::new(format!("the environment variable `{name}` is not UTF-8"), ""))
        }
    }
}
