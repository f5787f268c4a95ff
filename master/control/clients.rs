//! The master's side of the control socket. All I/O is non-blocking, so no client can stall the master.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsFd, RawFd},
    time::Duration,
};

use ipc::Time;
use nix::poll::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::{ControlSocket, MAX_REQUEST, Request};
use crate::{inherited_fds::InheritedFds, supervisor::Outcome, sys};

/// The most connections that are served at once. Others wait in the socket's backlog.
const MAX_CLIENTS: usize = 64;
/// How long a client may take to send its request, and to read its response.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long accepting pauses after an error, such as running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const UNKNOWN: &str = concat!("error: the running server, ", env!("CARGO_PKG_VERSION"), ", has no such command");

/// The connections to the control socket.
#[derive(Default)]
pub struct ControlClients {
    all: Vec<Client>,
    paused_until: Option<Time>,
}

/// One connection to the control socket.
struct Client {
    socket: Socket,
    state: ClientState,
}

/// How far one connection has come.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ClientState {
    #[serde(rename = "asking")]
    Reading { read: Vec<u8>, deadline: Time },
    /// Waiting for the work to begin. Work that is already running does not count, as the config may have changed
    /// since.
    Queued(Request),
    #[serde(rename = "begun")]
    Running(Request),
    #[serde(rename = "answered")]
    Writing { unsent: Vec<u8>, deadline: Time },
}

/// A control connection, as saved in the upgrade state.
#[derive(Serialize, Deserialize)]
pub struct SavedClient {
    socket: RawFd,
    #[serde(rename = "stage")]
    state: ClientState,
}

impl ControlClients {
    /// Returns the descriptors to poll before the next [`serve`](Self::serve).
    pub fn interests<'a>(&'a self, listener: Option<&'a ControlSocket>) -> impl Iterator<Item = PollFd<'a>> {
        let listener = listener.filter(|_| self.all.len() < MAX_CLIENTS && self.paused_until.is_none());
        let clients = self.all.iter().map(|client| {
            let writing = matches!(client.state, ClientState::Writing { .. });
            PollFd::new(client.socket.as_fd(), if writing { PollFlags::POLLOUT } else { PollFlags::POLLIN })
        });
        clients.chain(listener.map(|listener| PollFd::new(listener.file.as_fd(), PollFlags::POLLIN)))
    }

    pub fn deadline(&self) -> Option<Time> {
        self.all.iter().filter_map(Client::deadline).chain(self.paused_until).min()
    }

    /// Accepts, reads and writes as far as possible without blocking. Returns the new requests.
    pub fn serve(&mut self, listener: Option<&ControlSocket>, now: Time) -> Vec<Request> {
        self.paused_until.take_if(|until| *until <= now);
        while let Some(listener) = listener.filter(|_| self.all.len() < MAX_CLIENTS && self.paused_until.is_none()) {
            match listener.file.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, _)) => {
                    self.all.push(Client {
                        socket,
                        state: ClientState::Reading { read: Vec::new(), deadline: now + TIMEOUT },
                    });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.paused_until = Some(now + ACCEPT_PAUSE),
            }
        }
        let mut requests = Vec::new();
        self.all.retain_mut(|client| match client.advance(&mut requests, now) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => client.deadline().is_none_or(|due| now < due),
            _ => false,
        });
        requests
    }

    /// Marks the clients that have queued `request` as waiting for the work that begins now.
    pub fn begin(&mut self, request: &Request) {
        for client in &mut self.all {
            if matches!(&client.state, ClientState::Queued(own) if own == request) {
                client.state = ClientState::Running(request.clone());
            }
        }
    }

    /// Sends `outcome` to the clients that were waiting for the work on `request`.
    pub fn answer(&mut self, request: &Request, outcome: &Outcome, now: Time) {
        for client in &mut self.all {
            if matches!(&client.state, ClientState::Running(own) if own == request) {
                client.state = answered(outcome, now);
            }
        }
    }

    /// Sends `outcome` to all clients that have sent `request`, whether or not its work has begun.
    pub fn reply(&mut self, request: &Request, outcome: &Outcome, now: Time) {
        self.begin(request);
        self.answer(request, outcome, now);
    }

    /// Answers every queued or running job with an error.
    pub fn reject_jobs(&mut self, reason: &str, now: Time) {
        for client in &mut self.all {
            if let ClientState::Queued(Request::Job(_)) | ClientState::Running(Request::Job(_)) = client.state {
                client.state = answered(&Err(reason.into()), now);
            }
        }
    }

    /// Writes the last responses. The sockets stay open until the process exits, so a client that sees the close knows
    /// that the server is gone.
    pub fn flush_at_exit(self) {
        for mut client in self.all {
            if let ClientState::Writing { unsent, .. } = &client.state {
                _ = client.socket.write_all(unsent);
            }
            std::mem::forget(client);
        }
    }

    /// Returns the requests whose clients are waiting for a response.
    pub fn pending(&self) -> impl Iterator<Item = &Request> {
        self.all.iter().filter_map(|client| match &client.state {
            ClientState::Queued(request) | ClientState::Running(request) => Some(request),
            ClientState::Reading { .. } | ClientState::Writing { .. } => None,
        })
    }

    pub fn save<'a>(&'a self, fds: &mut InheritedFds<'a>) -> Vec<SavedClient> {
        self.all
            .iter()
            .map(|client| SavedClient { socket: fds.add(&client.socket), state: client.state.clone() })
            .collect()
    }

    pub fn restore(saved: Vec<SavedClient>) -> io::Result<Self> {
        let all = saved
            .into_iter()
            .map(|SavedClient { socket, state }| Ok(Client { socket: sys::inherit(socket)?.into(), state }));
        Ok(Self { all: all.collect::<io::Result<_>>()?, paused_until: None })
    }
}

impl Client {
    fn deadline(&self) -> Option<Time> {
        match self.state {
            ClientState::Reading { deadline, .. } | ClientState::Writing { deadline, .. } => Some(deadline),
            ClientState::Queued(_) | ClientState::Running(_) => None,
        }
    }

    /// Reads or writes until the socket would block. Any other result means that the connection is finished.
    fn advance(&mut self, requests: &mut Vec<Request>, now: Time) -> io::Result<()> {
        let mut buffer = [0; 4096];
        loop {
            match &mut self.state {
                ClientState::Reading { read, .. } => {
                    let count = self.socket.read(&mut buffer)?;
                    read.extend_from_slice(&buffer[..count]);
                    if count > 0 && read.len() < MAX_REQUEST && !read.contains(&b'\n') {
                        continue;
                    }
                    let request: Option<Request> = serde_json::from_slice(read).ok();
                    requests.extend(request.clone());
                    self.state = request.map_or_else(|| answered(&Err(UNKNOWN.into()), now), ClientState::Queued);
                }
                // The client sends nothing more, so this read only detects that it has disconnected.
                ClientState::Queued(_) | ClientState::Running(_) => return self.socket.read(&mut buffer).map(drop),
                ClientState::Writing { unsent, .. } if unsent.is_empty() => return Ok(()),
                ClientState::Writing { unsent, .. } => drop(unsent.drain(..self.socket.write(unsent)?)),
            }
        }
    }
}

fn answered(outcome: &Outcome, now: Time) -> ClientState {
    ClientState::Writing { unsent: format!("{}\n", serde_json::json!(outcome)).into_bytes(), deadline: now + TIMEOUT }
}
