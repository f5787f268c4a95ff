//! The control socket, over which `turnpike reload`, `stop`, `status` and similar commands reach the master.
//!
//! A client sends one [`Request`] as a line of JSON. When the work is done, the master answers with one
//! [`Outcome`](crate::supervisor::Outcome) as a line of JSON, and closes.

mod clients;
mod command;
mod socket;

use ipc::cache::Purge;
use serde::{Deserialize, Serialize};

pub use self::{
    clients::{ControlClients, SavedClient},
    command::send_request,
    socket::{ControlSocket, SavedControlSocket},
};
use crate::supervisor::Job;

/// The most bytes in the line of a request.
const MAX_REQUEST: usize = 64 << 10;

/// A command for the master. Client and master may be of different releases, so variants may only be added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Job(Job),
    Stop,
    Status,
    /// Take a backend out of service, and answer when its last request has ended or the timeout has passed.
    Drain {
        address: String,
        timeout_ms: u64,
    },
    Undrain {
        address: String,
    },
    Purge(Vec<Purge>),
    /// Renew the automatic certificate of this host now.
    RenewCertificate(String),
}

impl Request {
    /// Whether the work may take as long as a timeout in the server's config allows, so that the client sets none.
    fn is_open_ended(&self) -> bool {
        matches!(self, Self::RenewCertificate(_) | Self::Drain { .. } | Self::Stop)
    }
}
