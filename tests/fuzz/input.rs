//! What the targets make of the fuzzer's bytes. An input is plain wire text, so that seeds and findings can be read.

use std::hash::{DefaultHasher, Hasher};

use fastrand::Rng;

/// Twice the highest limit that a target looks for.
const MAX_STRETCHED: usize = 1 << 17;

/// Makes the choices that the input does not spell out, such as where it is split. They are the same on every run.
pub fn choices(input: &[u8]) -> Rng {
    let mut hasher = DefaultHasher::new();
    hasher.write(input);
    Rng::with_seed(hasher.finish())
}

/// Lets a short input reach a limit: `x*^c` stands for 2³ times `x`, and so on from `a` to `p`.
pub fn stretched(mut input: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        input = match input {
            [byte, b'*', b'^', power @ b'a'..=b'p', rest @ ..] if bytes.len() < MAX_STRETCHED => {
                bytes.resize(bytes.len() + (2 << (power - b'a')), *byte);
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return bytes,
        }
    }
}

/// The first line, if it is text, and what follows it.
pub fn first_line(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = memchr::memchr(b'\n', input)?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}
