//! A request that arrives over HTTP/3: its head, and then its body as a `Source`.

use std::{
    future::poll_fn,
    task::{Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use quinn_proto::ReadError;

use super::{ErrorCode, H3Stream, RequestDecoder, RequestEvent, RequestStreamError};
use crate::{
    message::{Fields, RequestHead, Source, TransferError, TransferResult, Version},
    proto::mux::{Priority, RequestDefect},
    runtime::{self, Buffer, Charge, CountGuard},
};

/// The payloads of packets that arrive between two reads are joined, until they reach this size.
const MAX_JOINED: usize = 60 << 10;

/// A request's head, with what the codec has found out about it.
pub struct Incoming {
    pub head: RequestHead,
    pub defect: Option<RequestDefect>,
    pub priority: Priority,
}

/// The `Source` of one HTTP/3 stream. Flow control reopens only for the bytes that it has read.
pub struct H3Source<'a> {
    stream: &'a H3Stream,
    decoder: RequestDecoder,
    /// What has been read from QUIC and not decoded.
    input: Bytes,
    lent: Buffer,
    trailers: Option<Fields>,
    /// An error that is reported after the bytes before it.
    failure: Option<RequestStreamError>,
    /// Counts the decoder's partial section, or the trailers.
    charge: Charge,
}

impl<'a> H3Source<'a> {
    pub fn new(stream: &'a H3Stream) -> Self {
        let (input, lent, charge) = Default::default();
        let decoder = RequestDecoder::new(stream.session.max_head);
        Self { stream, decoder, input, lent, trailers: None, failure: None, charge }
    }

    pub fn has_ended(&self) -> bool {
        self.stream.has_received_end.get()
    }

    /// Reads the request's head. Returns `None` if the stream ends or fails first. A head that takes longer than
    /// `timeout` ends the connection.
    pub async fn head(&mut self, timeout: Duration) -> Option<Incoming> {
        let (stream, deadline) = (self.stream, runtime::now() + timeout);
        let _partial = CountGuard::new(&stream.session.partial_heads, 1);
        let incoming = poll_fn(|_| match self.poll_head() {
            Poll::Pending => runtime::poll_until(deadline).map(|()| {
                stream.session.fail(ErrorCode::EXCESSIVE_LOAD.because("a head took longer than server.header_timeout"));
                None
            }),
            ready => ready,
        });
        let incoming = incoming.await;
        // A draining driver waits for the last partial head.
        stream.session.quic.wake_driver();
        incoming
    }

    fn poll_head(&mut self) -> Poll<Option<Incoming>> {
        loop {
            if !matches!(ready!(self.poll_input()), Ok(true)) {
                self.stream.reset_code.set(ErrorCode::REQUEST_INCOMPLETE);
                _ = self.decoder.finish().map_err(|error| self.has_ended().then(|| self.report(error)));
                return Poll::Ready(None);
            }
            let mut rest = &self.input[..];
            let head = match self.decoder.decode(&mut rest) {
                Ok(Some(RequestEvent::Head(head))) => Some(head),
                Ok(Some(_)) => {
                    self.stream.session.note_overhead_frame();
                    None
                }
                Ok(None) => None,
                Err(error) => {
                    self.report(error);
                    return Poll::Ready(None);
                }
            };
            self.input.advance(self.input.len() - rest.len());
            self.charge.set(self.decoder.buffered());
            if let Some(head) = head {
                let priority = head.priority.unwrap_or(Priority::UNSIGNALLED);
                let ends = matches!(self.poll_input(), Poll::Ready(Ok(false)));
                let (head, defect) = head.into_request(Version::Http3, ends);
                self.decoder.expect_length(head.length);
                return Poll::Ready(Some(Incoming { head, defect, priority }));
            }
        }
    }

    /// Makes sure that `input` is not empty. Returns false at the end of the stream.
    #[inline]
    fn poll_input(&mut self) -> Poll<TransferResult<bool>> {
        let H3Stream { session, id, has_received_end, is_reset, .. } = self.stream;
        if session.is_closed.get() || session.violation.get().is_some() || is_reset.get() {
            return Poll::Ready(Err(self.stream.error()));
        }
        if !self.input.is_empty() || has_received_end.get() {
            return Poll::Ready(Ok(!self.input.is_empty()));
        }
        // An empty `Bytes` may still pin its packet.
        self.input = Bytes::new();
        let mut protocol = session.quic.protocol();
        let mut stream = protocol.recv_stream(*id);
        let Ok(mut chunks) = stream.read(true) else { return Poll::Ready(Err(self.stream.error())) };
        let next = chunks.next(usize::MAX);
        if chunks.finalize().should_transmit() {
            session.quic.wake_driver();
        }
        match next {
            Ok(Some(chunk)) => {
                session.quic.note_read(chunk.bytes.len());
                self.input = chunk.bytes;
            }
            Ok(None) => has_received_end.set(true),
            Err(ReadError::Blocked) => return self.stream.pending(),
            Err(ReadError::Reset(_)) => {
                is_reset.set(true);
                return Poll::Ready(Err(self.stream.error()));
            }
        }
        Poll::Ready(Ok(!has_received_end.get()))
    }

    /// Fills `lent` with the body's bytes that have arrived. It stays empty at the end of the body.
    fn poll_fill(&mut self) -> Poll<TransferResult> {
        ready!(runtime::poll_budget());
        while self.lent.len() < MAX_JOINED && self.failure.is_none() {
            match self.poll_input() {
                Poll::Ready(Ok(true)) => self.failure = self.decode_body().err(),
                _ if !self.lent.is_empty() => break,
                Poll::Ready(Ok(false)) => {
                    return Poll::Ready(self.decoder.finish().map_err(|error| self.report(error)));
                }
                Poll::Ready(Err(error)) => return Poll::Ready(Err(error)),
                Poll::Pending => {
                    self.lent.shrink();
                    return Poll::Pending;
                }
            }
        }
        runtime::spend(self.lent.len());
        self.stream.session.earn_overhead_frames(1);
        Poll::Ready(self.failure.filter(|_| self.lent.is_empty()).map_or(Ok(()), |error| Err(self.report(error))))
    }

    fn decode_body(&mut self) -> Result<(), RequestStreamError> {
        let input = std::mem::take(&mut self.input);
        let mut rest = &input[..];
        while let Some(event) = self.decoder.decode(&mut rest)? {
            match event {
                RequestEvent::Data(bytes) => self.lent.push(bytes),
                RequestEvent::Trailers(trailers) => self.trailers = Some(trailers),
                RequestEvent::Overhead | RequestEvent::Head(_) => self.stream.session.note_overhead_frame(),
            }
        }
        self.charge.set(self.decoder.buffered() + self.trailers.as_ref().map_or(0, |it| it.as_lines().len()));
        Ok(())
    }

    /// Makes an error of the codec end the stream or the connection.
    #[cold]
    fn report(&self, error: RequestStreamError) -> TransferError {
        TransferError::malformed(match error {
            RequestStreamError::Malformed(reason) => {
                self.stream.reset_code.set(ErrorCode::MESSAGE_ERROR);
                reason
            }
            RequestStreamError::Connection(error) => {
                self.stream.session.fail(error);
                error.reason
            }
        })
    }
}

impl Source for H3Source<'_> {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        self.lent.clear();
        poll_fn(|_| self.poll_fill()).await?;
        if self.lent.is_empty() {
            self.lent.shrink();
            return Ok(None);
        }
        Ok(Some(&self.lent))
    }

    fn trailers(&mut self) -> Option<Fields> {
        self.trailers.take()
    }
}
