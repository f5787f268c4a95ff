//! Decodes the fuzzer's bytes for the targets. An input is plain wire text, so that seeds and findings are readable.

use std::hash::{DefaultHasher, Hasher};

use fastrand::Rng;

use crate::proto::h2::frame::{self, kind};

/// The maximum length of a stretched input: twice the highest limit that a target tests.
const MAX_STRETCHED: usize = 1 << 17;
/// The maximum length of generated HTTP/2 frames, which exceeds a stream's window.
const MAX_H2_WIRE: usize = 600 << 10;

/// Returns an RNG seeded from the input, for choices that the input does not spell out, such as where it is split.
pub fn choices(input: &[u8]) -> Rng {
    let mut hasher = DefaultHasher::new();
    hasher.write(input);
    Rng::with_seed(hasher.finish())
}

/// Expands repeats, so that a short input can reach a limit: `x*^c` stands for 2³ times `x`, and so on from `a` to `p`.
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

/// Splits off the first line, if it is valid UTF-8.
pub fn first_line(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = memchr::memchr(b'\n', input)?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}

/// Reads HTTP/2 frames in a short form, in which a mutation seldom breaks the framing: one byte each for the type, the
/// flags, the stream and the length, and then a payload that is `stretched`. The top three bits of the type may repeat
/// the frame up to 2,100 times, and HEADERS and RST_STREAM then go on to the next stream each time.
pub fn h2_frames(mut input: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    while let Some((&[first, flags, stream, length], rest)) = input.split_first_chunk() {
        let payload;
        (payload, input) = rest.split_at(rest.len().min(length.into()));
        let (kind, payload) = (first & 0x1f, stretched(payload));
        let step = if matches!(kind, kind::HEADERS | kind::RST_STREAM) { 2 } else { 0 };
        for index in 0..[1, 1, 1, 1, 3, 40, 130, 2100][usize::from(first >> 5)] {
            if wire.len() >= MAX_H2_WIRE {
                return wire;
            }
            frame::write(&mut wire, kind, flags, u32::from(stream) + index * step, &payload);
        }
    }
    wire
}
