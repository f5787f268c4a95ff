//! Supervises a helper: a child that serves no clients, and of which at most one runs at a time.
//!
//! A helper outlives reloads, so it learns of a new config by message. The master ends it by closing its channel, and
//! starts the next one only when it has been reaped. So two helpers never work in one directory.

use std::{
    io::ErrorKind,
    os::fd::{AsFd, OwnedFd},
    thread,
    time::Duration,
};

use conf::Level;
use ipc::{Channel, Time};
use nix::{
    poll::{PollFd, PollFlags},
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{Role, fork};
use crate::{
    logs::MasterLog,
    supervisor::{Backoff, Pid},
};

/// The time that a helper gets to exit after its channel is closed. Then it is killed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A message from a helper to the master.
///
/// The type needs a variant `Failed(String)`, named `failed` on the wire: a child that cannot drop its privileges sends
/// that before the helper's own code runs.
pub trait HelperMessage: DeserializeOwned {
    /// Returns the reason if this is `Failed`, the helper's last message before it exits.
    fn failure(&self) -> Option<&str>;
}

/// One kind of helper, whether or not its process is running. The master sends it `Out`, and receives `In`.
pub struct Helper<Out, In> {
    /// What the log calls it, such as "the certificate helper".
    name: &'static str,
    state: State<Out, In>,
    backoff: Backoff,
    /// Why the last process has died.
    error: Option<String>,
}

/// Where the helper's process is in its life.
enum State<Out, In> {
    /// There is no process, and none starts before this time. `Time::ZERO` means that no start is due.
    Stopped {
        not_before: Time,
    },
    Running(Process<Out, In>),
    /// The master has closed the channel, and waits for the exit. `kill_at` is `None` once it has sent SIGKILL.
    Stopping {
        pid: Pid,
        kill_at: Option<Time>,
    },
}

/// A helper process that the master has not asked to exit.
struct Process<Out, In> {
    pid: Pid,
    identity: String,
    started_at: Time,
    /// `None` once the channel has failed. The process has then been killed.
    channel: Option<Channel<Out, In>>,
    /// Whether the last read returned a message. More may be in the channel's own buffer, which `poll` cannot see.
    unread: bool,
    /// The reason that the helper or its channel has given for failing.
    failure: Option<String>,
}

impl<Out: Serialize, In: HelperMessage> Helper<Out, In> {
    /// `inherited` is the [`pid`](Self::pid) from before an upgrade. The exec has closed that process's channel.
    pub fn new(name: &'static str, inherited: Option<Pid>) -> Self {
        let state = inherited.map_or(State::Stopped { not_before: Time::ZERO }, State::stopping);
        Self { name, state, backoff: Backoff::default(), error: None }
    }

    /// Starts, replaces or stops the process, and writes what is queued for it. The daemon calls this in every turn.
    ///
    /// `wanted` is `None` if no helper should run. Otherwise it spells out what a running helper cannot change, such as
    /// its directory and user, and one with another identity is replaced. Returns true if it has started a process.
    pub fn supervise<R: Role>(&mut self, wanted: Option<&str>, role: impl FnOnce() -> R, log: &mut MasterLog) -> bool {
        let now = Time::exact();
        match (&mut self.state, wanted) {
            (State::Running(process), _) if wanted != Some(&process.identity) => {
                self.state = State::stopping(process.pid);
                (self.backoff, self.error) = (Backoff::default(), None);
            }
            (State::Running(process), _) => process.flush(),
            (State::Stopping { pid, kill_at }, _) => {
                if kill_at.take_if(|at| *at <= now).is_some() {
                    send_sigkill(*pid);
                }
            }
            (State::Stopped { .. }, None) => {
                self.state = State::Stopped { not_before: Time::ZERO };
                (self.backoff, self.error) = (Backoff::default(), None);
            }
            (State::Stopped { not_before }, Some(_)) if *not_before > now => {}
            (State::Stopped { .. }, Some(identity)) => match fork(&role()) {
                Ok((pid, channel)) => {
                    let (identity, channel) = (identity.into(), Some(channel));
                    let process = Process { pid, identity, started_at: now, channel, unread: false, failure: None };
                    self.state = State::Running(process);
                    return true;
                }
                Err(error) => self.on_crash(Duration::ZERO, format!("cannot start: {error:#}"), log),
            },
        }
        false
    }

    /// Takes note of a reaped child. Returns false if it was not this helper.
    pub fn on_exit(&mut self, pid: Pid, how: &Result<(), String>, log: &mut MasterLog) -> bool {
        if self.pid() != Some(pid) {
            return false;
        }
        // The helper may have sent its reason just before it exited.
        while self.receive().is_some() {}
        if let State::Running(process) = &mut self.state {
            let why = match process.failure.take() {
                Some(reason) => format!("failed: {reason}"),
                None => how.clone().err().unwrap_or_else(|| "exited".into()),
            };
            let uptime = Time::exact() - process.started_at;
            self.on_crash(uptime, why, log);
        } else {
            self.state = State::Stopped { not_before: Time::exact() };
        }
        true
    }

    fn on_crash(&mut self, uptime: Duration, why: String, log: &mut MasterLog) {
        let pause = self.backoff.on_crash(uptime);
        // A fault that lasts, such as a read-only disk, would otherwise fill the log.
        if pause.is_none() || self.error.as_ref() != Some(&why) {
            log.write(Level::Error, &format!("{} {why}; restarting it", self.name));
        }
        self.state = State::Stopped { not_before: Time::exact() + pause.unwrap_or_default() };
        self.error = Some(why);
    }

    /// Sends what the socket takes, and queues the rest. Without a running helper, the message is dropped.
    pub fn send(&mut self, message: &Out, descriptors: Vec<OwnedFd>) {
        if let State::Running(Process { channel: Some(channel), .. }) = &mut self.state {
            // The next read from a broken channel reports the error.
            _ = channel.send(message, descriptors).and_then(|()| channel.flush());
        }
    }

    /// Returns the helper's next message, if one has arrived. A helper whose channel fails is killed.
    pub fn receive(&mut self) -> Option<(In, Vec<OwnedFd>)> {
        let State::Running(process) = &mut self.state else { return None };
        let received = process.channel.as_mut()?.receive().unwrap_or_else(|error| {
            if error.kind() != ErrorKind::UnexpectedEof {
                process.failure.get_or_insert(error.to_string());
            }
            process.channel = None;
            send_sigkill(process.pid);
            None
        });
        process.unread = received.is_some();
        if let Some(reason) = received.as_ref().and_then(|(message, _)| message.failure()) {
            process.failure = Some(reason.into());
        }
        received
    }

    /// Returns the process id until the process has been reaped.
    pub fn pid(&self) -> Option<Pid> {
        match self.state {
            State::Stopped { .. } => None,
            State::Running(Process { pid, .. }) | State::Stopping { pid, .. } => Some(pid),
        }
    }

    /// Whether [`send`](Self::send) reaches a process.
    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(Process { channel: Some(_), .. }))
    }

    /// Returns why no helper is running although one should.
    pub fn error(&self) -> Option<String> {
        self.error.as_ref().filter(|_| !self.is_running()).map(|why| format!("{} {why}", self.name))
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        let State::Running(Process { channel: Some(channel), .. }) = &self.state else { return None };
        let mut flags = PollFlags::POLLIN;
        flags.set(PollFlags::POLLOUT, channel.has_output());
        Some(PollFd::new(channel.as_fd(), flags))
    }

    /// Returns when the daemon must take its next turn, even without an event.
    pub fn deadline(&self) -> Option<Time> {
        match &self.state {
            State::Stopped { not_before } => (*not_before != Time::ZERO).then_some(*not_before),
            State::Running(process) => process.unread.then_some(Time::ZERO),
            State::Stopping { kill_at, .. } => *kill_at,
        }
    }

    /// Ends the helper and waits for it, so that a server that starts right after this one finds its directory free.
    /// This blocks for up to [`EXIT_GRACE`], so only an exiting master may call it.
    pub fn shut_down(&mut self) {
        let Some(pid) = self.pid() else { return };
        self.state = State::Stopped { not_before: Time::ZERO };
        let deadline = Time::exact() + EXIT_GRACE;
        while waitpid(unistd::Pid::from_raw(pid), Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            if Time::exact() >= deadline {
                return send_sigkill(pid);
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl<Out, In> State<Out, In> {
    fn stopping(pid: Pid) -> Self {
        Self::Stopping { pid, kill_at: Some(Time::exact() + EXIT_GRACE) }
    }
}

impl<Out: Serialize, In: HelperMessage> Process<Out, In> {
    fn flush(&mut self) {
        // The next read from a broken channel reports the error.
        self.channel.iter_mut().for_each(|channel| _ = channel.flush());
    }
}

/// The caller must not have reaped `pid`, or the id may belong to another process.
fn send_sigkill(pid: Pid) {
    _ = kill(unistd::Pid::from_raw(pid), Signal::SIGKILL);
}
