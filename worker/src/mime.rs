//! Media types: the one that a file's name implies, and those that are worth compressing.

use std::borrow::Cow;

use conf::Settings;

/// The suffixes of precompressed files: Zstandard, Brotli and gzip.
pub const COMPRESSED_SUFFIXES: [&str; 3] = [".zst", ".br", ".gz"];

/// Formats that are a gzipped form of their type, and that clients read only if told so by `Content-Encoding`.
const GZIPPED: [(&str, &str); 2] = [("svgz", "image/svg+xml"), ("x3dz", "model/x3d+xml")];

/// The extensions of what pages load or link to, beside images, sound, video and fonts.
#[rustfmt::skip]
const WEB_CONTENT: [&str; 25] = [
    "cjs", "css", "csv", "doc", "docx", "eot", "epub", "htm", "html", "js", "json", "map", "mjs", "odp", "ods", "odt",
    "pdf", "ppt", "pptx", "vtt", "wasm", "webmanifest", "xls", "xlsx", "xml",
];
/// Other endings that mark a path as a file's, and not as a route of an app.
#[rustfmt::skip]
const DOWNLOADS: [&str; 33] = [
    "7z", "apk", "atom", "bin", "br", "bz2", "deb", "dmg", "exe", "geojson", "glb", "gltf", "gz", "ics", "iso", "jar",
    "m3u8", "mpd", "msi", "pbf", "rar", "rpm", "rss", "srt", "tar", "tgz", "toml", "txt", "xz", "yaml", "yml", "zip",
    "zst",
];

/// The compressible media types that are neither `text/*` nor built on JSON or XML.
const COMPRESSIBLE: [&str; 19] = [
    "application/javascript",
    "application/json",
    "application/sql",
    "application/toml",
    "application/vnd.apple.mpegurl",
    "application/vnd.ms-fontobject",
    "application/wasm",
    "application/x-javascript",
    "application/x-ndjson",
    "application/xml",
    "application/xml-dtd",
    "application/yaml",
    "font/otf",
    "font/ttf",
    "image/bmp",
    "image/vnd.microsoft.icon",
    "image/x-icon",
    "model/obj",
    "model/stl",
];

/// The Content-Type for a file. Text is taken to be UTF-8, but a type from `mime_types` is sent as it was written.
pub fn of_path<'a>(path: &[u8], settings: &'a Settings) -> Cow<'a, str> {
    let extension = extension(path);
    if let Some(configured) = settings.mime_types.get(&extension) {
        return configured.into();
    }
    match built_in(&extension) {
        Some(text) if text.starts_with("text/") => format!("{text}; charset=utf-8").into(),
        other => other.unwrap_or("application/octet-stream").into(),
    }
}

/// Whether a file that is sent as `content_type` needs `Content-Encoding: gzip`.
///
/// An archive such as `a.tar.gz` does not: a client would unpack it, and its checksum would no longer match.
pub fn is_gzipped(path: &[u8], content_type: &[u8]) -> bool {
    let is_named = |wanted: &str| {
        path.len()
            .checked_sub(wanted.len() + 1)
            .is_some_and(|dot| path[dot] == b'.' && path[dot + 1..].eq_ignore_ascii_case(wanted.as_bytes()))
    };
    GZIPPED.iter().any(|(extension, media_type)| is_named(extension) && essence(content_type) == media_type.as_bytes())
}

/// Whether the path names a page, a document or an asset of a page, or the precompressed form of one.
pub fn is_web_content(path: &[u8]) -> bool {
    let plain = COMPRESSED_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()));
    let extension = extension(plain.unwrap_or(path));
    let is_media =
        |media_type: &str| ["image/", "audio/", "video/", "font/"].iter().any(|it| media_type.starts_with(it));
    WEB_CONTENT.contains(&&*extension) || built_in(&extension).is_some_and(is_media)
}

/// Whether the path names an asset or a download, and so neither a page nor a route such as `/users/jane.doe`.
///
/// Programs probe the paths under `/.well-known/` (RFC 8615), and take a 200 to mean that the site supports them.
pub fn is_asset(path: &[u8]) -> bool {
    match &*extension(path) {
        _ if path.starts_with(b"/.well-known/") => true,
        "" | "htm" | "html" => false,
        extension => DOWNLOADS.contains(&extension) || is_web_content(path),
    }
}

/// Returns the extension of the last name in `path`, in lower case. It is empty if that name has none.
fn extension(path: &[u8]) -> String {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let extension = memchr::memrchr(b'.', name).map_or(&[][..], |dot| &name[dot + 1..]);
    String::from_utf8_lossy(extension).to_ascii_lowercase()
}

/// The type of an extension: that of `mime_guess`, unless it has none or a dated one. The peer tests compare the
/// result with mime-db.
///
/// XML gets no `text/*` type, since a charset would overrule the encoding that the document declares.
fn built_in(extension: &str) -> Option<&'static str> {
    Some(match extension {
        "appinstaller" => "application/appinstaller",
        "appx" => "application/appx",
        "appxbundle" => "application/appxbundle",
        "mpd" => "application/dash+xml",
        "dcm" => "application/dicom",
        "tgz" => "application/gzip",
        "class" => "application/java-vm",
        "map" => "application/json",
        "msix" => "application/msix",
        "msixbundle" => "application/msixbundle",
        "raw" | "scr" => "application/octet-stream",
        "cer" => "application/pkix-cert",
        "owl" => "application/rdf+xml",
        "smi" => "application/smil+xml",
        "sql" => "application/sql",
        "toml" => "application/toml",
        "ttml" => "application/ttml+xml",
        "m3u8" => "application/vnd.apple.mpegurl",
        "numbers" => "application/vnd.apple.numbers",
        "pages" => "application/vnd.apple.pages",
        "mvt" => "application/vnd.mapbox-vector-tile",
        "cab" => "application/vnd.ms-cab-compressed",
        "rar" => "application/vnd.rar",
        "vsdx" => "application/vnd.visio",
        "wsdl" => "application/wsdl+xml",
        "mobileconfig" => "application/x-apple-aspen-config",
        "ipynb" => "application/x-ipynb+json",
        "jsonl" | "ndjson" => "application/x-ndjson",
        "rpm" => "application/x-redhat-package-manager",
        "xlf" => "application/xliff+xml",
        "xml" | "xsd" | "xsl" => "application/xml",
        "dtd" => "application/xml-dtd",
        "xslt" => "application/xslt+xml",
        "yaml" | "yml" => "application/yaml",
        "lottie" => "application/zip+dotlottie",
        "zst" => "application/zstd",
        "amr" => "audio/amr",
        "mid" | "midi" | "rmi" => "audio/midi",
        "m4a" | "m4b" => "audio/mp4",
        "aif" | "aifc" | "aiff" => "audio/x-aiff",
        "pls" => "audio/x-scpls",
        "otf" => "font/otf",
        "woff" => "font/woff",
        "exr" => "image/aces",
        "emf" => "image/emf",
        "fits" => "image/fits",
        "jxr" => "image/jxr",
        "ktx2" => "image/ktx2",
        "psd" => "image/vnd.adobe.photoshop",
        "dwg" => "image/vnd.dwg",
        "dxf" => "image/vnd.dxf",
        "dds" => "image/vnd.ms-dds",
        "wmf" => "image/wmf",
        "cur" => "image/x-icon",
        "3mf" => "model/3mf",
        "mtl" => "model/mtl",
        "obj" => "model/obj",
        "step" | "stp" => "model/step",
        "stl" => "model/stl",
        "usda" => "model/vnd.usda",
        "usdz" => "model/vnd.usdz+zip",
        "wrl" => "model/vrml",
        "cjs" | "js" | "mjs" => "text/javascript",
        "md" => "text/markdown",
        "mdx" => "text/mdx",
        "diff" | "java" | "log" | "md5" | "patch" | "pub" | "rs" | "sha1" | "sha256" | "sha512" => "text/plain",
        "wgsl" => "text/wgsl",
        "m4s" => "video/iso.segment",
        "m2t" | "m2ts" | "mts" | "ts" => "video/mp2t",
        _ => return mime_guess::from_ext(extension).first_raw(),
    })
}

/// Returns a media type without its parameters.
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
