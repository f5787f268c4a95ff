//! Seeded properties of records.

mod peer;

use fastrand::Rng;

use peer::*;

use super::*;
use crate::proto::cgi::Params;

const STDOUT: u8 = 6;
const STDERR: u8 = 7;

fn bytes(random: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; random.choice([0, 1, 127, 128, 300, 30_000, 65_500]).unwrap()];
    random.fill(&mut bytes);
    bytes
}

fn answer(random: &mut Rng) -> (Vec<u8>, Streams) {
    let (mut wire, mut stdout, mut stderr) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..random.usize(..6) {
        let (kind, content, padding) = (random.u8(STDOUT..=STDERR), bytes(random), random.u8(..));
        let [high, low] = (content.len() as u16).to_be_bytes();
        wire.extend([&[1, kind, 0, 1, high, low, padding, 0][..], &content, &vec![0; padding.into()]].concat());
        match kind {
            STDOUT => stdout.extend(content),
            _ => stderr.extend((!content.is_empty()).then_some(content)),
        }
    }
    wire.extend([1, 3, 0, 1, 0, 8, 0, 0, 0, 0, 0, 255, 0, 0, 0, 0]);
    (wire, (stdout, stderr))
}

#[test]
fn the_streams_come_out_whole_however_they_are_cut() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let (wire, streams) = answer(&mut random);
        assert!(read_answer(&wire, &mut random) == Ok(streams));
        assert!(read_answer(&wire[..random.usize(..wire.len() - 3)], &mut random) == Err("cut off"));
    }
}

#[test]
fn a_damaged_answer_never_yields_more_than_was_sent() {
    let mut random = Rng::with_seed(2);
    for _ in 0..1000 {
        let (mut wire, _) = answer(&mut random);
        wire[random.usize(..16)] = random.u8(..);
        assert!(read_answer(&wire, &mut random).map_or(0, |(stdout, _)| stdout.len()) < wire.len());
    }
    assert_eq!(read_answer(b"HTTP/1.1 400", &mut random), Err("the answer is not FastCGI"));
}

#[test]
fn each_record_of_a_request_holds_whole_pairs() {
    let mut random = Rng::with_seed(3);
    for _ in 0..300 {
        let (mut params, mut wire) = (Params::default(), Vec::new());
        (0..random.usize(..8)).for_each(|name| params.set(&name.to_string(), bytes(&mut random)));
        write_request(&mut wire, &params);
        assert!(read_request(&wire).into_iter().eq(params.iter()));
    }
}
