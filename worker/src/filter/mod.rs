//! What a route's settings do to the bodies and heads that pass through it.

pub mod compress;
pub mod encoder;
pub mod headers;
mod pace;
mod request_body;
mod response;
mod shape;

pub use request_body::Limited;
pub use response::Filtered;
