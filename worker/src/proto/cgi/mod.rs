//! What FastCGI and uwsgi share of CGI (RFC 3875): a request's variables and a response's head. It does no I/O.

mod head;
mod params;

pub use head::{parse_fields, parse_head, response, status};
pub use params::Params;
