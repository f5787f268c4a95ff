//! A listening unix socket and its file, which outlives a server that was killed.

use std::{
    fs,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use nix::sys::stat::{Mode, umask};
use socket2::{Domain, SockAddr, Socket, Type};

/// The kernel lowers this to net.core.somaxconn.
pub const BACKLOG: i32 = 65535;

/// A non-blocking listener. Dropping it removes its file, unless another has taken that place.
pub struct SocketFile {
    pub socket: Socket,
    pub path: PathBuf,
    inode: Option<u64>,
}

impl SocketFile {
    /// Listens at `path` with these permissions, in place of a socket on which nobody listens.
    pub fn bind(path: &Path, mode: u32) -> io::Result<Self> {
        if is_stale(path)? {
            fs::remove_file(path)?;
        }
        let (socket, address) = (unconnected()?, SockAddr::unix(path)?);
        // A chmod after the bind would leave a moment with other permissions.
        let before = umask(Mode::from_bits_truncate(!mode & 0o777));
        let bound = socket.bind(&address);
        umask(before);
        bound?;
        let file = Self::adopt(socket.into(), path.into());
        file.socket.listen(BACKLOG)?;
        Ok(file)
    }

    /// Takes charge of a socket that is bound to `path`.
    pub fn adopt(socket: OwnedFd, path: PathBuf) -> Self {
        Self { socket: socket.into(), inode: inode(&path), path }
    }

    /// Whether its path still leads to it.
    pub fn is_in_place(&self) -> bool {
        self.inode.is_some() && inode(&self.path) == self.inode
    }
}

impl AsFd for SocketFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_in_place() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Whether a dead socket, or a link to none, lies at `path`. Anything else that lies there is an error.
pub fn is_stale(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Ok(found) if found.file_type().is_socket() => {}
        Ok(_) => return Err(io::Error::new(ErrorKind::AlreadyExists, "a file that is not a socket is in the way")),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(path.is_symlink()),
        Err(error) => return Err(error),
    }
    match unconnected()?.connect(&SockAddr::unix(path)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(true),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Err(io::Error::from_raw_os_error(libc::EADDRINUSE)),
    }
}

fn unconnected() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

fn inode(path: &Path) -> Option<u64> {
    fs::symlink_metadata(path).ok().map(|found| found.ino())
}
