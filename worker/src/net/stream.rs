//! A connection, to a client or an upstream.

use std::{
    fmt,
    future::poll_fn,
    io::{self, IoSlice},
    net::{Shutdown, SocketAddr},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::PathBuf,
    task::Poll,
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{MsgFlags, recv},
};
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use socket2::{SockAddr, SockRef, Socket, Type};

use super::backoff::Backoff;
use crate::{
    runtime::{Buffer, Interest, Io},
    sys,
    tls::{TlsSession, VerifiedClient},
};

/// The minimum spare capacity for a read.
const READ_ROOM: usize = 16 << 10;

/// A socket address that needs no DNS lookup.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// A connected socket, with or without TLS. Its methods take `&self`, so that one task can read and write at the same
/// time.
pub struct Stream {
    /// Declared before `io`, since it still uses the socket while it is dropped.
    tls: Option<Box<TlsSession>>,
    io: Io,
}

impl Stream {
    /// Takes a connected, non-blocking socket.
    pub fn new(socket: OwnedFd) -> Self {
        Self { tls: None, io: Io::new(socket) }
    }

    /// Opens a connection. Has no timeout, so the caller must set one, and must handle a shortage of descriptors.
    pub async fn connect(endpoint: &Endpoint) -> io::Result<Self> {
        let address = match endpoint {
            Endpoint::Tcp(address) => SockAddr::from(*address),
            Endpoint::Unix(path) => SockAddr::unix(path)?,
        };
        let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        if !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        let stream = Self::new(socket.into());
        stream.io.clear_ready(Interest::Read);
        let mut backoff = Backoff::new();
        loop {
            match stream.socket().connect(&address) {
                Ok(()) => return Ok(stream),
                Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => break,
                // No event tells when a unix socket's queue has room again.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => backoff.sleep().await,
                Err(error) => return Err(error),
            }
        }
        stream.io.clear_ready(Interest::Write);
        stream.io.until(Interest::Write).await?;
        match stream.io.is(Interest::Broken) {
            true => Err(stream.socket().take_error()?.unwrap_or(io::ErrorKind::ConnectionReset.into())),
            false => Ok(stream),
        }
    }

    /// Returns the socket, for waiting on its readiness.
    pub fn io(&self) -> &Io {
        &self.io
    }

    /// Returns the socket if there is no TLS, so that `sendfile` and `splice` can use it directly.
    pub fn plain(&self) -> Option<&Io> {
        self.tls.is_none().then_some(&self.io)
    }

    /// Returns the protocol that ALPN has chosen in the TLS handshake.
    pub fn alpn(&self) -> Option<&'static [u8]> {
        self.tls.as_ref()?.alpn()
    }

    pub fn is_tls_1_2(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_tls_1_2())
    }

    /// Returns the client's identity, if it has presented a valid certificate.
    pub fn verified_client(&self) -> Option<&VerifiedClient> {
        self.tls.as_ref()?.verified_client.as_deref()
    }

    /// Returns the server name that the client sent (SNI), and its certificate chain in DER.
    pub fn client_identity(&self) -> (Option<String>, Vec<Vec<u8>>) {
        self.tls.as_ref().map(|tls| tls.client_identity()).unwrap_or_default()
    }

    /// Encrypts the stream from now on, with a session whose handshake was made on its socket.
    pub fn set_tls(&mut self, session: Box<TlsSession>) {
        self.tls = Some(session);
    }

    /// Returns the socket, removed from epoll. The stream must not use TLS.
    pub fn into_fd(self) -> OwnedFd {
        self.io.into_fd()
    }

    /// Whether a read may return something, judging without a system call.
    #[inline]
    pub fn may_have_input(&self) -> bool {
        self.io.is(Interest::Read) || self.tls.as_ref().is_some_and(|tls| tls.holds_input())
    }

    /// Returns `Ready` if a read will make progress. Otherwise the running task is woken once it will.
    pub fn poll_readable(&self) -> Poll<()> {
        match self.tls.as_ref().is_some_and(|tls| tls.is_readable()) {
            true => Poll::Ready(()),
            false => self.io.poll(Interest::Read).map(drop),
        }
    }

    /// Asks the kernel whether bytes, a close or an error wait to be read.
    pub fn has_input(&self) -> bool {
        match &self.tls {
            None => !self.peek().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            Some(tls) => tls.has_input(&self.io),
        }
    }

    /// Asks the kernel whether the peer has closed or reset the connection, even behind bytes that wait to be read.
    pub fn has_peer_closed(&self) -> bool {
        let mut socket = [PollFd::new(self.io.as_fd(), PollFlags::from_bits_retain(libc::POLLRDHUP))];
        poll(&mut socket, PollTimeout::ZERO) == Ok(1)
    }

    /// Returns the next byte on the socket without consuming it. `None` means the end of the stream.
    pub fn peek(&self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        let seen = recv(self.io.as_fd().as_raw_fd(), &mut byte, MsgFlags::MSG_PEEK);
        if seen == Err(Errno::EAGAIN) {
            self.io.clear_ready(Interest::Read);
        }
        Ok((seen? > 0).then_some(byte[0]))
    }

    /// Reads into `input`, and returns the count of bytes. Zero means the end of the stream. If the read has to wait,
    /// `input` releases its memory.
    ///
    /// Under TLS the end takes a close_notify, and a close without one fails with `UnexpectedEof`.
    pub fn poll_read(&self, input: &mut Buffer) -> Poll<io::Result<usize>> {
        let poll = match &self.tls {
            None => self.io.poll_transfer(Interest::Read, |_| self.io.recv(input.back(READ_ROOM))),
            Some(tls) => tls.poll_read(&self.io, input),
        };
        if poll.is_pending() {
            input.shrink();
        }
        poll
    }

    pub fn read(&self, input: &mut Buffer) -> impl Future<Output = io::Result<usize>> {
        poll_fn(move |_| self.poll_read(input))
    }

    /// Writes some of `parts`. With `more`, the kernel holds a last short packet back for what follows, or for a close.
    ///
    /// Under TLS, some of the accepted bytes may stay buffered until the next write or `poll_flush`.
    #[inline]
    pub fn poll_write(&self, parts: &[IoSlice<'_>], more: bool) -> Poll<io::Result<usize>> {
        if let Some(tls) = &self.tls {
            return tls.poll_write(&self.io, parts, more);
        }
        let flags = SendFlags::NOSIGNAL | if more { SendFlags::MORE } else { SendFlags::empty() };
        self.io.poll_transfer(Interest::Write, |socket| match parts {
            [bytes] => Ok(send(socket, bytes, flags)?),
            parts => Ok(sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), flags)?),
        })
    }

    /// Whether there are TLS records that the socket has not taken yet.
    #[inline]
    pub fn holds_output(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.holds_output())
    }

    /// Whether the peer's host has acknowledged all that was written.
    pub fn is_delivered(&self) -> bool {
        !self.holds_output() && sys::socket::unacknowledged(self.io.as_fd()).is_ok_and(|bytes| bytes == 0)
    }

    /// How many bytes the kernel holds that the peer's host has not acknowledged.
    pub fn undelivered(&self) -> usize {
        sys::socket::unacknowledged(self.io.as_fd()).map_or(0, |bytes| bytes as usize)
    }

    /// Sends some of the buffered TLS records. Unlike `poll_flush` it reports each step, for a caller that times
    /// inactivity.
    pub fn poll_push(&self) -> Poll<io::Result<()>> {
        self.tls.as_ref().map_or(Poll::Ready(Ok(())), |tls| tls.poll_push(&self.io))
    }

    /// Sends all buffered TLS records.
    pub fn poll_flush(&self) -> Poll<io::Result<()>> {
        self.tls.as_ref().map_or(Poll::Ready(Ok(())), |tls| tls.poll_flush(&self.io))
    }

    /// Shuts down the sending side. Under TLS, the close_notify may need a flush to leave.
    pub fn shutdown(&self) -> io::Result<()> {
        self.tls.as_ref().map_or_else(|| self.socket().shutdown(Shutdown::Write), |tls| tls.shutdown())
    }

    /// Makes the close a reset, which the peer cannot take for the end of a message.
    pub fn reset_on_close(&self) -> io::Result<()> {
        self.omit_close_notify();
        self.socket().set_linger(Some(Duration::ZERO))
    }

    /// Makes a TLS peer see the close as a truncation.
    pub fn omit_close_notify(&self) {
        self.tls.iter().for_each(|tls| tls.abort());
    }

    /// Limits the unsent bytes that the kernel queues (TCP_NOTSENT_LOWAT in ip-sysctl).
    pub fn limit_unsent(&self, bytes: u32) {
        // The option fails only on a unix socket, whose queue is short anyway.
        let _ = self.socket().set_tcp_notsent_lowat(bytes);
    }

    fn socket(&self) -> SockRef<'_> {
        SockRef::from(&self.io)
    }
}
