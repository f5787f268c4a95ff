//! Media types: the one that a file's name implies, and those that are worth compressing.

use std::borrow::Cow;

use conf::Settings;

/// Where `mime_guess` has no type, or one that browsers and players no longer go by.
const CURRENT: [(&str, &str); 15] = [
    ("cjs", "text/javascript"),
    ("js", "text/javascript"),
    ("log", "text/plain"),
    ("m3u8", "application/vnd.apple.mpegurl"),
    ("m4a", "audio/mp4"),
    ("m4s", "video/iso.segment"),
    ("map", "application/json"),
    ("md", "text/markdown"),
    ("mjs", "text/javascript"),
    ("mpd", "application/dash+xml"),
    ("otf", "font/otf"),
    ("ts", "video/mp2t"),
    ("woff", "font/woff"),
    // An XML document names its own encoding, which a charset here would overrule.
    ("xml", "application/xml"),
    ("zst", "application/zstd"),
];

/// Those that are neither `text/*` nor built on JSON or XML.
const COMPRESSIBLE: [&str; 15] = [
    "application/javascript",
    "application/json",
    "application/toml",
    "application/vnd.apple.mpegurl",
    "application/vnd.ms-fontobject",
    "application/wasm",
    "application/x-javascript",
    "application/x-ndjson",
    "application/xml",
    "application/yaml",
    "font/otf",
    "font/ttf",
    "image/bmp",
    "image/vnd.microsoft.icon",
    "image/x-icon",
];

/// The Content-Type for a file. Text is taken to be UTF-8, but a type from `mime_types` is sent as it was written.
pub fn of_path<'a>(path: &[u8], settings: &'a Settings) -> Cow<'a, str> {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let extension = memchr::memrchr(b'.', name).map_or(&[][..], |dot| &name[dot + 1..]);
    let extension = String::from_utf8_lossy(extension).to_ascii_lowercase();
    if let Some(configured) = settings.mime_types.get(&extension) {
        return configured.into();
    }
    let current = CURRENT.iter().find(|(known, _)| *known == extension).map(|(_, media_type)| *media_type);
    match current.or_else(|| mime_guess::from_ext(&extension).first_raw()) {
        Some(text) if text.starts_with("text/") => format!("{text}; charset=utf-8").into(),
        other => other.unwrap_or("application/octet-stream").into(),
    }
}

/// The type without its parameters.
pub fn essence(content_type: &[u8]) -> &[u8] {
    content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}

pub fn is_compressible(content_type: &[u8]) -> bool {
    let essence = essence(content_type);
    let is = |part: Option<&[u8]>, text: &str| part.is_some_and(|part| part.eq_ignore_ascii_case(text.as_bytes()));
    let suffix = memchr::memrchr(b'+', essence).map(|plus| &essence[plus..]);
    is(essence.get(..5), "text/")
        || is(suffix, "+json")
        || is(suffix, "+xml")
        || COMPRESSIBLE.iter().any(|known| is(Some(essence), known))
}
