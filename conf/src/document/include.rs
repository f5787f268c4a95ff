//! The files that `include` names.

use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::{Origin, read::Node};

/// Each file with the pattern that found it: patterns in their order, and their matches in name order.
pub(super) fn paths(main: Node) -> Vec<(PathBuf, Origin)> {
    let include = main.entries().into_iter().flatten().find(|entry| entry.key == "include");
    let mut paths = Vec::new();
    for pattern in include.into_iter().flat_map(Node::items) {
        paths.extend(matches(pattern).into_iter().flatten().map(|path| (path, pattern.origin)));
    }
    paths
}

fn matches(node: Node) -> Option<Vec<PathBuf>> {
    let text = node.text()?;
    if !text.contains(['*', '?', '[']) {
        return Some(vec![node.path()?]);
    }
    let Some(base) = node.context.base.to_str() else {
        return node.refuse("a pattern cannot start in a directory whose name is not UTF-8", "name each file");
    };
    let pattern = Path::new(&Pattern::escape(base)).join(text);
    let found = match glob::glob(&pattern.to_string_lossy()) {
        Ok(found) => found,
        Err(error) => return node.refuse(format!("`{text}` is not a valid pattern: {}", error.msg), ""),
    };
    let mut paths = match found.collect::<Result<Vec<_>, _>>() {
        Ok(paths) => paths,
        Err(error) => return node.refuse(format!("cannot list {}: {}", error.path().display(), error.error()), ""),
    };
    // As in the shell, a wildcard passes over hidden files, such as an editor's lock files.
    paths.retain(|path| !path.is_dir() && (!is_hidden(path) || is_hidden(&pattern)));
    paths.sort();
    Some(paths)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
