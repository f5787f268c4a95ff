//! One QPACK field section.

#![no_main]

use turnpike_fuzz::{h3_properties::fields_round_trip, input};

libfuzzer_sys::fuzz_target!(|input: &[u8]| fields_round_trip(&input::stretched(input)));
