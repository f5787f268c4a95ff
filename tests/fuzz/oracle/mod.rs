//! The `h2` crate as the oracle for differential fuzzing of HTTP/2: its codec here, and its client and server in
//! `endpoint`.

mod endpoint;
mod pipe;

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
pub use endpoint::OracleEndpoint;
use futures_core::Stream;
use h2::frame::{Frame, Headers};
use pipe::Pipe;

use crate::{h2_properties::blocks::List, proto::h2::frame};

/// The frames that the oracle reads from `wire`, and whether it has stopped at an error. It joins the frames of a header
/// block, and skips those of unknown types.
pub fn read_frames(wire: &[u8]) -> (Vec<Frame>, bool) {
    let pipe = Pipe::default();
    pipe.push_input(wire);
    let (mut codec, mut frames) = (h2::Codec::<_, Bytes>::new(pipe), Vec::new());
    loop {
        match Pin::new(&mut codec).poll_next(&mut context()) {
            Poll::Ready(Some(Ok(frame))) => frames.push(frame),
            end => return (frames, end.is_ready()),
        }
    }
}

/// The lists that the oracle decodes from a series of header blocks, up to the first that it refuses.
pub fn read_blocks(blocks: &[Vec<u8>]) -> Vec<List> {
    let mut wire = Vec::new();
    blocks.iter().for_each(|block| frame::write_block(&mut wire, 1, 0, |out| out.extend_from_slice(block)));
    let to_list = |frame| match frame {
        Frame::Headers(headers) => header_list(headers),
        other => panic!("the oracle has read {other:?}"),
    };
    read_frames(&wire).0.into_iter().map(to_list).collect()
}

/// Converts a head to a list that includes the pseudo-fields. Only fields of one name keep their order.
pub fn header_list(headers: Headers) -> List {
    let (pseudo, fields) = headers.into_parts();
    let pseudo = [
        (":authority", pseudo.authority.as_deref()),
        (":method", pseudo.method.as_ref().map(|method| method.as_str())),
        (":path", pseudo.path.as_deref()),
        (":protocol", pseudo.protocol.as_ref().map(|protocol| protocol.as_str())),
        (":scheme", pseudo.scheme.as_deref()),
        (":status", pseudo.status.as_ref().map(|status| status.as_str())),
    ];
    pseudo.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).chain(list(&fields)).collect()
}

fn list(fields: &::http::HeaderMap) -> List {
    fields.iter().map(|(name, value)| (name.as_str().into(), value.as_bytes().into())).collect()
}

/// Returns a context with a no-op waker, since everything is polled again after each step.
fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}
