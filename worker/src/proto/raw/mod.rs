//! Moves bytes without looking at them: a body in one direction, or a tunnel in both.

mod pump;
mod tunnel;

pub use pump::{Activity, PumpError, never, pump};
pub use tunnel::{TunnelError, tunnel};
