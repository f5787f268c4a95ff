//! Filters, which apply a route's settings to heads and bodies: header rules, `max_body`, compression and `max_rate`.

mod alt_svc;
pub mod compress;
pub mod encoder;
pub mod headers;
mod request_body;
mod response;
mod shape;
mod throttle;

pub use request_body::LimitedBody;
pub use response::FilteredReply;
