//! A request's body as the script's standard input.

use std::time::Duration;

use super::{MAX_CONTENT, stdin_header};
use crate::{
    message::{Fields, Piece, Sink, TransferResult},
    proto::h1::H1Sink,
};

/// A `Sink` that cuts the body into STDIN records. `wire` adds no framing of its own.
pub struct Stdin<'a> {
    pub wire: H1Sink<'a>,
    pub is_finished: bool,
}

impl Stdin<'_> {
    async fn record(&mut self, content: Piece<'_>) -> TransferResult {
        self.wire.output.push(&stdin_header(content.len() as usize));
        self.wire.send(content).await
    }
}

impl Sink for Stdin<'_> {
    fn set_timeout(&mut self, timeout: Duration) {
        self.wire.set_timeout(timeout);
    }

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        match piece {
            Piece::Bytes(bytes) => {
                for content in bytes.chunks(MAX_CONTENT) {
                    self.record(Piece::Bytes(content)).await?;
                }
            }
            Piece::File(mut extent) => {
                while extent.length > 0 {
                    self.record(Piece::File(extent.split_front(MAX_CONTENT as u64))).await?;
                }
            }
            Piece::Pipe(mut pipe) => Box::pin(self.send(Piece::Bytes(&pipe.take_bytes()?))).await?,
        }
        Ok(())
    }

    fn flush(&mut self) -> impl Future<Output = TransferResult> {
        self.wire.flush()
    }

    fn watch_delivery(&self, progressed: impl Fn()) -> impl Future<Output = ()> {
        self.wire.watch_delivery(progressed)
    }

    async fn finish(&mut self, _: Option<Fields>) -> TransferResult {
        self.wire.output.push(&stdin_header(0));
        self.wire.flush().await?;
        self.is_finished = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::poll_fn,
        io::{Read, Write},
        os::unix::net::UnixStream,
    };

    use super::*;
    use crate::{
        net::{Pipe, Stream},
        proto::h1::Framing,
        runtime::testing::run,
    };

    #[test]
    fn a_sink_that_cannot_splice_copies_a_pipe() {
        run(async {
            let (ours, mut peer) = UnixStream::pair().unwrap();
            let stream = Stream::new(ours.into());
            peer.write_all(b"body").unwrap();
            let pipe = poll_fn(|_| Pipe::poll_fill(stream.io(), 4)).await.unwrap().unwrap();

            let mut stdin = Stdin { wire: H1Sink::new(&stream, Duration::MAX), is_finished: false };
            stdin.wire.framing = Some(Framing::Close);
            stdin.send(Piece::Pipe(pipe)).await.unwrap();
            stdin.flush().await.unwrap();
            stream.shutdown().unwrap();

            let mut sent = Vec::new();
            peer.read_to_end(&mut sent).unwrap();
            assert_eq!(sent, [&stdin_header(4)[..], b"body"].concat());
        });
    }
}
