//! What a route's settings do to the bodies and heads that pass through it.

pub mod compress;
pub mod encoder;
pub mod headers;
mod request_body;
mod response;
mod shape;
mod throttle;

pub use request_body::LimitedBody;
pub use response::FilteredReply;
