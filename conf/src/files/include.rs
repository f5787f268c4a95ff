//! Expands the glob patterns of `include` into file paths.

use std::{
    fs,
    path::{Path, PathBuf},
};

use foldhash::HashSet;
use glob::Pattern;

use crate::{read::Node, source::Origin};

/// Returns each included file with the position of its pattern: patterns in their order, and matches sorted by name.
pub(super) fn paths(main: Node, main_path: &Path) -> Vec<(PathBuf, Origin)> {
    let include = main.entries().into_iter().flatten().find(|entry| entry.key == "include");
    let mut paths = Vec::new();
    for pattern in include.into_iter().flat_map(Node::items) {
        paths.extend(matches(pattern).into_iter().flatten().map(|path| (path, pattern.origin)));
    }
    let mut known: HashSet<_> = paths.iter().map(|(path, _)| path.clone()).collect();
    known.extend(main_path.file_name().map(|name| main.context.base.join(name)));
    for pattern in include.into_iter().flat_map(Node::items) {
        for path in unmatched_configs(pattern).into_iter().flatten().filter(|path| known.insert(path.clone())) {
            let message = format!("{} is not included: no pattern matches its name", path.display());
            pattern.warn(message, "rename it so that it matches, or end its name in .disabled");
        }
    }
    paths
}

/// Lists the files in a pattern's directory whose names look like config files, so that unmatched ones get a warning.
fn unmatched_configs(node: Node) -> Option<Vec<PathBuf>> {
    let pattern = node.context.base.join(node.scalar()?);
    pattern.file_name()?.to_str().filter(|name| name.starts_with("*."))?;
    let is_like_config = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let endings = [".conf", ".cfg", ".toml", ".tml", ".tom", ".toml.txt"];
        endings.iter().any(|ending| name.ends_with(ending)) && !is_hidden(path) && path.is_file()
    };
    let entries = fs::read_dir(pattern.parent()?).ok()?.flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(is_like_config).collect();
    paths.sort();
    Some(paths)
}

fn matches(node: Node) -> Option<Vec<PathBuf>> {
    let text = node.text()?;
    if !text.contains(['*', '?', '[']) {
        return Some(vec![node.path()?]);
    }
    let Some(base) = node.context.base.to_str() else {
        return node.reject("a pattern cannot start in a directory whose name is not UTF-8", "name each file");
    };
    let pattern = Path::new(&Pattern::escape(base)).join(text);
    if let Ok(normal) = Pattern::new(&pattern.components().collect::<PathBuf>().to_string_lossy()) {
        node.context.add_include_pattern(normal);
    }
    let found = match glob::glob(&pattern.to_string_lossy()) {
        Ok(found) => found,
        Err(error) => return node.reject(format!("`{text}` is not a valid pattern: {}", error.msg), ""),
    };
    let mut paths = match found.collect::<Result<Vec<_>, _>>() {
        Ok(paths) => paths,
        Err(error) => return node.reject(format!("cannot list {}: {}", error.path().display(), error.error()), ""),
    };
    // As in the shell, a wildcard skips hidden files, such as an editor's lock files.
    paths.retain(|path| !path.is_dir() && (!is_hidden(path) || is_hidden(&pattern)));
    paths.sort();
    Some(paths)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
