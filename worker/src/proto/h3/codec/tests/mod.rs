//! HTTP/3's framing and QPACK.

mod properties;

use fastrand::Rng;
use properties::*;

use super::{
    ControlEvent, ErrorCode, RequestStreamError,
    frame::{VarintReader, kind, read_varint, write_varint},
};
use crate::proto::mux::Priority;

/// `GET https://a/`, by the static table.
const GET: &[u8] = b"\0\0\xd1\xd7\xc1\x50\x01a";

fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    [kind, payload.len() as u64].into_iter().for_each(|value| write_varint(&mut bytes, value));
    [&bytes, payload].concat()
}

#[test]
fn the_integers_of_rfc_9000_appendix_a_1_are_read_and_written() {
    for (bytes, value) in [
        (&b"\xc2\x19\x7c\x5e\xff\x14\xe8\x8c"[..], 151_288_809_941_952_652),
        (b"\x9d\x7f\x3e\x7d", 494_878_333),
        (b"\x7b\xbd", 15_293),
        (b"\x25", 37),
    ] {
        let mut written = Vec::new();
        write_varint(&mut written, value);
        assert_eq!((read_varint(&mut &bytes[..]), &written[..]), (Some(value), bytes));
        let mut reader = VarintReader::default();
        assert_eq!(bytes.chunks(1).filter_map(|mut byte| reader.read(&mut byte)).collect::<Vec<_>>(), [value]);
        assert_eq!(read_varint(&mut &bytes[..bytes.len() - 1]), None);
    }
}

#[test]
fn a_section_may_use_the_static_table_but_not_the_dynamic_one() {
    // RFC 9204 appendix B.1.
    assert_eq!(decode(b"\0\0\x51\x0b/index.html"), Some(vec![(b":path".into(), b"/index.html".into())]));
    let huffman_name = b"\0\0\x2f\x01\x25\xa8\x49\xe9\x5b\xa9\x7d\x7f\x01v";
    assert_eq!(decode(huffman_name), Some(vec![(b"custom-key".into(), b"v".into())]));
    for invalid in
        [&b""[..], b"\0", b"\x03\x81\x10\x11", b"\0\x80", b"\0\0\x80", b"\0\0\x10", b"\0\0\x41\0", b"\0\0\xff\x24"]
    {
        assert_eq!(decode(invalid), None, "{}", invalid.escape_ascii());
    }
}

#[test]
fn a_request_is_a_head_then_data_then_trailers() {
    let [head, data, trailers, unknown] =
        [(kind::HEADERS, GET), (kind::DATA, b"ab"), (kind::HEADERS, b"\0\0\x21x\x01y"), (0x21, b"?")]
            .map(|(kind, payload)| frame(kind, payload));
    let whole = read_request(&[&unknown, &head, &data, &unknown, &data, &trailers, &unknown]);
    assert_eq!((&*whole.head, &*whole.body), ("GET / Host: a\\r\\n None", &b"abab"[..]));
    assert_eq!((whole.trailers.unwrap().as_lines(), whole.overhead, whole.error), (&b"x: y\r\n"[..], 3, None));

    let code = |parts: &[&[u8]]| match read_request(parts).error {
        Some(RequestStreamError::Connection(error)) => error.code,
        other => panic!("{other:?}"),
    };
    assert_eq!(code(&[&data]), ErrorCode::FRAME_UNEXPECTED);
    assert_eq!(code(&[&head, &trailers, &data]), ErrorCode::FRAME_UNEXPECTED);
    assert_eq!(code(&[&head, &trailers, &trailers]), ErrorCode::FRAME_UNEXPECTED);
    assert_eq!(code(&[&head, &frame(0x08, b"")]), ErrorCode::FRAME_UNEXPECTED);
    assert_eq!(code(&[&head, &data[..3]]), ErrorCode::FRAME_ERROR);
}

#[test]
fn the_control_and_qpack_streams_follow_their_rules() {
    let after_settings = |frames: &[u8]| read_unidirectional(&[b"\0\x04\x02\x06\x3f", frames]);
    let update = ControlEvent::Priority(8, Priority { urgency: 1, incremental: true });
    assert_eq!(
        after_settings(&frame(kind::PRIORITY_UPDATE, b"\x08u=1, i")),
        (vec![ControlEvent::Overhead, update], None)
    );
    for (frames, code) in [
        (frame(kind::SETTINGS, b""), ErrorCode::FRAME_UNEXPECTED),
        (frame(kind::DATA, b""), ErrorCode::FRAME_UNEXPECTED),
        (frame(kind::GOAWAY, b"\0\0"), ErrorCode::FRAME_ERROR),
        (frame(kind::CANCEL_PUSH, b"\0"), ErrorCode::ID_ERROR),
        ([frame(kind::MAX_PUSH_ID, b"\x02"), frame(kind::MAX_PUSH_ID, b"\x01")].concat(), ErrorCode::ID_ERROR),
        (frame(kind::PRIORITY_UPDATE, b"\x02"), ErrorCode::ID_ERROR),
        (frame(kind::PRIORITY_UPDATE, &[0; 2000]), ErrorCode::EXCESSIVE_LOAD),
    ] {
        assert_eq!(after_settings(&frames).1.map(|error| error.code), Some(code));
    }
    for (stream, code) in [
        (&b"\0\x07\x01\0"[..], Some(ErrorCode::MISSING_SETTINGS)),
        (b"\0\x04\x02\x02\0", Some(ErrorCode::SETTINGS_ERROR)),
        (b"\0\x04\x04\x06\0\x06\0", Some(ErrorCode::SETTINGS_ERROR)),
        (b"\x01", Some(ErrorCode::STREAM_CREATION_ERROR)),
        (b"\x02\x20", None),
        (b"\x02\x3f\x01", Some(ErrorCode::QPACK_ENCODER_STREAM_ERROR)),
        (b"\x03\x44\x7f\x80\x01\x48", None),
        (b"\x03\x01", Some(ErrorCode::QPACK_DECODER_STREAM_ERROR)),
    ] {
        assert_eq!(read_unidirectional(&[stream]).1.map(|error| error.code), code, "{}", stream.escape_ascii());
    }
}

/// Returns a valid request's section with random fields of each form.
fn random_section(random: &mut Rng) -> Vec<u8> {
    let mut section = GET.to_vec();
    for _ in 0..random.usize(..8) {
        let value: Vec<_> = (0..random.usize(..120)).map(|_| random.alphanumeric() as u8).collect();
        match random.u8(..4) {
            0 => section.push(0xc0 | random.u8(29..63)),
            1 => section.extend([&[0x50 | random.u8(5..15), value.len() as u8][..], &value].concat()),
            2 => section.extend([&[0x22, b'x', random.lowercase() as u8, value.len() as u8][..], &value].concat()),
            _ => section.extend([0x54, 1, random.u8(b'0'..=b'9')]),
        }
    }
    section
}

#[test]
fn damaged_streams_have_the_same_effect_however_they_are_split() {
    let mut random = Rng::with_seed(3);
    for _ in 0..3000 {
        let section = random_section(&mut random);
        fields_round_trip(&section);
        let mut wire = if random.bool() { frame(kind::HEADERS, &section) } else { b"\0\x04\0".to_vec() };
        for _ in 0..random.usize(..5) {
            let kind =
                random.choice([kind::DATA, kind::DATA, kind::HEADERS, kind::GOAWAY, kind::PRIORITY_UPDATE, 0x40]);
            let longest = if random.u8(..10) == 0 { 3 * MAX_HEAD } else { 6 };
            wire.extend(frame(kind.unwrap(), &vec![0; random.usize(..longest)]));
        }
        for _ in 0..random.usize(..3) {
            let at = random.usize(..wire.len());
            wire[at] = random.u8(..);
        }
        splitting_changes_nothing(&wire, &mut random);
    }
}
