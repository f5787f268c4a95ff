//! The `turnpike` program: its command line, and the master process that owns the listeners and supervises the workers.

mod account;
mod certificate_store;
mod certs_command;
mod check;
mod child;
mod cli;
mod config;
mod control;
mod daemon;
mod error;
mod file_meta;
mod generation;
mod inherited_fds;
mod listeners;
mod logs;
mod pid_file;
mod quick_site;
mod safe_path;
mod sandbox;
mod shared;
mod signals;
mod socket_file;
mod sockets;
mod status;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod title;
mod upgrade;

use std::{
    io::{self, Write},
    path::{self, Path},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;

use crate::{
    cli::{Cli, Command, ConfigFile},
    config::{ConfigSource, LoadedConfig},
    control::Request,
    error::format_error,
    supervisor::Job,
};

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    sys::use_only_builtin_name_services();
    match execute(Cli::parse().command) {
        Ok(code) => code,
        Err(error) => {
            _ = writeln!(io::stderr(), "{}", format_error(error));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<ExitCode> {
    let send = |file: ConfigFile, request| control::send_request(&file.path()?, request);
    let outcome = match command {
        Command::Serve { dir, listen } => {
            let (listen, https) = quick_site::choose(listen)?;
            daemon::start(ConfigSource::Serve { dir: path::absolute(dir)?, listen, https })
        }
        Command::Proxy { upstreams, listen } => {
            let (listen, https) = quick_site::choose(listen)?;
            daemon::start(ConfigSource::Proxy { upstreams, listen, https })
        }
        Command::Run(file) => daemon::start(ConfigSource::File(file.path()?)),
        Command::Check(file) => check(&file),
        Command::Explain { file, method, headers, client, url } => {
            let prepared = Box::leak(Box::new(ConfigSource::File(file.path()?).load()?.prepared));
            print(
                &worker::explain(prepared, worker::Question { method, url, headers, client })
                    .map_err(anyhow::Error::msg)?,
            )
        }
        Command::Reload(file) => print(&send(file, Request::Job(Job::Reload))?),
        Command::Reopen(file) => print(&send(file, Request::Job(Job::Reopen))?),
        Command::Upgrade(file) => print(&send(file, Request::Job(Job::Upgrade))?),
        Command::Stop(file) => print(&send(file, Request::Stop)?),
        Command::Drain { backend, timeout } => {
            let timeout_ms = conf::argument::duration("--timeout", &timeout)?.as_millis() as u64;
            let request = Request::Drain { address: backend.address()?, timeout_ms };
            print(&send(backend.file, request)?)
        }
        Command::Undrain(backend) => {
            let request = Request::Undrain { address: backend.address()? };
            print(&send(backend.file, request)?)
        }
        Command::Status { file, json: true } => print(&send(file, Request::Status)?),
        Command::Status { file, json: false } => {
            print(&status::render(&serde_json::from_str(&send(file, Request::Status)?)?))
        }
        Command::Certs(arguments) => print(&certs_command::run(arguments)?),
        Command::Purge { file, what } => print(&send(file, Request::Purge(what.into_purges()))?),
        Command::Import { file } => return import(&file),
        Command::Schema => print(&conf::schema()),
        Command::Manuals { dir } => Ok(cli::write_manuals(&dir)?),
        Command::TakeOver { dry_run: true, .. } => print(upgrade::dry_run()?),
        Command::TakeOver { state, .. } => daemon::take_over(upgrade::inherit(state)?),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

fn import(file: &Path) -> Result<ExitCode> {
    const NEEDS_OPERATOR: u8 = 3;
    let import = if file == "-" { import::import("stdin".as_ref(), io::stdin()) } else { import::import_file(file) }?;
    print(&import.toml)?;
    _ = write!(io::stderr(), "{}", import.report);
    Ok(if import.is_complete { ExitCode::SUCCESS } else { NEEDS_OPERATOR.into() })
}

fn check(file: &ConfigFile) -> Result<()> {
    let path = file.path()?;
    let LoadedConfig { warnings, .. } = ConfigSource::File(path.clone()).load()?;
    if !warnings.is_empty() {
        _ = writeln!(io::stderr(), "{warnings}");
    }
    print(&format!("{} is valid", path.display()))
}

/// Prints `text` with a final newline. EPIPE, as from `turnpike status | head`, is not an error.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
