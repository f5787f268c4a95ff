//! The wire protocols, towards clients and upstreams alike.
//!
//! Each has a `codec` that does no I/O, and the `Source` and `Sink` that run the codec on a socket.

pub mod cgi;
pub mod fastcgi;
pub mod h1;
pub mod h2;
pub mod h3;
pub mod mux;
pub mod quic;
pub mod raw;
pub mod uwsgi;
