//! TLS 1.2 and 1.3 over rustls, towards clients and upstreams.

pub mod acceptor;
pub mod certificate;
pub mod client_verifier;
pub mod connector;
pub mod explain;
mod pace;
mod recheck;
mod session;
pub mod tickets;
mod wire;

pub use acceptor::Certified;
pub use connector::Connector;
pub(crate) use session::Session;

/// The name of HTTP/2 in ALPN.
pub const H2: &[u8] = b"h2";
const HTTP_1_1: &[u8] = b"http/1.1";
