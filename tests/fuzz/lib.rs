//! The worker's parsers, compiled a second time for the fuzz targets. So they stay private in the worker, and the
//! fuzzer builds neither TLS nor compression.

// These modules are linted in the worker, where their callers are.
#![allow(dead_code, unused_imports, clippy::all)]

#[path = "../../worker/src/proto/fastcgi/codec/tests/peer.rs"]
pub mod fastcgi_peer;
#[path = "../../worker/src/proto/h1/codec/tests/properties.rs"]
pub mod h1_properties;
#[path = "../../worker/src/proto/h2/codec/tests/properties/mod.rs"]
pub mod h2_properties;
#[path = "../../worker/src/proto/h3/codec/tests/properties.rs"]
pub mod h3_properties;
#[path = "../../worker/src/tls/hello/mod.rs"]
pub mod hello;
#[macro_use]
#[path = "../../worker/src/message/mod.rs"]
pub mod message;
#[path = "../../worker/src/mime.rs"]
mod mime;

#[path = "../../worker/store/src/format.rs"]
pub mod stored;

#[path = "../../worker/src/proto"]
pub mod proto {
    pub mod cgi;
    pub mod fastcgi {
        pub mod codec;
        pub use codec::*;
    }
    pub mod h1 {
        pub mod codec;
        pub use codec::*;
    }
    pub mod mux;
    pub mod uwsgi {
        pub mod codec;
        pub use codec::*;
    }
    pub mod h3 {
        pub mod codec;
        pub use codec::*;
    }
    pub mod h2 {
        pub mod codec;
        pub use codec::*;
    }
}

#[warn(unused, clippy::all)]
pub mod input;
#[cfg(feature = "libfuzzer")]
#[warn(unused, clippy::all)]
pub mod oracle;
