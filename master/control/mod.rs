//! The control socket, over which `turnpike reload`, `stop`, `status` and similar commands reach the master.
//!
//! A client sends one [`Request`] as a line of JSON. When the work is done, the master answers with one
//! [`Outcome`](crate::supervisor::Outcome) as a line of JSON, and closes.

mod clients;
mod command;
mod socket;

use serde::{Deserialize, Serialize};

pub use self::{
    clients::{ControlClients, SavedClient},
    command::send_request,
    socket::{ControlSocket, SavedControlSocket},
};
use crate::supervisor::Job;

/// A command for the master. Client and master may be of different releases, so variants may only be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Job(Job),
    Stop,
    Status,
}
