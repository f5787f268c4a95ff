//! A listening unix socket and its file. A server that is killed leaves that file behind.

use std::{
    fmt, fs,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use nix::sys::stat::{Mode, umask};
use socket2::{Domain, SockAddr, Socket, Type};

/// The listen backlog. The kernel lowers it to net.core.somaxconn.
pub const BACKLOG: i32 = 65535;

/// A non-blocking unix listener. Dropping it removes its file, unless another file has replaced that.
pub struct SocketFile {
    pub socket: Socket,
    pub path: PathBuf,
    inode: Option<u64>,
}

/// Why the master cannot listen on an address.
#[derive(Debug)]
pub enum BindError {
    /// Another program is listening there.
    InUse,
    /// The path of a unix socket holds another kind of file.
    NotASocket,
    Os(io::Error),
}

impl From<io::Error> for BindError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::AddrInUse { Self::InUse } else { Self::Os(error) }
    }
}

impl fmt::Display for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InUse => f.write_str("the address is in use; stop the program that has it, or listen elsewhere"),
            Self::NotASocket => f.write_str("a file that is not a socket is in the way"),
            Self::Os(error) => error.fmt(f),
        }
    }
}

impl SocketFile {
    /// Listens at `path` with permissions `mode`. A stale socket file is replaced.
    pub fn bind(path: &Path, mode: u32) -> Result<Self, BindError> {
        if is_stale(path)? {
            fs::remove_file(path)?;
        }
        let (socket, address) = (unconnected()?, SockAddr::unix(path)?);
        // The mode is set by the umask, because a chmod after the bind would leave a window with other permissions.
        let before = umask(Mode::from_bits_truncate(!mode & 0o777));
        let bound = socket.bind(&address);
        umask(before);
        bound?;
        let file = Self::adopt(socket.into(), path.into());
        file.socket.listen(BACKLOG)?;
        Ok(file)
    }

    /// Takes ownership of a socket that is already bound to `path`.
    pub fn adopt(socket: OwnedFd, path: PathBuf) -> Self {
        Self { socket: socket.into(), inode: inode(&path), path }
    }

    /// Whether the file at `path` is still this socket's.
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

/// Whether `path` holds a socket that nobody listens on, or a dangling link. Any other existing file is an error.
pub fn is_stale(path: &Path) -> Result<bool, BindError> {
    match fs::metadata(path) {
        Ok(found) if found.file_type().is_socket() => {}
        Ok(_) => return Err(BindError::NotASocket),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(path.is_symlink()),
        Err(error) => return Err(error.into()),
    }
    match unconnected()?.connect(&SockAddr::unix(path)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(true),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
        _ => Err(BindError::InUse),
    }
}

fn unconnected() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

fn inode(path: &Path) -> Option<u64> {
    fs::symlink_metadata(path).ok().map(|found| found.ino())
}
