//! The content of the logs, and the delivery of their lines.

mod delivery;
mod destinations;
mod errors;
mod formats;
mod requests;

use crate::harness::*;

/// A config with these keys in `[log]`, and one route that says "hello".
fn logging(keys: &str) -> String {
    format!("[log]\n{keys}\n[[site.route]]\nrespond = {{ status = 200, body = 'hello' }}")
}

/// Stops the server, so that its logs are complete.
#[track_caller]
fn stop(server: &mut Server) {
    server.signal(Signal::SIGTERM);
    assert!(server.wait_exit().success());
}

/// The sum of the numbers that follow `word` in a log.
fn sum_after(word: &str, log: &str) -> usize {
    log.split(word).skip(1).map(|rest| rest.split_whitespace().next().unwrap().parse::<usize>().unwrap()).sum()
}
