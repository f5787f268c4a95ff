//! The helper's end of the channel to the master, which all its threads share.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use ipc::{ChallengeAnswer, Channel};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{
    failure::Failure,
    message::{FromHelper, ToHelper},
};

/// How long the workers may take to confirm a challenge. The master replaces a stuck worker well within this time.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(90);

/// Sends messages to the master.
pub struct Link {
    socket: Mutex<OwnedFd>,
    /// For each name, the order that waits for `ChallengeInForce`.
    waiting: Mutex<HashMap<String, mpsc::Sender<()>>>,
}

impl Link {
    pub fn new(socket: OwnedFd) -> Arc<Self> {
        Arc::new(Self { socket: Mutex::new(socket), waiting: Mutex::default() })
    }

    /// Starts the thread that passes each message from the master to `deliver`, and `None` when the master is gone.
    pub fn listen(&self, deliver: impl Fn(Option<ToHelper>) + Send + 'static) -> io::Result<()> {
        let socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner).try_clone()?;
        let read = move || {
            let mut channel = Channel::<FromHelper, ToHelper>::new(socket);
            while let Ok(message) = channel.receive() {
                match message {
                    Some((message, _)) => deliver(Some(message)),
                    None => wait_for(&channel, PollFlags::POLLIN),
                }
            }
            deliver(None);
        };
        thread::Builder::new().spawn(read).map(drop)
    }

    /// Writes a whole message. If the master is gone, the listening thread reports that.
    pub fn send(&self, message: &FromHelper) {
        let socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        // A channel cannot move between threads, so each message gets its own.
        let Ok(mut channel) = socket.try_clone().map(Channel::<FromHelper, ToHelper>::new) else { return };
        _ = channel.send(message, Vec::new());
        while channel.flush().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            wait_for(&channel, PollFlags::POLLOUT);
        }
    }

    /// Gives the workers the answer to a challenge, and waits until every one has it.
    pub fn publish(&self, name: &str, answer: ChallengeAnswer) -> Result<(), Failure> {
        let (confirm, confirmed) = mpsc::channel();
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), confirm);
        self.send(&FromHelper::Challenge(name.into(), Some(answer)));
        confirmed
            .recv_timeout(CONFIRM_TIMEOUT)
            .map_err(|_| Failure::outage("a worker did not take the challenge in time"))
    }

    /// Ends the wait in [`publish`](Self::publish).
    pub fn confirm(&self, name: &str) {
        if let Some(confirm) = self.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(name) {
            _ = confirm.send(());
        }
    }
}

fn wait_for(socket: &impl AsFd, flags: PollFlags) {
    // After an error, the next read or write tells more.
    _ = poll(&mut [PollFd::new(socket.as_fd(), flags)], PollTimeout::NONE);
}
