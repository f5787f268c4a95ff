//! FastCGI, towards php-fpm.

mod codec;
mod sink;
mod source;

pub use codec::*;
pub use sink::Stdin;
pub use source::Stdout;
