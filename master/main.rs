//! The `turnpike` program: its command line, and the master process that owns the listeners and keeps the workers.

mod child;
mod cli;
mod control;
mod daemon;
mod generation;
mod listeners;
mod logs;
mod pid_file;
mod places;
mod safe_path;
mod shared;
mod socket_file;
mod source;
mod status;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod title;
mod upgrade;

use std::{
    io::{self, Write},
    path,
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;

use crate::{
    cli::{Cli, Command, ConfigFile},
    control::Request,
    source::{Loaded, Source, describe},
    supervisor::Job,
};

fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "{}", describe(error));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    let ask = |file: ConfigFile, request| control::ask(&file.path()?, request);
    match command {
        Command::Serve { dir, listen } => {
            daemon::start(Source::Serve { dir: path::absolute(dir)?, listen: listen.address })
        }
        Command::Proxy { upstreams, listen } => daemon::start(Source::Proxy { upstreams, listen: listen.address }),
        Command::Run(file) => daemon::start(Source::File(file.path()?)),
        Command::Check(file) => check(&file),
        Command::Explain { file, method, headers, client, url } => {
            let plan = Box::leak(Box::new(Source::File(file.path()?).load()?.plan));
            print(
                &worker::explain(plan, worker::Question { method, url, headers, client })
                    .map_err(anyhow::Error::msg)?,
            )
        }
        Command::Reload(file) => print(&ask(file, Request::Job(Job::Reload))?),
        Command::Reopen(file) => print(&ask(file, Request::Job(Job::Reopen))?),
        Command::Upgrade(file) => print(&ask(file, Request::Job(Job::Upgrade))?),
        Command::Stop(file) => print(&ask(file, Request::Stop)?),
        Command::Status { file, json: true } => print(&ask(file, Request::Status)?),
        Command::Status { file, json: false } => {
            print(&status::render(&serde_json::from_str(&ask(file, Request::Status)?)?))
        }
        Command::Schema => print(&conf::schema()),
        Command::Manuals { dir } => Ok(cli::write_manuals(&dir)?),
        Command::TakeOver { rehearse: true, .. } => print(upgrade::rehearse()?),
        Command::TakeOver { state, .. } => daemon::resume(upgrade::inherit(state)?),
    }
}

fn check(file: &ConfigFile) -> Result<()> {
    let path = file.path()?;
    let Loaded { warnings, .. } = Source::File(path.clone()).load()?;
    if !warnings.is_empty() {
        _ = writeln!(io::stderr(), "{warnings}");
    }
    print(&format!("{} is valid", path.display()))
}

/// Prints whole lines. A reader that leaves early, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
