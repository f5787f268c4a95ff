//! The other ways in which apps read a path.

use percent_encoding::percent_decode;

use crate::message::Uri;

/// Returns the decoded paths that some app would make of this one, other than `Uri::decoded`. Most paths have none.
///
/// Java's servers drop a `;parameter` from each segment, Windows and the WHATWG URL parser take a backslash for a
/// slash, some frameworks trim white space, and most do not split a path at `%2F`.
pub fn readings(uri: &Uri) -> Vec<Vec<u8>> {
    let raw = uri.path().as_bytes();
    let mut readings = Vec::new();
    if !is_ambiguous(uri) {
        return readings;
    }
    // Tomcat drops parameters before it decodes, and others after.
    for raw in [raw.to_vec(), without_parameters(raw)] {
        for decoded in [percent_decode(&raw).collect(), decode_but_slashes(&raw)] {
            let slashed: Vec<_> = decoded.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
            for path in [without_parameters(&decoded), without_parameters(&slashed), decoded, slashed] {
                let path = normalize(&path);
                if path != uri.decoded() && !readings.contains(&path) {
                    readings.push(path);
                }
            }
        }
    }
    readings
}

fn is_ambiguous(uri: &Uri) -> bool {
    let (raw, decoded) = (uri.path(), uri.decoded());
    let is_padded = |segment: &[u8]| segment.trim_ascii().len() < segment.len();
    memchr::memchr2(b';', b'\\', decoded).is_some()
        || raw.contains('%')
            && (raw.contains("%2F") || raw.contains("%2f") || decoded.split(|&byte| byte == b'/').any(is_padded))
}

fn without_parameters(path: &[u8]) -> Vec<u8> {
    let names = path.split(|&byte| byte == b'/').filter_map(|segment| segment.split(|&byte| byte == b';').next());
    names.collect::<Vec<_>>().join(&b'/')
}

/// Decodes every escape but `%2F`.
fn decode_but_slashes(path: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(path.len());
    for segment in path.split(|&byte| byte == b'/').skip(1) {
        decoded.push(b'/');
        for byte in percent_decode(segment) {
            match byte {
                b'/' => decoded.extend_from_slice(b"%2F"),
                other => decoded.push(other),
            }
        }
    }
    decoded
}

/// Trims each segment, merges slashes and resolves dot segments. A `..` at the root is dropped.
fn normalize(path: &[u8]) -> Vec<u8> {
    let (mut normal, mut is_directory) = (Vec::with_capacity(path.len()), true);
    for segment in path.split(|&byte| byte == b'/').map(<[u8]>::trim_ascii) {
        is_directory = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            normal.truncate(memchr::memrchr(b'/', &normal).unwrap_or(0));
        } else if !is_directory {
            normal.push(b'/');
            normal.extend_from_slice(segment);
        }
    }
    normal.extend(is_directory.then_some(b'/'));
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_the_readings_that_apps_give_it() {
        for (target, expected) in [
            ("/a/b%20c/", &[][..]),
            ("/a;x/b;y=1", &["/a/b"]),
            ("/a/..;/..;/b", &["/b"]),
            ("/a/..%5Cb", &["/b"]),
            ("/a%09", &["/a"]),
            ("/a%2Fb", &["/a%2Fb"]),
            ("/a/..;%2Fx/b", &["/x/b", "/b", "/a/..;%2Fx/b"]),
        ] {
            let readings = readings(&Uri::parse(target).unwrap());
            assert_eq!(readings.iter().map(|path| str::from_utf8(path).unwrap()).collect::<Vec<_>>(), expected);
        }
    }
}
