//! Both ends of a connection, for the seeded tests and the fuzzer.

use fastrand::Rng;

use crate::proto::fastcgi::{Decoded, Decoder, MAX_CONTENT};

/// Standard output, and the records of standard error.
pub type Streams = (Vec<u8>, Vec<Vec<u8>>);

/// Decodes a response that arrives in pieces of any size.
pub fn read_answer(wire: &[u8], random: &mut Rng) -> Result<Streams, &'static str> {
    let (mut decoder, mut stdout, mut stderr) = (Decoder::default(), Vec::new(), Vec::new());
    let (mut consumed, mut arrived) = (0, 0);
    loop {
        let input = &wire[consumed..arrived];
        match decoder.decode(input)? {
            Decoded::End => return Ok((stdout, stderr)),
            Decoded::Incomplete if input.len() >= MAX_CONTENT => panic!("the decoder holds more than a record"),
            Decoded::Incomplete if arrived == wire.len() => return Err("cut off"),
            Decoded::Incomplete => arrived = wire.len().min(arrived + random.choice([1, 1, 3, 9, 9, 5000]).unwrap()),
            Decoded::Skip(count) => consumed += count,
            Decoded::Stdout(count) => {
                stdout.extend_from_slice(&input[..count]);
                consumed += count;
            }
            Decoded::Stderr(count) => {
                stderr.push(input[..count].to_vec());
                consumed += count;
            }
        }
    }
}

/// Decodes the variables of a request. Like php-fpm, it refuses a pair that spans two records.
pub fn read_request(wire: &[u8]) -> Vec<(&[u8], &[u8])> {
    let mut read = Vec::new();
    let mut rest = wire.strip_prefix(&[1, 1, 0, 1, 0, 8, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
    while let [1, 4, 0, 1, high, low, 0, 0, after @ ..] = rest {
        let mut pairs;
        (pairs, rest) = after.split_at(u16::from_be_bytes([*high, *low]).into());
        assert_eq!(pairs.is_empty(), rest.is_empty(), "only the last record is empty");
        while !pairs.is_empty() {
            let [name, value] = [(); 2].map(|()| {
                let digits = pairs.split_off(..if pairs[0] < 0x80 { 1 } else { 4 }).unwrap();
                digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)) & 0x7fff_ffff
            });
            read.push((pairs.split_off(..name).unwrap(), pairs.split_off(..value).unwrap()));
        }
    }
    assert!(rest.is_empty());
    read
}
