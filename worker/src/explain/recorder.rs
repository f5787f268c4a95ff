//! A client that takes a response's head and leaves.

use std::{io, time::Duration};

use crate::message::{Fields, Piece, Reply, Response, Sink};

#[derive(Default)]
pub struct Recorder {
    pub response: Option<Response>,
}

fn gone() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

impl Sink for Recorder {
    fn set_timeout(&mut self, _: Duration) {}

    async fn send(&mut self, _: Piece<'_>) -> io::Result<()> {
        gone()
    }

    async fn flush(&mut self) -> io::Result<()> {
        gone()
    }

    async fn finish(&mut self, _: Option<Fields>) -> io::Result<()> {
        gone()
    }
}

impl Reply for Recorder {
    async fn interim(&mut self, _: Response) -> io::Result<()> {
        Ok(())
    }

    fn start(&mut self, response: Response) -> io::Result<()> {
        self.response = Some(response);
        gone()
    }

    async fn abandoned(&mut self) {}
}
