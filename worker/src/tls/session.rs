//! One TLS connection as a stream of bytes: its handshake, reads, writes and close, and their waits for the socket.
//!
//! After the handshake a read never waits to write, nor a write to read, so the two may run in one task or in two.

use std::{
    cell::RefCell,
    future::poll_fn,
    io::{self, IoSlice, Write},
    mem,
    task::{Poll, ready},
};

use rustls::Connection;

use super::{
    H2, HTTP_1_1, HandshakeQueue, VerifiedClient, error,
    queue::Step,
    records::{CloseState, RecordLayer},
    wire::{RecordBoundary, SocketReader},
};
use crate::runtime::{self, Buffer, Charge, Interest, Io};

/// The size of one read from the socket. With the 16 KiB of a record that began earlier, the plaintext still fits a
/// pooled buffer.
const READ_SIZE: usize = 46 << 10;
/// The most reads that `has_input` makes while only tickets and key updates arrive.
const MAX_READS: usize = 8;

thread_local! {
    /// A scratch buffer. One large read costs less than the many small ones that rustls would make.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(READ_SIZE));
}

/// An established TLS session. It must be dropped before its socket, to which it sends a last alert.
pub struct TlsSession {
    state: RefCell<RecordLayer>,
    /// The client's identity, if it has presented a valid certificate.
    pub verified_client: Option<Box<VerifiedClient>>,
}

impl TlsSession {
    /// Runs the handshake up to its last flight, which `establish` sends. `boundary` has seen what `tls` has read so
    /// far. With a `queue`, the costly steps wait in it.
    pub(super) async fn negotiate(
        io: &Io,
        tls: Connection,
        boundary: RecordBoundary,
        queue: Option<&HandshakeQueue>,
    ) -> io::Result<Box<Self>> {
        let state = RefCell::new(RecordLayer::new(io, tls, boundary));
        let mut session = Box::new(Self { state, verified_client: None });
        let mut received = Charge::default();
        while session.state.get_mut().tls.is_handshaking() {
            poll_fn(|_| session.poll_flush(io)).await?;
            let state = session.state.get_mut();
            match poll_fn(|_| io.poll_transfer(Interest::Read, |_| state.read_records(SocketReader(io)))).await? {
                0 => {
                    return Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the peer closed during the TLS handshake",
                    ));
                }
                count => received.add(count),
            }
            match queue {
                Some(queue) => queue.run(Step::Later, || state.decrypt()).await,
                None => state.decrypt(),
            }
            if let Some(failure) = state.failure.as_ref().filter(|_| state.tls.is_handshaking()) {
                return Err(error::failure(failure));
            }
        }
        Ok(session)
    }

    /// Sends the last flight of the handshake.
    pub(super) async fn establish(&self, io: &Io) -> io::Result<()> {
        self.state.borrow_mut().close_state = CloseState::Open;
        self.state.borrow_mut().shrink_buffer();
        poll_fn(|_| self.poll_flush(io)).await
    }

    pub(super) fn negotiated(&mut self) -> &rustls::CommonState {
        &self.state.get_mut().tls
    }

    pub fn is_resumed(&self) -> bool {
        self.state.borrow().tls.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
    }

    pub fn alpn(&self) -> Option<&'static [u8]> {
        let state = self.state.borrow();
        [H2, HTTP_1_1].into_iter().find(|&name| state.tls.alpn_protocol() == Some(name))
    }

    pub fn is_tls_1_2(&self) -> bool {
        self.state.borrow().tls.protocol_version() == Some(rustls::ProtocolVersion::TLSv1_2)
    }

    pub fn client_identity(&self) -> (Option<String>, Vec<Vec<u8>>) {
        let Connection::Server(tls) = &self.state.borrow().tls else { return Default::default() };
        let chain = tls.peer_certificates().unwrap_or_default();
        (tls.server_name().map(String::from), chain.iter().map(|der| der.to_vec()).collect())
    }

    /// Whether the session has read bytes from the socket that no `poll_read` has returned yet.
    pub fn holds_input(&self) -> bool {
        let state = self.state.borrow();
        state.is_readable() || !state.boundary.is_between_records()
    }

    /// Whether a read would return plaintext, a close or an error without using the socket.
    pub fn is_readable(&self) -> bool {
        self.state.borrow().is_readable()
    }

    /// Whether bytes, a close or an error wait to be read. Tickets and key updates are taken in, and do not count.
    pub fn has_input(&self, io: &Io) -> bool {
        let mut state = self.state.borrow_mut();
        for _ in 0..MAX_READS {
            if state.is_readable() {
                break;
            }
            match state.read_records(SocketReader(io)) {
                Ok(1..) => state.decrypt(),
                outcome => return !outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            }
        }
        true
    }

    pub fn poll_read(&self, io: &Io, input: &mut Buffer) -> Poll<io::Result<usize>> {
        let (state, before) = (&mut *self.state.borrow_mut(), input.len());
        let mut ended = state.take_plaintext(input);
        while input.len() == before && !ended {
            if let Some(failure) = &state.failure {
                return Poll::Ready(Err(error::failure(failure)));
            }
            ended = ready!(READ_BUFFER.with_borrow_mut(|arrived| {
                arrived.clear();
                match ready!(io.poll_transfer(Interest::Read, |_| io.recv(arrived)))? {
                    // Anyone on the path can forge a bare close, and so cut a message short (RFC 9112 section 9.8).
                    0 => Poll::Ready(Err(error::truncation())),
                    _ => Poll::Ready(state.decrypt_all(arrived, input)),
                }
            }))?;
        }
        Poll::Ready(Ok(input.len() - before))
    }

    /// Encrypts up to 64 KiB, once all earlier records have been sent.
    pub fn poll_write(&self, io: &Io, parts: &[IoSlice<'_>], more: bool) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(io))?;
        ready!(runtime::poll_budget());
        let mut state = self.state.borrow_mut();
        if let CloseState::Shutting | CloseState::Shut = state.close_state {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let taken = state.tls.writer().write_vectored(parts)?;
        if let Poll::Ready(Err(error)) = io.poll_transfer(Interest::Write, |_| state.send(more)) {
            return Poll::Ready(Err(error));
        }
        Poll::Ready(Ok(taken))
    }

    pub fn holds_output(&self) -> bool {
        self.state.borrow().tls.wants_write()
    }

    pub fn poll_push(&self, io: &Io) -> Poll<io::Result<()>> {
        io.poll_transfer(Interest::Write, |_| self.state.borrow_mut().send(false)).map_ok(drop)
    }

    pub fn poll_flush(&self, io: &Io) -> Poll<io::Result<()>> {
        while self.holds_output() {
            ready!(self.poll_push(io))?;
        }
        Poll::Ready(Ok(()))
    }

    pub fn shutdown(&self) -> io::Result<()> {
        let mut state = self.state.borrow_mut();
        if mem::replace(&mut state.close_state, CloseState::Shutting) == CloseState::Open {
            state.tls.send_close_notify();
        }
        // The alert shares its packet with the FIN.
        match state.send(true) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    /// Leaves out the close_notify, so that the peer does not take the close for the end of a message.
    pub fn abort(&self) {
        self.state.borrow_mut().close_state = CloseState::Abrupt;
    }
}

impl Drop for TlsSession {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        match state.close_state {
            CloseState::Open => state.tls.send_close_notify(),
            CloseState::Shutting => {}
            CloseState::Abrupt | CloseState::Shut => return,
        }
        // If the socket is full, the alert is not sent.
        let _ = state.send(true);
    }
}
