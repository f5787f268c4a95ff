//! A trial of the new binary: it reads the master's state, loads the config and starts a worker, but never listens.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::fd::AsFd,
    path::PathBuf,
    process::Command,
    rc::Rc,
};

use anyhow::{Context, Result, bail};
use ipc::ToMaster;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd,
};

use super::{State, cannot_run, memory_file, restore, save};
use crate::{
    child::{Child, Link},
    logs,
    shared::Shared,
    supervisor::Pid,
};

/// What a rehearsal that went well prints last. An exit status of 0 could come from any program.
const CONSENT: &str = "ready to take over";
const MAX_OUTPUT: u64 = 256 << 10;

/// The master's side. Dropping it kills a rehearsal that has not ended.
pub struct Rehearsal {
    binary: PathBuf,
    running: Option<Pid>,
    output: File,
}

impl Rehearsal {
    pub fn start(state: &State<&Shared>) -> Result<Self> {
        let output = memory_file()?;
        let mut command = Command::new(&state.binary);
        command.args(["take-over", "--rehearse"]).stdin(save(state)?);
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        let pid = command.spawn().with_context(|| cannot_run(&state.binary))?.id().cast_signed();
        Ok(Self { binary: state.binary.clone(), running: Some(pid), output })
    }

    /// The outcome, if the process that has ended is this one.
    pub fn ended(&mut self, pid: Pid, how: &Result<(), String>) -> Option<Result<(), String>> {
        self.running.take_if(|running| *running == pid)?;
        let mut output = Vec::new();
        _ = self.output.rewind().and_then(|()| (&self.output).take(MAX_OUTPUT).read_to_end(&mut output));
        let output = String::from_utf8_lossy(&output);
        let how = match how {
            Ok(()) if output.trim_end().ends_with(CONSENT) => return Some(Ok(())),
            Ok(()) => "does not answer as Turnpike does",
            Err(how) => how,
        };
        Some(Err(format!("{} cannot take over: it {how}\n{output}", self.binary.display()).trim_end().into()))
    }
}

impl Drop for Rehearsal {
    fn drop(&mut self) {
        if let Some(pid) = self.running {
            _ = kill(unistd::Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

/// The new binary's side. Returns what to print.
pub fn rehearse() -> Result<&'static str> {
    let state = restore(io::stdin())?;
    let loaded = Rc::new(state.source.load()?);
    state.presence.listeners.admit(&loaded.plan.config)?;
    let logs = logs::open_all(&loaded.plan.config)?;

    let title = "worker on trial".into();
    let (pid, mut link) =
        Child { title, loaded: &loaded, listeners: Vec::new(), logs: &logs, greeting: Vec::new() }.fork()?;
    let started = wait_ready(&mut link);
    let pid = unistd::Pid::from_raw(pid);
    _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
    started.map(|()| CONSENT)
}

/// The master limits how long this takes.
fn wait_ready(link: &mut Link) -> Result<()> {
    loop {
        match link.receive().context("a new worker died before it was ready")? {
            Some((ToMaster::Ready, _)) => return Ok(()),
            Some((ToMaster::Failed(reason), _)) => bail!("a new worker failed: {reason}"),
            Some(_) => {}
            None => drop(poll(&mut [PollFd::new(link.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)),
        }
    }
}
