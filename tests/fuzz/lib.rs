//! The worker's parsers, compiled a second time for the fuzz targets. So they stay private in the worker, and the
//! fuzzer builds neither TLS nor compression.

// These modules are linted in the worker, where their callers are.
#![allow(dead_code, unused_imports, clippy::all)]

#[path = "../../worker/src/channel/mod.rs"]
pub mod channel;
#[path = "../../worker/src/http/fastcgi/tests/peer.rs"]
pub mod fastcgi_peer;
#[path = "../../worker/src/http/h1/tests/properties.rs"]
pub mod h1_properties;
#[path = "../../worker/src/http/mod.rs"]
pub mod http;
#[path = "../../worker/src/metrics/mod.rs"]
pub mod metrics;

#[path = "../../worker/src/sys"]
mod sys {
    pub mod rights;
}

#[warn(unused, clippy::all)]
pub mod input;
