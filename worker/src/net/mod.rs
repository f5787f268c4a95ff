//! Sockets, TLS, and the pipes that splice between them.

mod listener;
mod pipe;
pub mod proxy_protocol;
mod stream;
pub mod tls;
mod transport;

pub use listener::Listener;
pub use pipe::Pipe;
pub use stream::{Endpoint, Stream};
pub use transport::Transport;

/// Whether a call failed because this process or machine is short of descriptors or memory.
pub fn is_shortage(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

/// The same, or because the offload pool takes no more. Neither is the peer's fault.
pub fn is_overload(error: &std::io::Error) -> bool {
    is_shortage(error) || error.kind() == std::io::ErrorKind::ResourceBusy
}
