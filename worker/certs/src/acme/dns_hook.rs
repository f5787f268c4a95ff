//! Runs `acme.dns_hook`, the operator's program that sets and clears TXT records.

use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::failure::Failure;

/// The hook waits until the record is visible, which takes minutes with some providers.
const TIMEOUT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(20);
/// How many bytes from the end of the hook's output an error quotes.
const MAX_QUOTED: usize = 400;

/// Runs `HOOK ACTION RECORD VALUE`, and waits for it to exit.
pub fn run(hook: &OsStr, action: &str, record: &str, value: &str) -> Result<(), Failure> {
    let cause = match execute(hook, [action, record, value], TIMEOUT) {
        Ok((Some(status), _)) if status.success() => return Ok(()),
        Ok((Some(status), output)) => format!("ended with {status}, and said \"{output}\""),
        Ok((None, output)) => format!("was killed after {TIMEOUT:?}, and said \"{output}\""),
        Err(error) => format!("cannot be run by the user {}: {error}", nix::unistd::geteuid()),
    };
    Err(Failure::outage(format!("`{} {action} {record}` {cause}; check acme.dns_hook", hook.display())))
}

/// Returns the exit status, or `None` after a timeout, and the end of the output.
fn execute(hook: &OsStr, arguments: [&str; 3], timeout: Duration) -> io::Result<(Option<ExitStatus>, String)> {
    let (mut ours, stdout) = io::pipe()?;
    fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let stderr = stdout.try_clone()?;
    let mut command = Command::new(hook);
    command.args(arguments).current_dir("/").process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    let mut child = command.spawn()?;
    let (started, mut output, mut buffer) = (Instant::now(), Vec::new(), vec![0; 64 << 10]);
    // The exit ends the wait, not the end of the output: a process that the hook leaves behind may hold that open.
    let status = loop {
        let status = child.try_wait()?;
        let count = ours.read(&mut buffer).unwrap_or(0);
        output.extend_from_slice(&buffer[..count]);
        output.drain(..output.len().saturating_sub(MAX_QUOTED));
        if status.is_some() {
            break status;
        }
        if started.elapsed() > timeout {
            _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
            child.wait()?;
            break None;
        }
        thread::sleep(POLL);
    };
    Ok((status, String::from_utf8_lossy(&output).split_whitespace().collect::<Vec<_>>().join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, timeout: Duration) -> (Option<ExitStatus>, String) {
        execute("/bin/sh".as_ref(), ["-c", script, "sh"], timeout).unwrap()
    }

    #[test]
    fn only_the_end_of_a_long_output_is_kept() {
        let (status, output) = shell("seq 100000; echo no token >&2; exit 3", TIMEOUT);
        assert!(status.unwrap().code() == Some(3) && output.ends_with("100000 no token") && output.len() <= MAX_QUOTED);
    }

    #[test]
    fn a_hook_that_hangs_is_killed() {
        assert_eq!(shell("sleep 1000", Duration::from_millis(50)).0, None);
    }
}
