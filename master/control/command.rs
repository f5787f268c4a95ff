//! The client side of the control socket, used by `turnpike reload` and similar commands.

use std::{
    io::{ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::{MAX_REQUEST, Request, socket};
use crate::{error::FormattedError, supervisor::Outcome};

/// The read timeout. It exceeds the master's own time limit for a job plus that of a job queued before it.
const TIMEOUT: Duration = Duration::from_secs(150);

/// Sends a request to the server that runs on `config_file`, and waits for the outcome.
pub fn send_request(config_file: &Path, request: Request) -> Result<String> {
    let line = serde_json::to_string(&request)? + "\n";
    ensure!(line.len() <= MAX_REQUEST, "the command's arguments are longer than {} KiB", MAX_REQUEST >> 10);
    let mut master = connect(config_file)?;
    master.set_read_timeout((!request.is_open_ended()).then_some(TIMEOUT))?;
    let mut answer = Vec::new();
    master
        .write_all(line.as_bytes())
        .and_then(|()| master.read_to_end(&mut answer))
        .context("the server did not answer")?;
    let outcome: Outcome = serde_json::from_slice(&answer).ok().context("the server went away without an answer")?;
    Ok(outcome.map_err(FormattedError)?)
}

fn connect(config_file: &Path) -> Result<UnixStream> {
    let loaded = conf::load(config_file);
    let configured = loaded.as_ref().ok().and_then(|(config, _)| config.server.control_socket.clone());
    for path in configured.map(|file| file.path).into_iter().chain(socket::candidates(config_file)) {
        match UnixStream::connect(&path) {
            Ok(master) => return Ok(master),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only the user who started the server may use its control socket, {}", path.display())
            }
            Err(error) => bail!("cannot reach the control socket {}: {error}", path.display()),
        }
    }
    let absent = format!("no server is running on {}, or another user started it", config_file.display());
    match loaded {
        Ok(_) => bail!(absent),
        Err(report) => bail!(FormattedError(format!("{}\nerror: {absent}", report.to_string().trim_end()))),
    }
}
