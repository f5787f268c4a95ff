//! Loads `php_root`, the path under which php-fpm sees the files of `root`.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use crate::{
    keys,
    model::{Action, PhpRoot, RootDir, Settings},
    read::{Node, TableReader},
};

/// Reads a path, or a table whose keys override those of an inherited table.
pub(super) fn read(node: Node, inherited: Option<&PhpRoot>) -> Option<PhpRoot> {
    if !node.is_table() {
        return path_in_pool(node).map(PhpRoot::Fixed);
    }
    let (from, to) = match inherited.cloned() {
        Some(PhpRoot::Mapped { from, to }) => (Some(from), Some(to)),
        _ => (None, None),
    };
    let fields = node.fields(&keys::PHP_ROOT);
    let from = fields.merge("from", from, |node| node.path().map(Arc::from));
    let to = fields.merge("to", to, path_in_pool);
    Some(PhpRoot::Mapped { from: from?, to: to? })
}

/// Reports a single `php_root` for a route with a directory for each host, whose hosts would all run the same scripts.
pub(super) fn check(route: TableReader, action: &Action, settings: &Settings) {
    if let (Action::Php(php), Some(PhpRoot::Fixed(_)), Some(root)) = (action, &settings.php_root, route.get("root"))
        && php.root.dirs.iter().any(|dir| matches!(dir, RootDir::PerHost(_)))
    {
        let hint = r#"map the directory that holds them all: php_root = { from = "/srv/sites", to = "/var/www" }"#;
        root.error("`php_root` names one directory, but `root` has one for each host", hint);
    }
}

/// Reads a path in php-fpm's view of the file system. It is neither checked on disk nor joined to the config's
/// directory.
fn path_in_pool(node: Node) -> Option<Arc<Path>> {
    let path = Path::new(node.non_empty_line()?);
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        let hint = r#"give the directory as php-fpm sees it, such as "/var/www/html""#;
        return node.expected("an absolute path with no `..`", hint);
    }
    Some(path.components().collect::<PathBuf>().into())
}
