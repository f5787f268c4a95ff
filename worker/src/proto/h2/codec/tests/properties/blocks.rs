//! Header blocks, with no connection around them.

use fastrand::Rng;

use crate::{
    message::Field,
    proto::{
        h2::hpack::{DecodeError, Decoder, Encoder, FIELD_OVERHEAD, Indexing},
        mux::huffman,
    },
};

/// A header list, as pairs of name and value.
pub type List = Vec<(Vec<u8>, Vec<u8>)>;

/// Decodes a block. Also checks that decoding stops at `limit`, and that the reported size is that of the list.
pub fn decode(decoder: &mut Decoder, block: &[u8], limit: usize) -> Result<List, DecodeError> {
    let mut list = List::new();
    let outcome = decoder.decode(block, limit, |header| list.push((header.name.into(), header.value.into())));
    let size: usize = list.iter().map(|(name, value)| name.len() + value.len() + FIELD_OVERHEAD).sum();
    assert!(size <= limit);
    assert_eq!(outcome?, size);
    Ok(list)
}

/// Encodes the lists one after another, with any indexing and with changes of the table's size between them. Checks
/// that each decodes to itself, with its names in lower case, and returns the blocks.
pub fn lists_round_trip(lists: &[List], random: &mut Rng) -> Vec<Vec<u8>> {
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    let round_trip = |list: &List| {
        while random.u8(..4) == 0 {
            encoder.limit_table([0, 40, 100, 256, 1000, 4096, 65_536][random.usize(..7)]);
        }
        let mut block = Vec::new();
        encoder.begin_block(&mut block);
        for (name, value) in list {
            let indexing = match random.u8(..8) {
                0 => Indexing::Never,
                1 => Indexing::Without,
                _ => Indexing::Incremental,
            };
            encoder.field(&mut block, Field::new(name, value), indexing);
        }
        let expected = list.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
        assert_eq!(decode(&mut decoder, &block, usize::MAX), Ok(expected));
        block
    };
    lists.iter().map(round_trip).collect()
}

/// Any text decodes to itself. And the code is canonical, so bytes that decode are the only encoding of their text.
pub fn huffman_round_trips(bytes: &[u8]) {
    let (mut encoded, mut decoded) = (Vec::new(), Vec::new());
    huffman::encode(bytes, &mut encoded);
    assert_eq!(encoded.len(), huffman::encoded_len(bytes));
    assert_eq!(huffman::decode(&encoded, &mut decoded).map(|()| &decoded[..]), Some(bytes));

    let (mut encoded, mut decoded) = (Vec::new(), Vec::new());
    if huffman::decode(bytes, &mut decoded).is_some() {
        huffman::encode(&decoded, &mut encoded);
        assert_eq!(encoded, bytes);
    }
}
