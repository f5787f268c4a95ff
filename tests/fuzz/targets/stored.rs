//! The tail of a stored response. An input is tried as it is, and as a record under a footer with the right checksum.

#![no_main]

use turnpike_fuzz::stored::{FOOTER, VERSION, decode, encode, tail_length};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
    let mut tail = [input, &[0; 16], &(input.len() as u32).to_le_bytes()].concat();
    tail.extend(xxhash_rust::xxh3::xxh3_64(&tail).to_le_bytes());
    check(&[&tail, &VERSION.to_le_bytes()[..], b"TURNPIKE"].concat());
});

/// Checks that a tail has one spelling, and that what is accepted makes a head with exactly its own lines.
fn check(tail: &[u8]) {
    assert!(tail_length(tail).is_none_or(|length| length >= FOOTER));
    let Some((record, body)) = decode(tail) else { return };
    assert_eq!(encode(&record, body), tail);
    let lines = record.fields.iter().flat_map(|(name, value)| [name, &b": "[..], value, b"\r\n"]);
    let head: Vec<_> = [&record.phrase[..], b"\r\n"].into_iter().chain(lines).flatten().copied().collect();
    let count = |wanted| head.iter().filter(|&&byte| byte == wanted).count();
    assert_eq!([count(b'\r'), count(b'\n'), count(0)], [record.fields.len() + 1, record.fields.len() + 1, 0]);
}
