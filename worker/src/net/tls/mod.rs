//! TLS 1.2 and 1.3 over rustls, towards clients and upstreams.

mod acceptor;
mod certificate;
mod client_verifier;
mod connector;
mod explain;
mod pace;
mod pem;
mod recheck;
mod session;
mod setup;
pub mod tickets;
mod wire;

pub use acceptor::Certified;
pub use connector::Connector;
pub(super) use session::Session;
pub use setup::Tls;

/// The name of HTTP/2 in ALPN.
pub const H2: &[u8] = b"h2";
const HTTP_1_1: &[u8] = b"http/1.1";
