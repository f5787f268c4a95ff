//! The built-in media types, compared with the `mime-db` package.

use std::{collections::HashMap, process::Command};

use crate::harness::*;

/// The extensions that sites commonly serve.
const COMMON: &str = "
    html htm xhtml shtml css js mjs cjs map json jsonld json5 geojson webmanifest wasm xml xsl xslt xsd dtd rss atom rdf
    opml wsdl txt text md markdown mdx csv tsv ics vcf vtt srt ttml yaml yml toml ini conf log sql sh ipynb less scss
    sass png apng jpg jpeg jfif gif webp avif heic heif jxl jp2 svg svgz ico bmp tif tiff psd exr ktx ktx2 dds wmf emf
    woff woff2 ttf otf ttc eot mp3 m4a m4b aac ogg oga opus flac wav weba mid midi aif aiff amr wma m3u pls mka caf
    mp4 m4v m4s webm ogv mov avi mkv mpg mpeg ts m2ts mts 3gp flv wmv m3u8 mpd pdf epub mobi djvu rtf ps eps tex
    doc docx docm xls xlsx xlsm ppt pptx ppsx odt ods odp odg vsdx pages numbers eml
    zip gz tgz bz2 xz zst 7z rar tar cab iso img dmg pkg exe msi msix appx appinstaller apk jar war class deb rpm crx
    xpi bin torrent pem crt cer der crl p12 pfx p7b p7s asc sig pgp pkpass
    gltf glb obj mtl stl 3mf usdz dae step dwg dxf wgsl gpx kml kmz mvt dcm lottie swf";

/// Where Turnpike differs from mime-db on purpose, or mime-db has no entry.
const EXCEPTIONS: [(&str, &str, &str); 10] = [
    ("cjs", "text/javascript", "browsers run no script of type application/node"),
    ("flac", "audio/flac", "registered by RFC 9639"),
    ("jfif", "image/jpeg", "image/pjpeg is not registered"),
    ("pls", "audio/x-scpls", "playlists are more common than pronunciation lexicons"),
    ("tgz", "application/gzip", "the same as .tar.gz"),
    ("yaml", "application/yaml", "registered by RFC 9512"),
    ("yml", "application/yaml", "registered by RFC 9512"),
    ("zst", "application/zstd", "registered by RFC 8878"),
    ("jsonl", "application/x-ndjson", "the type that its tools use"),
    ("ndjson", "application/x-ndjson", "the type that its tools use"),
];

/// The types that mime-db lists for each extension.
fn mime_db() -> HashMap<String, Vec<String>> {
    let output = Command::new("node").args(["-p", "JSON.stringify(require('mime-db'))"]).output().unwrap();
    assert!(output.status.success(), "it needs the npm package mime-db in NODE_PATH");
    let mut by_extension = HashMap::<_, Vec<_>>::new();
    for (media_type, entry) in serde_json::from_slice::<HashMap<String, serde_json::Value>>(&output.stdout).unwrap() {
        for extension in entry["extensions"].as_array().into_iter().flatten() {
            by_extension.entry(extension.as_str().unwrap().to_owned()).or_default().push(media_type.clone());
        }
    }
    by_extension
}

#[test]
fn common_extensions_have_the_types_of_mime_db() {
    let (table, server) = (mime_db(), Setup::new().file("www/a", "").start("[[site.route]]\nroot = 'www'"));
    let mut client = server.connect();
    let mut differences = Vec::new();
    for extension in COMMON.split_whitespace().chain(EXCEPTIONS.map(|(extension, ..)| extension)) {
        server.write(&format!("www/a.{extension}"), "x");
        let response = client.get(&format!("/a.{extension}"));
        let ours = response.header("content-type").unwrap().split(';').next().unwrap().to_ascii_lowercase();
        let (expected, source) = match EXCEPTIONS.iter().find(|exception| exception.0 == extension) {
            Some(&(_, media_type, reason)) => (vec![media_type.to_owned()], reason),
            None => (table.get(extension).cloned().unwrap_or_default(), "mime-db"),
        };
        if !expected.contains(&ours) {
            differences.push(format!("{extension}: {ours}, and not {expected:?} ({source})"));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
