//! The control socket, over which `turnpike reload` and its like reach the master.
//!
//! A client sends one [`Request`] as a line of JSON. When the work is done the master answers with one
//! [`Outcome`](crate::supervisor::Outcome) as a line of JSON, and closes.

mod ask;
mod clients;
mod socket;

use serde::{Deserialize, Serialize};

pub use self::{
    ask::ask,
    clients::{ClientLegacy, Clients},
    socket::{ControlSocket, SocketLegacy},
};
use crate::supervisor::Job;

/// What a client wants. The client may be of another release than the master, so this only grows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Job(Job),
    Stop,
    Status,
}
