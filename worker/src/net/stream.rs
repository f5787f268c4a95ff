//! A connection, to a client or an upstream.

use std::{
    fmt,
    future::poll_fn,
    io::{self, IoSlice},
    mem::MaybeUninit,
    net::{Shutdown, SocketAddr},
    os::fd::OwnedFd,
    path::PathBuf,
    task::Poll,
    time::Duration,
};

use socket2::{SockAddr, SockRef, Socket, Type};

use crate::{
    runtime::{self, Buffer, Interest, Io},
    sys,
};

/// The least room that a read is given.
const READ_ROOM: usize = 16 << 10;
/// How long to wait before a unix socket whose queue was full is tried again.
const QUEUE_PAUSE: Duration = Duration::from_millis(5);

/// An address that needs no look-up.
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

/// It is used through shared references, so that one task can read and write at the same time.
pub struct Stream {
    io: Io,
}

impl Stream {
    /// Takes a connected, non-blocking socket.
    pub fn new(socket: OwnedFd) -> Self {
        Self { io: Io::new(socket) }
    }

    /// The caller bounds the wait.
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
        stream.io.exhausted(Interest::Read);
        loop {
            match stream.socket().connect(&address) {
                Ok(()) => return Ok(stream),
                Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => break,
                // No event tells when a unix socket's queue has room again.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => runtime::sleep(QUEUE_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
        stream.io.exhausted(Interest::Write);
        stream.io.until(Interest::Write).await?;
        match stream.io.is(Interest::Broken) {
            true => Err(stream.socket().take_error()?.unwrap_or(io::ErrorKind::ConnectionReset.into())),
            false => Ok(stream),
        }
    }

    /// The socket, to wait on.
    pub fn io(&self) -> &Io {
        &self.io
    }

    /// The socket, if bytes may go to it and come from it as they are.
    pub fn plain(&self) -> Option<&Io> {
        Some(&self.io)
    }

    pub fn into_fd(self) -> OwnedFd {
        self.io.into_fd()
    }

    /// Whether a read may give something.
    pub fn may_have_input(&self) -> bool {
        self.io.is(Interest::Read)
    }

    /// Asks the kernel whether bytes, a close or an error wait to be read.
    pub fn has_input(&self) -> bool {
        let quiet =
            self.socket().peek(&mut [MaybeUninit::uninit()]).is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock);
        if quiet {
            self.io.exhausted(Interest::Read);
        }
        !quiet
    }

    /// Appends to `input`, which gives its memory back if it has to wait. Zero is the end of the stream.
    pub fn poll_read(&self, input: &mut Buffer) -> Poll<io::Result<usize>> {
        let poll = self.io.poll_transfer(Interest::Read, |socket| {
            let bytes = input.back(READ_ROOM);
            let received = sys::socket::recv(socket, bytes)?;
            // A short read has drained the socket (epoll(7)). But a close that came with the data has had its event.
            if received > 0 && bytes.len() < bytes.capacity() && !self.io.is(Interest::PeerDone) {
                self.io.exhausted(Interest::Read);
            }
            Ok(received)
        });
        if poll.is_pending() {
            input.shrink();
        }
        poll
    }

    pub fn read(&self, input: &mut Buffer) -> impl Future<Output = io::Result<usize>> {
        poll_fn(move |_| self.poll_read(input))
    }

    /// Writes some of `parts`. With `more`, the kernel holds a last short packet back for what follows, or for a close.
    pub fn poll_write(&self, parts: &[IoSlice<'_>], more: bool) -> Poll<io::Result<usize>> {
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        self.io.poll_transfer(Interest::Write, |_| match parts {
            [bytes] => self.socket().send_with_flags(bytes, flags),
            parts => self.socket().send_vectored_with_flags(parts, flags),
        })
    }

    /// Tells the peer that nothing more will be sent.
    pub fn shutdown(&self) -> io::Result<()> {
        self.socket().shutdown(Shutdown::Write)
    }

    /// Makes the close a reset, which the peer cannot take for the end of a message.
    pub fn reset_on_close(&self) -> io::Result<()> {
        self.socket().set_linger(Some(Duration::ZERO))
    }

    fn socket(&self) -> SockRef<'_> {
        SockRef::from(&self.io)
    }
}
