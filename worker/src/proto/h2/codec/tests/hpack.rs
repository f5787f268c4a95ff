//! HPACK and its Huffman code.

use fastrand::Rng;

use super::properties::blocks::*;
use crate::proto::{
    h2::hpack::{DecodeError, Decoder},
    mux::huffman,
};

/// Sets the table's size to 256, which the examples of responses assume.
const SMALL_TABLE: &str = "3fe101";

fn hex(digits: &str) -> Vec<u8> {
    let digits = digits.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// The fields as lines, with `|` between them.
fn lines(decoder: &mut Decoder, digits: &str) -> Result<String, DecodeError> {
    let line = |(name, value): &(Vec<u8>, Vec<u8>)| format!("{}: {}", name.escape_ascii(), value.escape_ascii());
    Ok(decode(decoder, &hex(digits), usize::MAX)?.iter().map(line).collect::<Vec<_>>().join("|"))
}

#[test]
fn the_fields_of_rfc_7541_appendix_c_2_decode_and_only_the_first_is_indexed() {
    for (digits, line, is_indexed) in [
        ("400a 6375 7374 6f6d 2d6b 6579 0d63 7573 746f 6d2d 6865 6164 6572", "custom-key: custom-header", true),
        ("040c 2f73 616d 706c 652f 7061 7468", ":path: /sample/path", false),
        ("1008 7061 7373 776f 7264 0673 6563 7265 74", "password: secret", false),
        ("82", ":method: GET", false),
    ] {
        let mut decoder = Decoder::default();
        assert_eq!(lines(&mut decoder, digits).unwrap(), line);
        assert_eq!(lines(&mut decoder, "be").ok().as_deref(), is_indexed.then_some(line));
    }
}

#[test]
fn the_requests_of_rfc_7541_appendices_c_3_and_c_4_decode() {
    let plain = [
        "8286 8441 0f77 7777 2e65 7861 6d70 6c65 2e63 6f6d",
        "8286 84be 5808 6e6f 2d63 6163 6865",
        "8287 85bf 400a 6375 7374 6f6d 2d6b 6579 0c63 7573 746f 6d2d 7661 6c75 65",
    ];
    let coded = [
        "8286 8441 8cf1 e3c2 e5f2 3a6b a0ab 90f4 ff",
        "8286 84be 5886 a8eb 1064 9cbf",
        "8287 85bf 4088 25a8 49e9 5ba9 7d7f 8925 a849 e95b b8e8 b4bf",
    ];
    let expected = [
        ":method: GET|:scheme: http|:path: /|:authority: www.example.com",
        ":method: GET|:scheme: http|:path: /|:authority: www.example.com|cache-control: no-cache",
        ":method: GET|:scheme: https|:path: /index.html|:authority: www.example.com|custom-key: custom-value",
    ];
    for blocks in [plain, coded] {
        let mut decoder = Decoder::default();
        assert_eq!(blocks.map(|block| lines(&mut decoder, block).unwrap()), expected);
    }
}

#[test]
fn the_responses_of_rfc_7541_appendices_c_5_and_c_6_decode_and_evict() {
    let plain = [
        "4803 3330 3258 0770 7269 7661 7465 611d 4d6f 6e2c 2032 3120 4f63 7420 3230 3133 2032 303a 3133 3a32 3120 474d \
         546e 1768 7474 7073 3a2f 2f77 7777 2e65 7861 6d70 6c65 2e63 6f6d",
        "4803 3330 37c1 c0bf",
        "88c1 611d 4d6f 6e2c 2032 3120 4f63 7420 3230 3133 2032 303a 3133 3a32 3220 474d 54c0 5a04 677a 6970 7738 666f \
         6f3d 4153 444a 4b48 514b 425a 584f 5157 454f 5049 5541 5851 5745 4f49 553b 206d 6178 2d61 6765 3d33 3630 303b \
         2076 6572 7369 6f6e 3d31",
    ];
    let coded = [
        "4882 6402 5885 aec3 771a 4b61 96d0 7abe 9410 54d4 44a8 2005 9504 0b81 66e0 82a6 2d1b ff6e 919d 29ad 1718 63c7 \
         8f0b 97c8 e9ae 82ae 43d3",
        "4883 640e ffc1 c0bf",
        "88c1 6196 d07a be94 1054 d444 a820 0595 040b 8166 e084 a62d 1bff c05a 839b d9ab 77ad 94e7 821d d7f2 e6c7 b335 \
         dfdf cd5b 3960 d5af 2708 7f36 72c1 ab27 0fb5 291f 9587 3160 65c0 03ed 4ee5 b106 3d50 07",
    ];
    let date = |second| format!("date: Mon, 21 Oct 2013 20:13:{second} GMT");
    let head = |status, second| {
        format!(":status: {status}|cache-control: private|{}|location: https://www.example.com", date(second))
    };
    let (coding, cookie) =
        ("content-encoding: gzip", "set-cookie: foo=ASDJKHQKBZXOQWEOPIUAXQWEOIU; max-age=3600; version=1");
    let expected = [head(302, 21), head(307, 21), format!("{}|{coding}|{cookie}", head(200, 22))];
    for blocks in [plain, coded] {
        let mut decoder = Decoder::default();
        lines(&mut decoder, SMALL_TABLE).unwrap();
        assert_eq!(blocks.map(|block| lines(&mut decoder, block).unwrap()), expected);
        assert_eq!(lines(&mut decoder, "be bf c0").unwrap(), format!("{cookie}|{coding}|{}", date(22)));
        assert_eq!(lines(&mut decoder, "c1"), Err(DecodeError::Invalid));
    }
}

#[test]
fn broken_blocks_are_refused() {
    for (digits, defect) in [
        ("80", "index zero"),
        ("be", "an index past the table"),
        ("7e 00", "a name past the table"),
        ("82 20", "a size update after a field"),
        ("3fe21f", "a size past the setting"),
        ("ff ffffffffffffffffff 01", "an integer that overflows"),
        ("04 05 2f", "a string past the block"),
        ("04", "no value"),
        ("04 81 ff", "a whole byte of padding"),
        ("04 81 00", "padding of zeros"),
        ("04 84 ffffffff", "EOS"),
    ] {
        assert_eq!(lines(&mut Decoder::default(), digits), Err(DecodeError::Invalid), "{defect}");
    }
}

#[test]
fn decoding_stops_at_the_limit_however_well_a_block_compresses() {
    let block = [&hex("40 01 61 7f 8107")[..], &[b'v'; 1024], &[0xbe; 10_000]].concat();
    assert_eq!(decode(&mut Decoder::default(), &block, 64 << 10), Err(DecodeError::TooLarge));
}

#[test]
fn lists_round_trip_while_the_table_changes_its_size() {
    const NAMES: [&str; 8] = [":path", "accept", "Content-Type", "cookie", "Upgrade", "age", "X-A", "x-b"];
    let mut random = Rng::with_seed(1);
    let (mut plain, mut encoded) = (0, 0);
    for _ in 0..100 {
        // Short values fill the encoder's 32 entries, and long ones the table's size.
        let longest = [2, 2, 80, 1200][random.usize(..4)];
        let values: Vec<Vec<u8>> =
            (0..8).map(|_| (0..random.usize(..longest)).map(|_| random.alphanumeric() as u8).collect()).collect();
        let field = |random: &mut Rng| (NAMES[random.usize(..8)].into(), values[random.usize(..8)].clone());
        let lists: Vec<List> = (0..10).map(|_| (0..random.usize(..40)).map(|_| field(&mut random)).collect()).collect();
        plain += lists.iter().flatten().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        encoded += lists_round_trip(&lists, &mut random).concat().len();
    }
    assert!(encoded < plain, "{plain} bytes have become {encoded}");
}

#[test]
fn any_bytes_round_trip_through_the_huffman_code() {
    let mut random = Rng::with_seed(2);
    huffman_round_trips(&(0..=255).collect::<Vec<_>>());
    for _ in 0..5000 {
        huffman_round_trips(&(0..random.usize(..12)).map(|_| random.u8(..)).collect::<Vec<_>>());
    }
}

/// A canonical code shifts as a whole if one length is wrong, so a few symbols vouch for the table.
#[test]
fn huffman_codes_are_those_of_rfc_7541_appendix_b() {
    for (symbol, digits) in [(0, "ffc7"), (b'\n', "fffffff3"), (b'0', "07"), (b'~', "ffef"), (255, "fffffbbf")] {
        let mut encoded = Vec::new();
        huffman::encode(&[symbol], &mut encoded);
        assert_eq!(encoded, hex(digits), "{symbol}");
    }
}
