//! What a route's settings do to the bodies and heads that pass through it.

pub mod headers;
mod request_body;
mod response;

pub use request_body::{Limited, TOO_LARGE};
pub use response::Filtered;
