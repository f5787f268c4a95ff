//! Turnpike's worker: event loop, HTTP, files and upstreams.
//!
//! The modules are layers, from the lowest to the highest. The workspace's `tests/layers.rs` lists what each may import.

#[allow(unsafe_code)]
mod sys;

mod runtime;

mod lifecycle;

mod link;

mod master;

mod tls;

mod net;

mod mime;

mod fs;

#[macro_use]
mod message;

mod metrics;

mod log;

mod stats;

mod permits;

mod prepare;

mod proto;

mod cluster;

mod upstream;

mod filter;

mod file_cache;

mod access;

mod cache;

mod context;

mod streams;

mod handler;

mod pipeline;

mod explain;

mod front;

mod server;

pub use explain::{Question, explain};
pub use prepare::{CertificateFiles, Prepared};
pub use server::{Boot, run};
