//! Loads the `hide` setting.

use std::sync::Arc;

use glob::Pattern;

use crate::{
    model::{Hide, Settings},
    read::Node,
};

/// Appends the patterns to the inherited rules.
pub(super) fn append(node: Node, hide: &mut Hide) -> Option<()> {
    if node.items().next().is_none() {
        node.warn("an empty `hide` changes nothing, since lists add up", "to hide nothing, write `false`");
    }
    hide.patterns.extend(node.list(pattern)?);
    Some(())
}

/// Hides `*.php` on a `php` route, so that a script which may not run is not served as source instead.
pub(super) fn hide_scripts(settings: &mut Arc<Settings>) {
    if !settings.hide.php_source {
        Arc::make_mut(settings).hide.patterns.push(Pattern::new("*.php").expect("the pattern is valid"));
    }
}

fn pattern(node: Node) -> Option<Pattern> {
    let text = node.non_empty_line()?;
    if text.contains('/') {
        let hint = "a name matches at any depth; to refuse one path, give it a route with `respond = 404`";
        return node.expected("a pattern for one name, with no slash", hint);
    }
    match Pattern::new(text) {
        Ok(pattern) => Some(pattern),
        Err(error) => node.reject(format!("`{text}` is not a valid pattern: {}", error.msg), ""),
    }
}
