//! Decides which regular files count as missing: PHP source, names that `hide` lists, and the server's own files.
//!
//! The offload pool applies these rules when it loads or lists a file. A hidden file never enters the cache, so a hit
//! needs no check.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    FileKind, FileMeta, PrivateFiles, Root,
    backup::{adds_no_word, is_backup_suffix, strip_prefix, trim_editor_prefix},
};
use crate::mime;

/// The extensions of PHP source, and of PHP archives.
const PHP_EXTENSIONS: [&str; 6] = ["php", "phps", "phpt", "pht", "phtml", "phar"];
/// How many ways to split a name into a script's name and a backup's suffix are looked up.
const MAX_SPLITS: usize = 4;

/// Why a file counts as missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HideReason {
    PhpSource,
    /// A pattern of `hide` matches the file's name.
    Pattern,
    /// The file is one of the server's own, or a copy of one.
    Private,
}

/// Returns why the regular file at `path`, which has `meta`, is hidden. Blocks, so it is for the offload pool.
pub fn hide_reason(root: Root, path: &[u8], meta: &FileMeta, private: &PrivateFiles) -> Option<HideReason> {
    let file = root.join(path);
    // A link is judged by its target's name too. Links to directories leave the last name as it is.
    let target = file.is_symlink().then(|| file.canonicalize().ok()).flatten();
    let by_name = [&file].into_iter().chain(&target).find_map(|file| by_name(root, file, meta.identity.0, private));
    by_name.or_else(|| {
        private.refresh(meta.identity.0);
        private.has_inode(&file, meta.identity).then_some(HideReason::Private)
    })
}

pub(super) fn is_hidden_file(root: Root, path: &[u8], meta: &FileMeta, private: &PrivateFiles) -> bool {
    meta.kind == FileKind::File && hide_reason(root, path, meta, private).is_some()
}

/// Applies the rules that depend only on the name of `file`, which lies on `device`. Blocks, so it is for the offload
/// pool.
pub(super) fn by_name(root: Root, file: &Path, device: u64, private: &PrivateFiles) -> Option<HideReason> {
    let (hide, name) = (&root.settings.hide, file.file_name()?.as_bytes());
    if hide.php_source && (is_php_name(name) || backed_up_scripts(file, name).any(|script| script.is_file())) {
        Some(HideReason::PhpSource)
    } else if hide.matches(name) {
        Some(HideReason::Pattern)
    } else {
        private.has_name(file, device).then_some(HideReason::Private)
    }
}

/// Whether the name alone shows PHP source or a copy of it.
pub fn is_php_name(name: &[u8]) -> bool {
    let mut suffixes = memchr::memchr_iter(b'.', name).map(|dot| &name[dot + 1..]);
    let has_php_extension = suffixes.any(|suffix| {
        let ends_word = |rest: &[u8]| {
            let extension = rest.split(|&byte| byte == b'.').next().unwrap_or_default();
            !rest.first().is_some_and(u8::is_ascii_alphabetic) || adds_no_word(extension)
        };
        // `inc` is also part of company names, so no other word may follow it.
        PHP_EXTENSIONS.iter().any(|php| strip_prefix(suffix, php.as_bytes()).is_some_and(ends_word))
            || strip_prefix(suffix, b"inc")
                .is_some_and(|rest| rest.is_empty() || is_backup_suffix(rest) || is_coded(rest))
    });
    // `wp-config.php` holds WordPress's database password, and scanners try hundreds of names for its copies.
    let is_wordpress_config = strip_prefix(trim_editor_prefix(name), b"wp-config").is_some_and(|rest| {
        let glued = rest.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
        adds_no_word(glued) || strip_prefix(glued, b"php").is_some()
    });
    (has_php_extension || is_wordpress_config) && !mime::is_web_content(name)
}

/// Whether `suffix` is that of a precompressed file.
fn is_coded(suffix: &[u8]) -> bool {
    mime::COMPRESSED_SUFFIXES.iter().any(|known| suffix.eq_ignore_ascii_case(known.as_bytes()))
}

/// Returns the scripts that `file` could be a backup of: `db.php` for `db.bak`, and `db.inc` for `db.inc.txt`.
fn backed_up_scripts<'a>(file: &'a Path, name: &'a [u8]) -> impl Iterator<Item = PathBuf> + 'a {
    let name = trim_editor_prefix(name);
    let splits = (1..name.len()).filter(move |&at| name[at].is_ascii_punctuation() && is_backup_suffix(&name[at..]));
    let scripts = splits.take(MAX_SPLITS).map(move |at| [&name[..at], b".php"].concat());
    let include = memchr::memmem::find(name, b".inc.").filter(|_| !mime::is_web_content(name));
    let include = include.map(|at| [&name[..at], b".inc"].concat());
    scripts.chain(include).map(move |script| file.with_file_name(OsStr::from_bytes(&script)))
}
