//! Single HTTP/2 frames in their wire format.

#![no_main]

use h2::frame::Frame as OracleEndpoint;
use turnpike_fuzz::{
    h2_properties::frames,
    input, oracle,
    proto::h2::frame::{self, Frame, HEADER_LEN, flag, kind, setting},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (wire, mut random) = (input::stretched(input), input::choices(input));
    let mut rest = &wire[..];
    for (ours, bytes) in frames(&wire).take(32) {
        assert_eq!(frame::parse(bytes), Ok(Some((ours, bytes.len()))));
        assert_eq!(frame::parse(&bytes[..random.usize(..bytes.len())]), Ok(None));
        agrees_with_oracle(ours, bytes);
        rest = &rest[bytes.len()..];
    }
    if frame::parse(rest).is_err() && rest[3] != kind::PUSH_PROMISE {
        // The oracle checks stream ids in its connection layer, not in its frame parser.
        let length = u32::from_be_bytes([0, rest[0], rest[1], rest[2]]) as usize;
        let (theirs, _) = oracle::read_frames(&rest[..rest.len().min(HEADER_LEN + length)]);
        let is_misplaced = frame::parse(rest).is_err_and(|error| error.reason.contains("wrong stream"));
        assert!(theirs.is_empty() || is_misplaced, "only the oracle takes {theirs:?}");
    }
    block_is_written_whole(&wire);
});

fn agrees_with_oracle(ours: Frame<'_>, bytes: &[u8]) {
    let Some(theirs) = oracle::read_frames(bytes).0.pop() else { return };
    match (ours, theirs) {
        (Frame::Data { stream, bytes: payload, flow_len, ends_stream }, OracleEndpoint::Data(data)) => {
            assert_eq!(
                (stream, payload, ends_stream),
                (data.stream_id().into(), &data.payload()[..], data.is_end_stream())
            );
            assert_eq!(flow_len as usize, bytes.len() - HEADER_LEN);
        }
        (Frame::Headers { stream, fragment, ends_stream, ends_block }, OracleEndpoint::Headers(headers)) => {
            assert_eq!((stream, ends_stream, ends_block), (headers.stream_id().into(), headers.is_end_stream(), true));
            assert_eq!(oracle::read_blocks(&[fragment.into()]), [oracle::header_list(headers)]);
        }
        (Frame::Reset { stream, code }, OracleEndpoint::Reset(reset)) => {
            assert_eq!((stream, code.0), (reset.stream_id().into(), reset.reason().into()));
        }
        (Frame::Settings(settings), OracleEndpoint::Settings(theirs)) if !theirs.is_ack() => {
            let get = |id: u16| {
                let [_, _, value @ ..] = *settings.iter().rfind(|setting| setting.starts_with(&id.to_be_bytes()))?;
                Some(u32::from_be_bytes(value))
            };
            assert_eq!(get(setting::HEADER_TABLE_SIZE), theirs.header_table_size());
            assert_eq!(get(setting::MAX_CONCURRENT_STREAMS), theirs.max_concurrent_streams());
            assert_eq!(get(setting::INITIAL_WINDOW_SIZE), theirs.initial_window_size());
            assert_eq!(get(setting::MAX_HEADER_LIST_SIZE), theirs.max_header_list_size());
        }
        (Frame::Ping { payload, is_ack }, OracleEndpoint::Ping(ping)) => {
            assert_eq!((&payload, is_ack), (ping.payload(), ping.is_ack()));
        }
        (Frame::GoAway { last_stream, code }, OracleEndpoint::GoAway(goaway)) => {
            assert_eq!((last_stream, code.0), (goaway.last_stream_id().into(), goaway.reason().into()));
        }
        (Frame::WindowUpdate { stream, increment }, OracleEndpoint::WindowUpdate(update)) => {
            assert_eq!((stream, increment), (update.stream_id().into(), update.size_increment()));
        }
        (Frame::Ignored, OracleEndpoint::Priority(_)) => {}
        (Frame::Ignored, OracleEndpoint::Settings(settings)) if settings.is_ack() => {}
        (ours, theirs) => panic!("we read {ours:?}, and the oracle {theirs:?}"),
    }
}

/// Checks that the frames written for a header block join to the same block.
fn block_is_written_whole(block: &[u8]) {
    let (mut wire, mut joined, mut has_ended) = (Vec::new(), Vec::new(), false);
    frame::write_block(&mut wire, 7, flag::END_STREAM, |out| out.extend_from_slice(block));
    for (index, (frame, _)) in frames(&wire).enumerate() {
        match (index, frame) {
            (0, Frame::Headers { stream: 7, fragment, ends_stream: true, ends_block })
            | (1.., Frame::Continuation { stream: 7, fragment, ends_block })
                if !has_ended =>
            {
                joined.extend_from_slice(fragment);
                has_ended = ends_block;
            }
            _ => panic!("frame {index} is {frame:?}"),
        }
    }
    assert!(has_ended && joined == block);
}
