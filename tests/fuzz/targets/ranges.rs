//! The fields that choose what of a file is sent. An input is the file's length on one line, and then field lines.

#![no_main]

use std::ops::Range;

use turnpike_fuzz::{
    input,
    message::{
        Field, Fields, Name, Status,
        coding::{AcceptedCodings, Coding, weighted},
        conditional::Validators,
        range::{RangeSelection, select},
    },
};

const TAG: &str = "\"tag\"";
/// Sun, 06 Nov 1994 08:49:37 GMT.
const MODIFIED: u64 = 784_111_777;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((Ok(length), lines)) = input::first_line(input).map(|(line, rest)| (line.parse(), rest)) else { return };
    let mut parsed = [httparse::EMPTY_HEADER; 16];
    let Ok(httparse::Status::Complete((_, lines))) = httparse::parse_headers(lines, &mut parsed) else { return };
    let fields: Fields = lines.iter().map(|line| Field::new(line.name.as_bytes(), line.value)).collect();
    fields.all(Name::Range).for_each(|value| check_range(value, length));
    check_conditions(&fields);
    check_codings(&fields);
});

fn check_range(value: &[u8], length: u64) {
    let parts = match select(value, length) {
        RangeSelection::Whole => return,
        RangeSelection::Unsatisfiable => Vec::new(),
        RangeSelection::Parts(parts) => Some(parts).filter(|parts| !parts.is_empty()).unwrap(),
    };
    assert!(parts.len() <= 64 && parts.iter().all(|part| part.start < part.end && part.end <= length), "{parts:?}");
    assert!(parts.iter().map(|part| u128::from(part.end - part.start)).sum::<u128>() <= length.into(), "{parts:?}");
    assert_eq!(parts, asked_for(str::from_utf8(value).unwrap(), length));

    if !parts.is_empty() {
        let specs: Vec<_> = parts.iter().map(|part| format!("{}-{}", part.start, part.end - 1)).collect();
        assert_eq!(select(format!("bytes={}", specs.join(",")).as_bytes(), length), RangeSelection::Parts(parts));
    }
}

/// The reference parser for `Range` (RFC 9110 section 14.1.2), with wider integers. Panics on an invalid field.
fn asked_for(value: &str, length: u64) -> Vec<Range<u64>> {
    let digit = |sum: i128, digit: char| (sum * 10 + i128::from(digit.to_digit(10).unwrap())).min(1 << 100);
    let number = |digits: &str| (!digits.is_empty()).then(|| digits.chars().fold(0, digit));
    let (value, length) = (value.to_ascii_lowercase(), i128::from(length));
    let specs = value.strip_prefix("bytes=").unwrap().split(',').map(str::trim_ascii).filter(|spec| !spec.is_empty());
    let part = |spec: &str| {
        let (first, last) = spec.split_once('-').unwrap();
        let (first, last) = match (number(first), number(last)) {
            (None, suffix) => ((length - suffix.unwrap()).max(0), length - 1),
            (Some(first), last) => (first, last.unwrap_or(length).min(length - 1)),
        };
        (first <= last).then(|| first as u64..last as u64 + 1)
    };
    specs.filter_map(part).collect()
}

/// Checks that a client gets a 304 or a conditional range only if its validator matches this version.
fn check_conditions(fields: &Fields) {
    let validators = Validators { tag: TAG.into(), modified: Some(MODIFIED) };
    let lists = |name, tags: &[&str]| fields.list(name).any(|tag| tags.iter().any(|ours| ours.as_bytes() == tag));
    let date = |name| {
        let time = httpdate::parse_http_date(str::from_utf8(fields.get(name)?).ok()?).ok()?;
        Some(time.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs()).filter(|_| fields.all(name).count() == 1)
    };
    let failed = match fields.has(Name::IfMatch) {
        true => !lists(Name::IfMatch, &["*", TAG]),
        false => date(Name::IfUnmodifiedSince).is_some_and(|date| date < MODIFIED),
    };
    let known = lists(Name::IfNoneMatch, &["*", TAG, "W/\"tag\"", "W/\"tag+z\""])
        || !fields.has(Name::IfNoneMatch) && date(Name::IfModifiedSince) == Some(MODIFIED);
    let expected = failed.then_some(Status::PRECONDITION_FAILED).or(known.then_some(Status::NOT_MODIFIED));
    assert_eq!(validators.evaluate(fields), expected);

    let is_same = |value| value == TAG.as_bytes() || date(Name::IfRange) == Some(MODIFIED);
    assert_eq!(validators.allow_range(fields), fields.get(Name::IfRange).is_none_or(is_same));
}

/// Checks that a client gets only a coding that it accepts, by name or else with `*`.
fn check_codings(fields: &Fields) {
    let members: Vec<_> = fields.list(Name::AcceptEncoding).map(weighted).collect();
    assert!(members.iter().all(|&(_, weight)| weight <= 1000));
    let weight = |names: &[&str]| {
        let is_named = |token: &[u8]| names.iter().any(|name| token.eq_ignore_ascii_case(name.as_bytes()));
        members.iter().rfind(|(token, _)| is_named(token)).map(|&(_, weight)| weight)
    };
    for coding in Coding::BY_SIZE {
        let named = if coding == Coding::Gzip { weight(&["gzip", "x-gzip"]) } else { weight(&[coding.token()]) };
        let given = named.or(weight(&["*"])).unwrap_or(0);
        let is_wanted = given > 0 && Some(given) >= weight(&["identity"]);
        assert_eq!(AcceptedCodings::of(fields).best([coding]), is_wanted.then_some(coding));
    }
}
