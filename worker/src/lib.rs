//! Turnpike's worker: event loop, HTTP, files and upstreams.
//!
//! The modules are layers. Each imports only from those that are declared above it.

#[allow(unsafe_code)]
mod sys;

mod runtime;

mod http;

pub mod metrics;

pub mod channel;

pub mod gcra;

mod master;

mod limiter;

mod phase;

pub mod log;

mod preload;

mod net;

mod fs;

mod body;

mod password;

mod plan;

mod upstream;

mod filter;

mod guard;

mod handler;

mod dispatch;

mod explain;

mod front;

mod server;

pub use explain::{Question, explain};
pub use password::{Findings, PasswordFiles, Passwords};
pub use plan::Plan;
pub use server::{Boot, run};
