//! A script's standard output as a response.

use std::mem;

use super::{Decoded, Decoder};
use crate::{
    message::{Fault, Response, Source, TransferError, TransferResult},
    net::Stream,
    proto::{cgi::parse_head, h1::HeadScanner},
    runtime::Buffer,
};

/// Splits a script's standard output into a head and a body, and is the `Source` of that body.
pub struct Stdout<'a, E> {
    records: Records<'a, E>,
    /// The head while it is incomplete, and then the start of the body that came with it.
    buffered: Buffer,
    scanner: HeadScanner,
    max_head: usize,
    /// Whether the request's method is HEAD.
    to_head: bool,
    /// How much of a declared length is still to come. The client does not wait for a script that writes more, or goes
    /// on working.
    remaining: Option<u64>,
    /// Whether the script may still be producing a body of unknown length, which the response to HEAD has left out.
    pub may_stream: bool,
}

impl<'a, E: Fn(&str)> Stdout<'a, E> {
    /// `on_stderr` gets each message that the script writes to its standard error.
    pub fn new(stream: &'a Stream, max_head: usize, to_head: bool, on_stderr: E) -> Self {
        Self {
            records: Records { stream, input: Buffer::default(), decoder: Decoder::default(), on_stderr },
            buffered: Buffer::default(),
            scanner: HeadScanner::default(),
            max_head,
            to_head,
            remaining: None,
            may_stream: false,
        }
    }

    /// Reads the response's head. Has no timeout, and is cancel-safe.
    pub async fn read_head(&mut self) -> TransferResult<Response> {
        loop {
            let output = self.records.stdout(true).await?;
            self.buffered.push(output.ok_or_else(|| TransferError::malformed("the output ends in its head"))?);
            if self.scanner.should_parse(&self.buffered, self.max_head)
                && let Some((response, length)) =
                    parse_head(&self.buffered, self.max_head).map_err(TransferError::malformed)?
            {
                self.buffered.consume(length);
                let has_body = !self.to_head && response.status.allows_body();
                self.remaining = if has_body { response.length } else { Some(0) };
                self.may_stream = !has_body && response.status.allows_body() && response.length.is_none();
                return Ok(response);
            }
        }
    }

    /// Whether the script has written all of the body that its head declares.
    pub fn is_complete(&self) -> bool {
        self.remaining == Some(0)
    }

    /// Discards the output that has been read, without waiting. Returns whether `END_REQUEST` is still to come.
    pub async fn is_still_running(&mut self) -> bool {
        while let Ok(Some(_)) = self.records.stdout(false).await {}
        self.records.decoder.decode(&self.records.input) == Ok(Decoded::Incomplete)
    }

    /// Returns the undecoded input and its decoder, for whoever reads the remaining records.
    pub fn into_rest(self) -> (Buffer, Decoder) {
        (self.records.input, self.records.decoder)
    }
}

impl<E: Fn(&str)> Source for Stdout<'_, E> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        if self.remaining == Some(0) {
            while self.records.stdout(false).await?.is_some() {}
            return Ok(None);
        }
        let bytes = match self.buffered.len() {
            0 => {
                drop(mem::take(&mut self.buffered));
                self.records.stdout(true).await?
            }
            count => Some(self.buffered.take(count)),
        };
        match (bytes, &mut self.remaining) {
            (bytes, None) => Ok(bytes),
            (None, Some(_)) => Err(TransferError::new(Fault::CutOff, "the body is shorter than its length")),
            (Some(bytes), Some(remaining)) => {
                let count = (bytes.len() as u64).min(*remaining);
                *remaining -= count;
                Ok(Some(&bytes[..count as usize]))
            }
        }
    }
}

/// Reads a responder's records: yields standard output, and reports standard error.
struct Records<'a, E> {
    stream: &'a Stream,
    input: Buffer,
    decoder: Decoder,
    on_stderr: E,
}

impl<E: Fn(&str)> Records<'_, E> {
    /// Returns the next output. Returns `None` at `END_REQUEST`, and without `may_wait` also when the input is used up.
    async fn stdout(&mut self, may_wait: bool) -> TransferResult<Option<&[u8]>> {
        loop {
            match self.decoder.decode(&self.input).map_err(TransferError::malformed)? {
                Decoded::Stdout(count) => return Ok(Some(self.input.take(count))),
                Decoded::Stderr(count) => (self.on_stderr)(String::from_utf8_lossy(self.input.take(count)).trim()),
                Decoded::Skip(count) => self.input.consume(count),
                Decoded::Incomplete if may_wait => {
                    if self.stream.read(&mut self.input).await? == 0 {
                        return Err(TransferError::new(Fault::CutOff, "it closed the connection"));
                    }
                }
                Decoded::Incomplete | Decoded::End => return Ok(None),
            }
        }
    }
}
