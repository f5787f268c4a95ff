//! Files, used so that no disk can hold up the loop.

mod extent;
mod file;
mod spool;

pub use extent::{Extent, is_read_error};
pub use file::File;
pub use spool::{Spool, SpoolClaim, SpoolSpace};
