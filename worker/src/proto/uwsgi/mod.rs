//! The uwsgi protocol, towards uWSGI. Bodies travel as in HTTP/1, so it needs no source or sink of its own.

mod codec;

pub use codec::*;
