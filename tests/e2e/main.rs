//! The real binary over real sockets. These tests need no other program and no privilege.

#[path = "../harness/mod.rs"]
pub mod harness;

mod access;
mod http1;
mod proxy;
mod routing;
