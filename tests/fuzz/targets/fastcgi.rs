//! FastCGI: an input is read as a responder's records, as a script's output, and as the fields of a request. uwsgi
//! shares the last two, so its heads are checked here too.

#![no_main]

use fastrand::Rng;
use turnpike_fuzz::{
    fastcgi_peer::{Streams, read_answer, read_request},
    input,
    message::{Fields, Name, Response, Status, date},
    proto::{
        cgi::{Params, parse_head},
        fastcgi::{fits, write_request},
        h1::{self, Framing, HeadScanner},
        uwsgi,
    },
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (wire, mut random) = (input::stretched(input), input::choices(input));
    let streams = read_answer(&wire, &mut random).ok();
    assert!(streams == model(&wire));

    let output = streams.map_or(wire, |(stdout, _)| stdout);
    for limit in [64, 1 << 20] {
        let head = parse_head(&output, limit).unwrap_or_default();
        assert_eq!(head_in_pieces(&output, limit, &mut random), head);
        if let Some((response, length)) = head {
            assert!(length <= limit);
            check_params(&response.fields);
            check_passed_on(response);
        }
        if let Ok(Some(head)) = uwsgi::parse_head(&output, limit, false) {
            assert!(head.length <= limit && !head.response.fields.has(Name::TransferEncoding));
            assert!(matches!(uwsgi::parse_head(&output[..head.length - 1], limit, false), Ok(None) | Err(_)));
        }
    }
});

/// The reference parser, which reads whole records one after another (FastCGI 1.0 sections 3.3 and 5.5).
fn model(mut wire: &[u8]) -> Option<Streams> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    loop {
        let &[1, kind, 0, 1, high, low, padding, _] = wire.split_off(..8)? else { return None };
        let length = u16::from_be_bytes([high, low]).into();
        match kind {
            3 if length == 8 && wire.get(4) == Some(&0) => return Some((stdout, stderr)),
            6 => stdout.extend(wire.split_off(..length)?),
            7 => stderr.extend(Some(wire.split_off(..length)?.to_vec()).filter(|message| !message.is_empty())),
            _ => return None,
        }
        wire.split_off(..padding.into())?;
    }
}

fn head_in_pieces(output: &[u8], limit: usize, random: &mut Rng) -> Option<(Response, usize)> {
    let (mut scanner, mut arrived, most) = (HeadScanner::default(), 0, (1 + output.len() / 256) << random.u8(..5));
    while arrived < output.len() {
        arrived = output.len().min(arrived + random.usize(1..=most));
        if scanner.should_parse(&output[..arrived], limit)
            && let Some(head) = parse_head(&output[..arrived], limit).ok()?
        {
            return Some(head);
        }
        assert!(arrived < limit, "the parser holds {arrived} bytes and waits for more");
    }
    None
}

/// Checks that a script can neither set the framing of the client's connection nor send an interim response.
fn check_passed_on(mut response: Response) {
    assert!(response.status >= Status::OK && !response.fields.has_any(&Name::HOP_BY_HOP));
    response.fields.set(Name::Date, date::at(0));
    if response.fields.iter().count() < h1::MAX_FIELDS {
        let mut wire = Vec::new();
        h1::write_response(&mut wire, &response, &date::at(0), None, response.length.map(Framing::Length));
        let again = h1::parse_response(&wire, usize::MAX, false).unwrap().unwrap();
        // FastCGI ends a body with a record, so only HTTP/1 needs the close for that.
        response.is_close_delimited = again.framing == Framing::Close;
        assert_eq!((again.response, again.length), (response, wire.len()));
    }
}

/// Checks that no request field sets one of the server's own variables, and that php-fpm would decode the intended
/// pairs.
fn check_params(fields: &Fields) {
    let params = Params::of_fields(fields);
    assert!(params.iter().all(|(name, _)| name.starts_with(b"HTTP_") || name == b"CONTENT_TYPE"));
    if fits(&params) {
        let mut wire = Vec::new();
        write_request(&mut wire, &params);
        assert!(read_request(&wire).into_iter().eq(params.iter()));
    }
}
