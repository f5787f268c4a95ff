//! The master's side of the control socket: commands that are connected, none of which it ever waits for.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsFd, RawFd},
    time::Duration,
};

use nix::poll::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::{ControlSocket, Request};
use crate::{
    supervisor::{Outcome, Time},
    sys,
    upgrade::Bequest,
};

/// More wait in the socket's backlog.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST: usize = 256;
/// For a client to send its request, and to take its answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long the socket is left alone when there is no descriptor for a client.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const UNKNOWN: &str = concat!("error: the running server, ", env!("CARGO_PKG_VERSION"), ", has no such command");

#[derive(Default)]
pub struct Clients {
    all: Vec<Client>,
    paused_until: Option<Time>,
}

struct Client {
    socket: Socket,
    stage: Stage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Asking {
        read: Vec<u8>,
        deadline: Time,
    },
    /// Work that began before the request came does not answer it: the config may have changed since.
    Queued(Request),
    Begun(Request),
    Answered {
        unsent: Vec<u8>,
        deadline: Time,
    },
}

/// A client on its way through an upgrade.
#[derive(Serialize, Deserialize)]
pub struct ClientLegacy {
    socket: RawFd,
    stage: Stage,
}

impl Clients {
    /// What to wait for before the next [`serve`](Self::serve).
    pub fn interests<'a>(&'a self, listener: Option<&'a ControlSocket>) -> impl Iterator<Item = PollFd<'a>> {
        let listener = listener.filter(|_| self.all.len() < MAX_CLIENTS && self.paused_until.is_none());
        let clients = self.all.iter().map(|client| {
            let writing = matches!(client.stage, Stage::Answered { .. });
            PollFd::new(client.socket.as_fd(), if writing { PollFlags::POLLOUT } else { PollFlags::POLLIN })
        });
        clients.chain(listener.map(|listener| PollFd::new(listener.file.as_fd(), PollFlags::POLLIN)))
    }

    pub fn deadline(&self) -> Option<Time> {
        self.all.iter().filter_map(Client::deadline).chain(self.paused_until).min()
    }

    /// Accepts, reads and writes what can be. Returns the new requests.
    pub fn serve(&mut self, listener: Option<&ControlSocket>, now: Time) -> Vec<Request> {
        self.paused_until.take_if(|until| *until <= now);
        while let Some(listener) = listener.filter(|_| self.all.len() < MAX_CLIENTS && self.paused_until.is_none()) {
            match listener.file.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, _)) => {
                    self.all
                        .push(Client { socket, stage: Stage::Asking { read: Vec::new(), deadline: now + TIMEOUT } });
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

    /// Notes that work begins which will answer all who have asked for `request` so far.
    pub fn begin(&mut self, request: Request) {
        for client in self.all.iter_mut().filter(|client| client.stage == Stage::Queued(request)) {
            client.stage = Stage::Begun(request);
        }
    }

    /// Answers those for whom the work on `request` was begun.
    pub fn answer(&mut self, request: Request, outcome: &Outcome, now: Time) {
        for client in self.all.iter_mut().filter(|client| client.stage == Stage::Begun(request)) {
            client.stage = answered(outcome, now);
        }
    }

    /// Turns down every job that is waiting or under way.
    pub fn refuse_jobs(&mut self, reason: &str, now: Time) {
        for client in &mut self.all {
            if let Stage::Queued(Request::Job(_)) | Stage::Begun(Request::Job(_)) = client.stage {
                client.stage = answered(&Err(reason.into()), now);
            }
        }
    }

    /// Writes the last answers, and leaves it to the end of the process to close: a client that sees the close
    /// knows that the server is gone.
    pub fn part(self) {
        for mut client in self.all {
            if let Stage::Answered { unsent, .. } = &client.stage {
                _ = client.socket.write_all(unsent);
            }
            std::mem::forget(client);
        }
    }

    /// Whether someone waits for the answer to `request`.
    pub fn wants(&self, request: Request) -> bool {
        self.all.iter().any(|client| [Stage::Queued(request), Stage::Begun(request)].contains(&client.stage))
    }

    pub fn legacy<'a>(&'a self, bequest: &mut Bequest<'a>) -> Vec<ClientLegacy> {
        self.all
            .iter()
            .map(|client| ClientLegacy { socket: bequest.add(&client.socket), stage: client.stage.clone() })
            .collect()
    }

    pub fn resume(legacy: Vec<ClientLegacy>) -> io::Result<Self> {
        let all = legacy
            .into_iter()
            .map(|ClientLegacy { socket, stage }| Ok(Client { socket: sys::inherit(socket)?.into(), stage }));
        Ok(Self { all: all.collect::<io::Result<_>>()?, paused_until: None })
    }
}

impl Client {
    fn deadline(&self) -> Option<Time> {
        match self.stage {
            Stage::Asking { deadline, .. } | Stage::Answered { deadline, .. } => Some(deadline),
            Stage::Queued(_) | Stage::Begun(_) => None,
        }
    }

    /// Goes on until the socket would block, or the client is done with.
    fn advance(&mut self, requests: &mut Vec<Request>, now: Time) -> io::Result<()> {
        let mut buffer = [0; MAX_REQUEST];
        loop {
            match &mut self.stage {
                Stage::Asking { read, .. } => {
                    let count = self.socket.read(&mut buffer[read.len()..])?;
                    read.extend_from_slice(&buffer[..count]);
                    if count > 0 && !read.contains(&b'\n') {
                        continue;
                    }
                    let request = serde_json::from_slice(read).ok();
                    requests.extend(request);
                    self.stage = request.map_or_else(|| answered(&Err(UNKNOWN.into()), now), Stage::Queued);
                }
                // All that can come now is the client's leaving.
                Stage::Queued(_) | Stage::Begun(_) => return self.socket.read(&mut buffer).map(drop),
                Stage::Answered { unsent, .. } if unsent.is_empty() => return Ok(()),
                Stage::Answered { unsent, .. } => drop(unsent.drain(..self.socket.write(unsent)?)),
            }
        }
    }
}

fn answered(outcome: &Outcome, now: Time) -> Stage {
    Stage::Answered { unsent: format!("{}\n", serde_json::json!(outcome)).into_bytes(), deadline: now + TIMEOUT }
}
