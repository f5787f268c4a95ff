//! The real binary over real sockets. These tests need no other program and no privilege.

#[path = "../harness/mod.rs"]
pub mod harness;

mod access;
mod cache;
mod certs;
mod check;
mod churn;
mod cli;
mod compress;
mod daemon;
mod daemon_logs;
mod daemon_shortage;
mod examples;
mod explain;
mod files;
mod http1;
mod http2;
mod http3;
mod import;
mod logs;
mod memory;
mod metrics;
mod pairs;
mod php;
mod proxy;
mod reload;
mod routing;
mod stalls;
mod streams;
mod tls;
mod upgrade;
mod variables;
