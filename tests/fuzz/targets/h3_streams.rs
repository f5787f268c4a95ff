//! The bytes of one HTTP/3 stream, read both as a request and as a unidirectional stream.

#![no_main]

use turnpike_fuzz::{h3_properties::splitting_changes_nothing, input};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    splitting_changes_nothing(&input::stretched(input), &mut input::choices(input));
});
