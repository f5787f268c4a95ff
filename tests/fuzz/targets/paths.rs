//! A request's target and authority, and a client's address as text.

#![no_main]

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use turnpike_fuzz::{
    input,
    message::{Fields, Method, Name, RequestHead, Uri, Version, address},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(&octets) = input.first_chunk::<16>() {
        for ip in [IpAddr::from(octets), IpAddr::from(*octets.first_chunk::<4>().unwrap())] {
            let mut text = Vec::new();
            address::write(&mut text, ip);
            assert_eq!(text, ip.to_canonical().to_string().as_bytes());
        }
    }
    check_authority(input);

    let Ok(target) = str::from_utf8(input) else { return };
    let uri = Uri::parse(target).ok();
    if target != "*" {
        assert_eq!(uri.as_ref().map(Uri::decoded), model(target).as_deref());
    }
    if let Some(uri) = uri.filter(|uri| !uri.is_asterisk()) {
        assert_eq!((uri.as_sent(), uri.query()), (target, target.split_once('?').map(|(_, query)| query)));
        check_normal(&uri);
        check_parts(&uri, &mut input::choices(input));
    }
});

/// The reference decoder for a path, which uses a stack of segments and no fast path.
fn model(target: &str) -> Option<Vec<u8>> {
    let path = target.split('?').next()?.strip_prefix('/')?;
    if target.contains(|each: char| each.is_ascii_control() || " #".contains(each)) || path.contains("%00") {
        return None;
    }
    let (mut stack, mut segments) = (Vec::new(), path.split('/').peekable());
    while let Some(segment) = segments.next() {
        match &*segment.to_ascii_lowercase().replace("%2e", ".") {
            dots @ ("." | "..") => {
                if dots == ".." {
                    stack.pop()?;
                }
                stack.extend(segments.peek().is_none().then_some(""));
            }
            _ => stack.push(segment),
        }
    }
    let resolved = format!("/{}", stack.join("/"));
    let escapes = (resolved.len() - percent_decode(resolved.as_bytes()).count()) / 2;
    let path = decode(resolved.as_bytes());
    (escapes == resolved.matches('%').count() && !has_dots(&path)).then_some(path)
}

/// Checks that the path cannot escape a root that it is joined to, and that normalizing it again, encoded or decoded,
/// changes nothing.
fn check_normal(uri: &Uri) {
    let path = uri.decoded();
    assert!(path.starts_with(b"/") && !path.contains(&0) && !has_dots(path));
    assert!(!path.windows(2).any(|pair| pair == b"//"));
    assert_eq!(decode(uri.path().as_bytes()), path, "an upstream would see another path than the routes");

    let forwarded = Uri::parse(uri.as_str()).unwrap();
    assert_eq!((forwarded.as_str(), forwarded.decoded()), (uri.as_str(), path));
    const ALL_BUT_SLASH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
    assert_eq!(Uri::parse(&percent_encode(path, ALL_BUT_SLASH).to_string()).unwrap().decoded(), path);
}

/// Checks that `strip_prefix` and the groups of a `regex` select the same part of the encoded and the decoded path.
fn check_parts(uri: &Uri, random: &mut fastrand::Rng) {
    let path = uri.decoded();
    let start = random.usize(..=path.len());
    let end = random.usize(start..=path.len());
    // Repeated slashes before a part belong to that part's encoded form.
    let before = if path[..start].ends_with(b"/") { start - 1 } else { start };
    let spelling = [&path[before..start], &uri.spelling_of(start..end)].concat();
    assert_eq!(decode(&spelling), path[before..end], "{start}..{end}");

    let cut = (start..path.len()).find(|&at| path[at] == b'/').unwrap_or(path.len());
    let rest = uri.strip_prefix(cut).unwrap();
    assert_eq!((&rest.decoded()[1..], rest.query()), (path.get(cut + 1..).unwrap_or_default(), uri.query()), "{cut}");
    if let Ok(prefix) = str::from_utf8(&path[..start]) {
        assert_eq!(uri.is_under(prefix), start == cut);
    }
}

/// Checks that an accepted Host names only a host, wherever it is inserted.
fn check_authority(host: &[u8]) {
    let mut fields = Fields::default();
    fields.push(Name::Host, host);
    let request = RequestHead::new(Method::Get, Version::Http11, Uri::parse("/").unwrap(), fields);
    if request.check().is_ok() {
        assert!(host.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:[]".contains(byte)));
        let name = request.host();
        assert!(!name.is_empty() && !name.ends_with('.') && (name.starts_with('[') || !name.contains(':')));
        assert!(host.to_ascii_lowercase().starts_with(name.as_bytes()));
    }
}

fn decode(path: &[u8]) -> Vec<u8> {
    let mut decoded: Vec<_> = percent_decode(path).collect();
    decoded.dedup_by(|next, last| *next == b'/' && *last == b'/');
    decoded
}

fn has_dots(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|segment| matches!(segment, b"." | b".."))
}
