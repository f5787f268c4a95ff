//! Records the start of a streamed request body, so that a request which an HTTP/2 server refuses unprocessed can be
//! retried.

use std::mem;

use crate::{
    message::{Fields, Piece, Source, TransferResult},
    runtime::Charge,
};

pub const MAX_RECORDED: usize = 64 << 10;

/// A copy of all that has been read of a request body.
#[derive(Default)]
pub struct Recording {
    bytes: Vec<u8>,
    charge: Charge,
    trailers: Option<Fields>,
}

/// A `Source` that yields the recording and then the rest of the body. It drops the recording once that would grow too
/// long.
pub struct Replay<'a, S> {
    body: &'a mut S,
    recording: &'a mut Option<Box<Recording>>,
    at_start: bool,
}

impl<'a, S> Replay<'a, S> {
    pub fn new(body: &'a mut S, recording: &'a mut Option<Box<Recording>>) -> Self {
        let at_start = recording.as_ref().is_some_and(|recording| !recording.bytes.is_empty());
        Self { body, recording, at_start }
    }
}

impl<S: Source> Source for Replay<'_, S> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        if mem::take(&mut self.at_start) {
            return Ok(self.recording.as_ref().map(|recording| &recording.bytes[..]));
        }
        let Some(bytes) = self.body.next_bytes().await? else { return Ok(None) };
        self.recording.take_if(|recording| recording.bytes.len() + bytes.len() > MAX_RECORDED);
        if let Some(recording) = self.recording {
            recording.bytes.extend_from_slice(bytes);
            recording.charge.set(recording.bytes.capacity());
        }
        Ok(Some(bytes))
    }

    async fn next_piece(&mut self, splice: bool) -> TransferResult<Option<Piece<'_>>> {
        match self.recording {
            Some(_) => Ok(self.next_bytes().await?.map(Piece::Bytes)),
            None => self.body.next_piece(splice).await,
        }
    }

    fn trailers(&mut self) -> Option<Fields> {
        let Some(recording) = self.recording else { return self.body.trailers() };
        recording.trailers = recording.trailers.take().or_else(|| self.body.trailers());
        recording.trailers.clone()
    }
}
