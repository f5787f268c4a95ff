//! HTTP messages, whatever version carries them, and the traits through which their bodies move.

/// Builds a lookup table of the bytes for which a test holds, at compile time.
macro_rules! byte_set {
    (|$byte:ident| $test:expr) => {{
        let (mut table, mut index) = ([false; 256], 0);
        while index < table.len() {
            let $byte = index as u8;
            table[index] = $test;
            index += 1;
        }
        table
    }};
}

pub mod address;
mod affinity;
#[cfg(not(feature = "codecs-only"))]
mod body;
mod cache_status;
mod claims;
mod client;
pub mod coding;
pub mod conditional;
pub mod date;
#[cfg(not(feature = "codecs-only"))]
mod error;
pub mod etag;
mod fields;
pub mod file_path;
pub mod forwarded;
pub mod grpc;
pub mod html;
pub mod matcher;
mod name;
mod query;
pub mod range;
mod request;
#[cfg(not(feature = "codecs-only"))]
mod request_error;
mod request_head;
mod response;
pub mod scan;
mod spares;
pub mod template;
pub mod trace;
pub mod upgrade;
mod uri;
pub mod via;

pub use affinity::Affinity;
#[cfg(not(feature = "codecs-only"))]
pub use body::{Piece, Reply, Sink, Source, send_as_extent, send_stepwise};
pub use cache_status::{CacheOutcome, CacheStatus, Forward, Uncached};
pub use client::Client;
#[cfg(not(feature = "codecs-only"))]
pub use error::{Fault, TransferError, TransferResult};
pub use fields::{Field, Fields, FieldsBlock};
pub use name::Name;
pub use request::{AltSvc, Request, UpstreamLogInfo};
#[cfg(not(feature = "codecs-only"))]
pub use request_error::{Alias, Failure, RequestError};
pub use request_head::{Method, RequestHead, Version};
pub use response::{MAX_INTERIM, ReasonPhrase, Refusal, Response, Status, TOO_MANY_INTERIM};
pub use uri::Uri;
