//! The reader that finds the server name for a passthrough. An input is the first bytes of a connection.

#![no_main]

use turnpike_fuzz::hello;

libfuzzer_sys::fuzz_target!(|input: &[u8]| hello::properties::check(input));
