//! The names that editors, administrators, package managers and logrotate give to copies of a file.

/// Words that mark a copy, as in `a.bak`, `a - Copy.php` or `a.dpkg-old`.
#[rustfmt::skip]
const MARKERS: [&str; 34] = [
    "back", "backup", "bak", "bck", "bk", "bkp", "bkup", "copy", "disabled", "dist", "dpkg", "new", "off", "old", "org",
    "orig", "original", "pacnew", "pacsave", "prev", "previous", "rej", "rpmnew", "rpmorig", "rpmsave", "sav", "save",
    "saved", "swn", "swo", "swp", "temp", "tmp", "ucf",
];
/// The extensions that compressors and archivers add.
const PACKED: [&str; 11] = ["br", "bz", "gz", "lz", "lzma", "rar", "tar", "tgz", "xz", "zip", "zst"];

/// Whether `suffix`, after a file's name, marks a copy of it: `~`, `.1`, `-20260101.gz`, `.bak`, `_old2`.
pub(super) fn is_backup_suffix(suffix: &[u8]) -> bool {
    let is_marked = suffix.iter().any(|byte| byte.is_ascii_digit() || b"~#".contains(byte))
        || words(suffix).any(|word| is_one_of(word, &MARKERS));
    is_marked && adds_no_word(suffix)
}

/// Whether `suffix` has only markers, extensions of archives, digits and punctuation.
pub(super) fn adds_no_word(suffix: &[u8]) -> bool {
    words(suffix).all(|word| is_one_of(word, &MARKERS) || is_one_of(word, &PACKED))
}

/// Whether `name` is `original`, or a backup or rotated version of it.
pub(super) fn is_copy_of(name: &[u8], original: &[u8]) -> bool {
    let (name, original) = (trim_editor_prefix(name), trim_editor_prefix(original));
    let dot = memchr::memrchr(b'.', original);
    if let Some(suffix) = strip_prefix(name, original) {
        // A name with no extension may be a plain word, and `users.html` is no copy of `users`.
        return adds_no_word(suffix) || dot.is_some() && !suffix[0].is_ascii_alphabetic();
    }
    // The mark may replace the extension or stand before it, as in `site.bak` and `access.1.log`. A number that
    // ends the stem may differ too, as in certbot's `privkey2.pem`.
    let Some((stem, extension)) = dot.map(|dot| (&original[..dot], &original[dot..])) else { return false };
    let numberless = stem.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(stem, |last| &stem[..=last]);
    let Some(suffix) = strip_prefix(name, numberless) else { return false };
    match memchr::memmem::find(suffix, extension) {
        Some(at) => adds_no_word(&suffix[..at]) && adds_no_word(&suffix[at + extension.len()..]),
        None => strip_prefix(name, stem).is_some_and(is_backup_suffix),
    }
}

/// Drops what vim and Emacs put before a name, as in `.a.swp` and `#a#`.
pub(super) fn trim_editor_prefix(name: &[u8]) -> &[u8] {
    &name[name.iter().take_while(|byte| b".#".contains(byte)).count()..]
}

/// Strips `prefix` from `name`. Ignores letter case, as some file systems do.
pub(super) fn strip_prefix<'a>(name: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    name.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Returns the runs of letters. Bytes outside ASCII count as letters.
pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

fn is_one_of(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_told_from_other_files_with_a_like_name() {
        for (original, copies, others) in [
            (
                "site.toml",
                "site.toml|site.toml~|#site.toml#|.site.toml.swp|site.toml.before-move|site.bak|site (1).toml|SITE.TOML",
                "site|site.html|site.tar.gz|site.tomlx|sitemap.toml|site-1.css|my-site.toml",
            ),
            ("access.log", "access.log.1|access.log-20260101.gz|access.2.log.gz", "access.png|accessible.log"),
            ("users", "users|users~|users.old|users.gz|users.1", "users.html|users-guide|user"),
            (".htpasswd", "htpasswd.bak|.htpasswd~", "htpasswd.html"),
            ("privkey1.pem", "privkey2.pem|privkey.pem", "pubkey1.pem|privkey2.png"),
        ] {
            for (names, expected) in [(copies, true), (others, false)] {
                for name in names.split('|') {
                    assert_eq!(is_copy_of(name.as_bytes(), original.as_bytes()), expected, "{name} of {original}");
                }
            }
        }
    }
}
