//! Seeded properties of packets and heads.

use fastrand::Rng;

use super::*;
use crate::{
    message::Name,
    proto::{cgi::Params, h1::Framing},
};

#[test]
fn a_packet_has_the_documented_layout() {
    let (mut params, mut wire) = (Params::default(), Vec::new());
    params.set("A", "bc");
    params.set("D", "");
    assert_eq!(write_request(&mut wire, &params), Some(12));
    assert_eq!(wire, b"\0\x0c\0\0\x01\0A\x02\0bc\x01\0D\0\0");
}

#[test]
fn variables_come_out_as_they_went_in_or_nothing_is_written() {
    let (mut random, mut sizes) = (Rng::with_seed(1), Vec::new());
    for _ in 0..500 {
        let (mut params, mut wire, mut size) = (Params::default(), Vec::new(), 0);
        for index in 0..random.usize(..4) {
            let mut value = vec![0; random.choice([0, 1, 255, 256, 30_000, 65_529, 65_530, 65_536]).unwrap()];
            random.fill(&mut value);
            size += 6 + value.len();
            params.set(&format!("V{index}"), value);
        }
        sizes.push(size);
        if write_request(&mut wire, &params).is_none() {
            assert!(size > 65_535 && wire.is_empty());
            continue;
        }
        assert_eq!((&wire[..4], wire.len()), (&[0, size as u8, (size >> 8) as u8, 0][..], 4 + size));
        let mut block = &wire[4..];
        for text in params.iter().flat_map(|(name, value)| [name, value]) {
            let length = block.split_off(..2).unwrap();
            assert!(block.split_off(..usize::from(length[0]) + 256 * usize::from(length[1])) == Some(text));
        }
        assert!(block.is_empty());
    }
    assert!(sizes.contains(&65_535) && sizes.contains(&65_536));
}

const HEADS: [(&str, u16, Framing); 9] = [
    ("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n", 200, Framing::Length(4)),
    ("HTTP/1.0 404 Not Found\r\nTransfer-Encoding: chunked\r\n\r\n", 404, Framing::Chunked),
    ("HTTP/2.0 201 Created\r\nStatus: 500\r\nLocation: /\r\n\r\n", 201, Framing::Close),
    ("HTTP/3 304\n\n", 304, Framing::Length(0)),
    ("HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n", 101, Framing::Close),
    ("HTTP/1.1 103 Early Hints\r\n\r\n", 103, Framing::Length(0)),
    ("Status: 403 No\nTransfer-Encoding: chunked\n\n", 403, Framing::Chunked),
    ("Location: /\r\n\r\n", 302, Framing::Close),
    ("A: b\r\n\r\n", 200, Framing::Close),
];

#[test]
fn a_head_is_parsed_once_all_of_it_has_come() {
    for (text, status, framing) in HEADS {
        let wire = format!("{text}body").into_bytes();
        assert!((0..text.len()).all(|cut| matches!(parse_head(&wire[..cut], 100, false), Ok(None))), "{text}");
        assert!((0..text.len()).all(|limit| parse_head(&wire, limit, false).is_err()), "{text}");
        let head = parse_head(&wire, text.len(), false).unwrap().unwrap();
        assert_eq!((head.response.status.0, head.framing, head.length), (status, framing, text.len()));
        assert!(status == 101 || parse_head(&wire, 100, true).unwrap().unwrap().framing == Framing::Length(0));
    }
}

#[test]
fn a_doubtful_head_is_refused() {
    for head in [
        "HTTP/1.1 99 Low\n\n",
        "HTTP/1.1\n\n",
        "HTTP/1.1 200 OK\nHTTP/1.1 404 No\n\n",
        "Content-Length: 1\nTransfer-Encoding: chunked\n\n",
        "Transfer-Encoding: gzip, chunked\n\n",
        "<html>\n",
    ] {
        assert!(parse_head(head.as_bytes(), 100, false).is_err(), "{head}");
    }
}

#[test]
fn a_damaged_head_cannot_frame_or_split_the_clients_response() {
    let mut random = Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut wire = random.choice(HEADS).unwrap().0.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..wire.len());
            wire[at] = random.choice(*b"\0\r\n :/019H\xff").unwrap();
        }
        let Ok(Some(head)) = parse_head(&wire, 100, false) else { continue };
        assert!(head.length <= wire.len() && !head.response.fields.has(Name::TransferEncoding));
        let mut sent = Vec::new();
        crate::proto::h1::write_response(&mut sent, &head.response, &crate::message::date::at(0), None, None);
        let again = crate::proto::h1::parse_response(&sent, usize::MAX, false).unwrap().unwrap();
        assert_eq!((again.response.status, again.length), (head.response.status, sent.len()));
    }
}
