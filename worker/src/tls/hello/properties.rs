//! What must hold for the ClientHello reader on any input. The fuzz target `client_hello` runs this too.

use super::{HelloError, MAX_WIRE, parse};

/// Panics if the reader breaks one of its rules on `wire`.
pub fn check(wire: &[u8]) {
    let whole = parse(wire);
    assert!(whole != Ok(None) || wire.len() < MAX_WIRE, "it waits for more than its limit");
    // However the bytes arrive, the first decision is the final one.
    for end in (0..wire.len()).step_by(1 + wire.len() / 256) {
        let early = parse(&wire[..end]);
        assert!(early == Ok(None) || early == whole, "{early:?} at {end}, and then {whole:?}");
    }
    let Ok(Some(hello)) = whole else { return };
    if let Some(name) = &hello.server_name {
        assert!((1..=253).contains(&name.len()), "{name:?}");
        assert!(name.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()), "{name:?}");
    }
    for size in [1, 3, 100, 16 << 10] {
        let wire = in_records(&payload(wire), size);
        let again = parse(&wire);
        assert!(again == Ok(Some(hello.clone())) || again == Err(HelloError::TooLong) && wire.len() >= MAX_WIRE);
    }
}

/// Wraps handshake messages in records of this size.
pub fn in_records(messages: &[u8], size: usize) -> Vec<u8> {
    messages
        .chunks(size)
        .flat_map(|part| [&[22, 3, 1][..], &(part.len() as u16).to_be_bytes(), part].concat())
        .collect()
}

fn payload(mut wire: &[u8]) -> Vec<u8> {
    let mut joined = Vec::new();
    while let [_, _, _, high, low, rest @ ..] = wire {
        let fragment;
        (fragment, wire) = rest.split_at(rest.len().min(u16::from_be_bytes([*high, *low]).into()));
        joined.extend(fragment);
    }
    joined
}
