//! TCP and UDP streams: bytes relayed between a client and a backend, with no knowledge of their protocol.

mod end;
mod flow;
mod flow_table;
mod pump;
mod session;
mod tunnel;

pub use end::End;
pub use flow_table::FlowTable;
pub use session::Session;
pub use tunnel::{Backlogs, Tunnel};
