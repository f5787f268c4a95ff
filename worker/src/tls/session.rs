//! One connection's records: opening those that arrive, and sealing those that leave.
//!
//! After the handshake a read never waits to write, nor a write to read, so the two may run in one task or in two.

use std::{
    cell::RefCell,
    future::poll_fn,
    io::{self, BufRead, IoSlice, Read, Write},
    mem,
    os::fd::RawFd,
    task::{Poll, ready},
};

use nix::sys::socket::{Shutdown, shutdown};
use rustls::Connection;

use super::{
    H2, HTTP_1_1, HandshakeQueue, VerifiedClient, error,
    queue::Step,
    wire::{Boundary, Inlet, Outlet},
};
use crate::runtime::{self, Buffer, Charge, Interest, Io};

/// With the 16 KiB of a record that was begun before, what one read opens still fits a pooled buffer.
const READ_SIZE: usize = 46 << 10;
/// What rustls keeps for its input at the least.
const RESTING_SIZE: usize = 4 << 10;
/// The most that rustls seals ahead of the socket.
const MAX_UNSENT: usize = 64 << 10;
/// How often `has_input` reads on while only tickets and the like come.
const MAX_LOOKS: usize = 8;

thread_local! {
    /// One large read costs less than the many small ones that rustls would make.
    static ARRIVED: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(READ_SIZE));
}

/// It must be dropped before its socket, to which it sends a last alert.
pub struct TlsSession {
    state: RefCell<State>,
    /// What a client's certificate has proved.
    pub verified_client: Option<Box<VerifiedClient>>,
}

struct State {
    tls: Connection,
    socket: RawFd,
    boundary: Boundary,
    /// Whether rustls has enlarged its input buffer.
    swollen: bool,
    /// What the peer has done wrong. It is told once all that came before has been read.
    failure: Option<Box<rustls::Error>>,
    ending: Ending,
    /// For the sealed records that the socket has not taken.
    unsent: Charge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Open,
    /// Open, but no close_notify will come.
    Abrupt,
    /// The socket is shut once the last record has left.
    Shutting,
    Shut,
}

impl TlsSession {
    /// Takes the handshake to its end, but for the last flight. `boundary` has seen what `tls` has read so far.
    /// With a `queue`, the costly steps wait in it.
    pub(super) async fn negotiate(
        io: &Io,
        tls: Connection,
        boundary: Boundary,
        queue: Option<&HandshakeQueue>,
    ) -> io::Result<Box<Self>> {
        let (socket, ending) = (Outlet::of(io).0, Ending::Abrupt);
        let state = RefCell::new(State {
            tls,
            socket,
            boundary,
            swollen: true,
            failure: None,
            ending,
            unsent: Charge::default(),
        });
        let mut session = Box::new(Self { state, verified_client: None });
        let mut received = Charge::default();
        while session.state.get_mut().tls.is_handshaking() {
            poll_fn(|_| session.poll_flush(io)).await?;
            let state = session.state.get_mut();
            match poll_fn(|_| io.poll_transfer(Interest::Read, |_| state.take_in(Inlet(io)))).await? {
                0 => {
                    return Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the peer closed during the TLS handshake",
                    ));
                }
                count => received.add(count),
            }
            match queue {
                Some(queue) => queue.run(Step::Later, || state.open()).await,
                None => state.open(),
            }
            if let Some(failure) = state.failure.as_ref().filter(|_| state.tls.is_handshaking()) {
                return Err(error::failure(failure));
            }
        }
        Ok(session)
    }

    /// Sends the last flight of the handshake.
    pub(super) async fn establish(&self, io: &Io) -> io::Result<()> {
        self.state.borrow_mut().ending = Ending::Open;
        self.state.borrow_mut().rest();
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

    pub fn client_identity(&self) -> (Option<String>, Vec<Vec<u8>>) {
        let Connection::Server(tls) = &self.state.borrow().tls else { return Default::default() };
        let chain = tls.peer_certificates().unwrap_or_default();
        (tls.server_name().map(String::from), chain.iter().map(|der| der.to_vec()).collect())
    }

    /// Whether it has taken something from the socket that no read has given out yet.
    pub fn holds_input(&self) -> bool {
        let state = self.state.borrow();
        state.has_news() || !state.boundary.is_between_records()
    }

    /// Whether a read would give something without the socket.
    pub fn has_news(&self) -> bool {
        self.state.borrow().has_news()
    }

    /// Whether bytes, a close or an error wait to be read. Tickets and key updates are taken in, and do not count.
    pub fn has_input(&self, io: &Io) -> bool {
        let mut state = self.state.borrow_mut();
        for _ in 0..MAX_LOOKS {
            if state.has_news() {
                break;
            }
            match state.take_in(Inlet(io)) {
                Ok(1..) => state.open(),
                outcome => return !outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            }
        }
        true
    }

    pub fn poll_read(&self, io: &Io, input: &mut Buffer) -> Poll<io::Result<usize>> {
        let (state, before) = (&mut *self.state.borrow_mut(), input.len());
        let mut ended = state.give_out(input);
        while input.len() == before && !ended {
            if let Some(failure) = &state.failure {
                return Poll::Ready(Err(error::failure(failure)));
            }
            ended = ready!(ARRIVED.with_borrow_mut(|arrived| {
                arrived.clear();
                match ready!(io.poll_transfer(Interest::Read, |_| io.recv(arrived)))? {
                    // Anyone on the path can forge a bare close, and so cut a message short (RFC 9112 section 9.8).
                    0 => Poll::Ready(Err(error::truncation())),
                    _ => Poll::Ready(state.open_all(arrived, input)),
                }
            }))?;
        }
        Poll::Ready(Ok(input.len() - before))
    }

    /// Seals up to 64 KiB, once all earlier records have left.
    pub fn poll_write(&self, io: &Io, parts: &[IoSlice<'_>], more: bool) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(io))?;
        ready!(runtime::poll_budget());
        let mut state = self.state.borrow_mut();
        if let Ending::Shutting | Ending::Shut = state.ending {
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
        if mem::replace(&mut state.ending, Ending::Shutting) == Ending::Open {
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
        self.state.borrow_mut().ending = Ending::Abrupt;
    }
}

impl Drop for TlsSession {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        match state.ending {
            Ending::Open => state.tls.send_close_notify(),
            Ending::Shutting => {}
            Ending::Abrupt | Ending::Shut => return,
        }
        // A peer that takes nothing more goes without.
        let _ = state.send(true);
    }
}

impl State {
    fn has_news(&self) -> bool {
        !self.tls.wants_read() || self.failure.is_some()
    }

    fn take_in(&mut self, source: impl Read) -> io::Result<usize> {
        self.tls.read_tls(&mut self.boundary.watching(source))
    }

    /// Opens the whole records among what has been taken in.
    fn open(&mut self) {
        if let Err(failure) = self.tls.process_new_packets() {
            self.failure = Some(Box::new(failure));
            // The alert is a courtesy.
            let _ = self.send(false);
        }
    }

    /// Moves the content of opened records to `input`. Returns whether a close_notify has followed it.
    fn give_out(&mut self, input: &mut Buffer) -> bool {
        let mut reader = self.tls.reader();
        loop {
            let count = match reader.fill_buf() {
                Ok([]) => return true,
                Ok(bytes) => {
                    input.push(bytes);
                    bytes.len()
                }
                Err(_) => return false,
            };
            reader.consume(count);
        }
    }

    fn open_all(&mut self, mut arrived: &[u8], input: &mut Buffer) -> io::Result<bool> {
        self.swollen |= arrived.len() > RESTING_SIZE || !self.boundary.is_between_records();
        while !arrived.is_empty() && self.failure.is_none() {
            self.take_in(&mut arrived)?;
            self.open();
            if self.give_out(input) {
                return Ok(true);
            }
        }
        self.rest();
        Ok(false)
    }

    /// rustls shrinks its input buffer only as it starts to read, so an idle connection would keep a large one.
    fn rest(&mut self) {
        struct Nothing;
        impl Read for Nothing {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::WouldBlock.into())
            }
        }
        if self.swollen && self.boundary.is_between_records() {
            self.swollen = false;
            let _ = self.tls.read_tls(&mut Nothing);
        }
    }

    fn send(&mut self, more: bool) -> io::Result<usize> {
        let sent = self.tls.write_tls(&mut Outlet(self.socket, more));
        self.unsent.set(if self.tls.wants_write() { MAX_UNSENT } else { 0 });
        let sent = sent?;
        if self.ending == Ending::Shutting && !self.tls.wants_write() {
            self.ending = Ending::Shut;
            shutdown(self.socket, Shutdown::Write)?;
        }
        Ok(sent)
    }
}
