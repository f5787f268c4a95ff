//! The real binary with real peers. These tests need root and the programs that `.ci/run` installs:
//! `cargo test --test peers`.

#[path = "../harness/mod.rs"]
pub mod harness;

mod acme;
mod cache;
mod container;
mod fail2ban;
mod files;
mod htpasswd;
mod http2;
mod http3;
mod import;
mod nginx;
mod observers;
mod php;
mod privileges;
mod proxy;
mod released;
mod stalls;
mod streams;
mod terminal;
mod tls;
