//! An HTTP/1 stream, read as requests and as responses.

#![no_main]

use turnpike_fuzz::{h1_properties::*, input, proto::h1::salvage_request};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (wire, mut random) = (input::stretched(input), input::choices(input));
    parsers_agree(&wire);
    // Many heads exceed the first limit, and few the second.
    for limit in [160, 32 << 10] {
        requests_do_not_depend_on_splits(&wire, limit, &mut random);
        responses_do_not_depend_on_splits(&wire, limit, &mut random);
        forwarded_requests_parse_back(&wire, limit);
        forwarded_responses_parse_back(&wire, limit);
    }
    let logged = salvage_request(&wire);
    let logged = [logged.method.as_str(), logged.uri.path(), logged.uri.query().unwrap_or_default()].concat();
    assert!(logged.chars().count() <= 1024 + 2 && !logged.contains(['\r', '\n']), "{logged:?}");
});
