//! A dry run of the new binary: it reads the master's state, loads the config and starts a worker, but never listens.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::fd::AsFd,
    path::PathBuf,
    process::Command,
    rc::Rc,
};

use anyhow::{Context, Result, bail};
use ipc::{Time, ToMaster};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd,
};

use super::{UpgradeState, cannot_run, memory_file, read_state, write_state};
use crate::{
    child::{self, ChildChannel, WorkerRole},
    logs,
    shared::SharedState,
    supervisor::Pid,
};

/// The last line that a successful dry run prints. An exit status of 0 alone could come from any program.
const SUCCESS_LINE: &str = "ready to take over";
const MAX_OUTPUT: u64 = 256 << 10;

/// The master's handle on a dry run. Dropping it kills the process if that is still running.
pub struct DryRun {
    binary: PathBuf,
    running: Option<Pid>,
    output: File,
}

impl DryRun {
    pub fn start(state: &UpgradeState<&SharedState>) -> Result<Self> {
        let output = memory_file()?;
        let mut command = Command::new(&state.binary);
        command.args(["take-over", "--rehearse"]).stdin(write_state(state)?);
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        let pid = command.spawn().with_context(|| cannot_run(&state.binary))?.id().cast_signed();
        Ok(Self { binary: state.binary.clone(), running: Some(pid), output })
    }

    /// Returns the dry run's result if `pid`, which has exited, is its process.
    pub fn exited(&mut self, pid: Pid, how: &Result<(), String>) -> Option<Result<(), String>> {
        self.running.take_if(|running| *running == pid)?;
        let mut output = Vec::new();
        _ = self.output.rewind().and_then(|()| (&self.output).take(MAX_OUTPUT).read_to_end(&mut output));
        let output = String::from_utf8_lossy(&output);
        let how = match how {
            Ok(()) if output.trim_end().ends_with(SUCCESS_LINE) => return Some(Ok(())),
            Ok(()) => "does not answer as Turnpike does",
            Err(how) => how,
        };
        Some(Err(format!("{} cannot take over: it {how}\n{output}", self.binary.display()).trim_end().into()))
    }
}

impl Drop for DryRun {
    fn drop(&mut self) {
        if let Some(pid) = self.running {
            _ = kill(unistd::Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

/// Performs the dry run, in the new binary. Returns the line to print.
pub fn dry_run() -> Result<&'static str> {
    let state = read_state(io::stdin())?;
    let loaded = Rc::new(state.source.load()?);
    state.sockets.listeners.check_new_addresses(loaded.config())?;
    state.quic.check_new_addresses(loaded.config())?;
    let logs = logs::open_all(loaded.config())?;

    let title = "worker on trial".into();
    let (pid, mut channel) = child::fork(&WorkerRole {
        title,
        loaded: &loaded,
        listeners: Vec::new(),
        quic_sockets: Vec::new(),
        http3_announced_until: Time::ZERO,
        logs: &logs,
        initial_messages: Vec::new(),
    })?;
    let started = wait_ready(&mut channel);
    let pid = unistd::Pid::from_raw(pid);
    _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
    started.map(|()| SUCCESS_LINE)
}

/// Waits for the trial worker to be ready. Has no timeout, because the master kills a dry run that takes too long.
fn wait_ready(channel: &mut ChildChannel) -> Result<()> {
    loop {
        match channel.receive().context("a new worker died before it was ready")? {
            Some((ToMaster::Ready, _)) => return Ok(()),
            Some((ToMaster::Failed(reason), _)) => bail!("a new worker failed: {reason}"),
            Some(_) => {}
            None => drop(poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)),
        }
    }
}
