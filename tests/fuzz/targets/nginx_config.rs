//! An nginx config, as `turnpike import` reads it.

#![no_main]

#[path = "../../../conf/import/tests/import/lexer_properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    properties::check(&String::from_utf8_lossy(input));
    // As a dump, the input cannot include the files of this machine.
    let dump = [b"# configuration file /fuzz/nginx.conf:\n", input].concat();
    if let Err(error) = turnpike_import::import("stdin".as_ref(), &dump[..]) {
        assert!(!error.to_string().is_empty());
    }
});
