//! FastCGI, towards php-fpm.

mod codec;
mod sink;

pub use codec::*;
pub use sink::Stdin;
