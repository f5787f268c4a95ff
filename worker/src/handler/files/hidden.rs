//! The rules that hide a path by its text alone. `fs::hide_reason` has the rules that need to look at the disk.

use conf::Settings;

/// Whether the path leads to or through a dotfile, or a name that a pattern of `hide` matches.
pub fn is_hidden(path: &[u8], settings: &Settings) -> bool {
    is_dotfile(path, settings) || matches_pattern(path, settings)
}

/// Whether `dotfiles = false` hides the path. `/.well-known/` is exempt, since RFC 8615 makes it public.
pub fn is_dotfile(path: &[u8], settings: &Settings) -> bool {
    let rest = match path.strip_prefix(b"/.well-known") {
        Some(rest @ ([] | [b'/', ..])) => rest,
        _ => path,
    };
    !settings.dotfiles && rest.windows(2).any(|pair| pair == b"/.")
}

/// Whether a pattern of `hide` matches any name in the path.
pub fn matches_pattern(path: &[u8], settings: &Settings) -> bool {
    let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
    !settings.hide.patterns.is_empty() && names.any(|name| settings.hide.matches(name))
}
