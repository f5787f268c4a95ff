//! The files that no client gets, and no listing shows.

use conf::Settings;

/// What PHP is written in, with the `.phar` that it is packed in.
const PHP_EXTENSIONS: [&str; 6] = ["php", "phps", "pht", "phtml", "phar", "inc"];

pub fn is_hidden(path: &[u8], settings: &Settings) -> bool {
    is_dotfile(path, settings) || is_php_source(path, settings)
}

/// RFC 8615 gives `/.well-known/` to the public.
pub fn is_dotfile(path: &[u8], settings: &Settings) -> bool {
    let rest = match path.strip_prefix(b"/.well-known") {
        Some(rest @ ([] | [b'/', ..])) => rest,
        _ => path,
    };
    !settings.dotfiles && rest.windows(2).any(|pair| pair == b"/.")
}

/// Any of a name's extensions counts, so that `a.PHP5`, `a.php.gz`, `a.php~` and `a.php-old` do too.
pub fn is_php_source(path: &[u8], settings: &Settings) -> bool {
    let is_php = |extension: &[u8]| {
        let letters = extension.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
        PHP_EXTENSIONS.iter().any(|known| letters.eq_ignore_ascii_case(known.as_bytes()))
    };
    let name = || path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    settings.hides_php && name().split(|&byte| byte == b'.').skip(1).any(is_php)
}
