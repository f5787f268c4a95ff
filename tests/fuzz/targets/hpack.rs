//! Header blocks of one connection, with `\n\n` between them.

#![no_main]

use turnpike_fuzz::{
    h2_properties::blocks::*,
    input, oracle,
    proto::h2::{
        frame::MAX_PAYLOAD,
        hpack::{DecodeError, Decoder},
    },
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    huffman_round_trips(input);

    let (wire, mut random) = (input::stretched(input), input::choices(input));
    let (mut blocks, mut start) = (Vec::new(), 0);
    for end in memchr::memmem::find_iter(&wire, b"\n\n").chain([wire.len()]) {
        blocks.push(wire[start..end.min(start + MAX_PAYLOAD)].to_vec());
        start = end + 2;
    }
    let _ = decode(&mut Decoder::default(), &blocks[0], 200);

    // The oracle also refuses fields that HTTP/2 forbids, so it may stop earlier, but never later.
    let mut decoder = Decoder::default();
    let mut ours = Vec::new();
    for block in &blocks {
        match decode(&mut decoder, block, 1 << 20) {
            Ok(list) => ours.push(list),
            Err(DecodeError::Invalid) => break,
            // The oracle reads on past a limit on the decoded size, so there is nothing to compare.
            Err(DecodeError::TooLarge) => return,
        }
    }
    let theirs = by_name(oracle::read_blocks(&blocks));
    assert_eq!(by_name(ours.iter().take(theirs.len()).cloned().collect()), theirs);

    let encoded = lists_round_trip(&ours, &mut random);
    let short = encoded.iter().take(theirs.len()).take_while(|block| block.len() <= MAX_PAYLOAD).count();
    assert_eq!(by_name(oracle::read_blocks(&encoded[..short])), theirs[..short]);
});

fn by_name(mut lists: Vec<List>) -> Vec<List> {
    lists.iter_mut().for_each(|list| list.sort_by(|a, b| a.0.cmp(&b.0)));
    lists
}
