//! Scripts that go on working after their response is complete.
//!
//! PHP aborts a script whose write fails, so the connection stays open until `END_REQUEST`. Meanwhile standard output
//! is discarded and standard error is logged.

use std::{cell::Cell, io, rc::Rc, time::Duration};

use super::InFlight;
use crate::{
    log::{SavedSubject, log},
    net::Stream,
    proto::fastcgi::{Decoded, Decoder},
    runtime::{self, Buffer, CountGuard, Event},
};

/// The most scripts that one worker follows for one upstream. Each takes a descriptor.
const MAX_SCRIPTS: usize = 1024;
/// The most output that is discarded. This limit and `MAX_DURATION` end a script that writes forever, since it has no
/// client whose disconnect would.
const MAX_DISCARDED: usize = 16 << 20;
const MAX_DURATION: Duration = Duration::from_secs(3600);
/// How long a script may go on after it has answered HEAD with no length. It may be an endless stream, such as
/// server-sent events. Its output does not show that, since PHP itself discards the body of a response to HEAD.
const MAX_UNWANTED_STREAM: Duration = Duration::from_secs(1);

/// The scripts of one upstream that are being read to their end.
#[derive(Default)]
pub struct BackgroundScripts {
    running: Cell<usize>,
    ended: Event,
}

/// The connection to a script whose response is complete.
pub struct RunningScript {
    pub stream: Stream,
    pub input: Buffer,
    pub decoder: Decoder,
    /// Whether the script may still be producing a body of unknown length, which the response to HEAD has left out.
    pub may_stream: bool,
    /// How long the script may be silent.
    pub timeout: Duration,
    /// The upstream server, as the log names it.
    pub server: String,
    pub request: SavedSubject,
    /// Makes `turnpike drain` wait for the script. It is `None` if the server's name no longer has its address.
    pub _in_flight: Option<InFlight>,
}

impl BackgroundScripts {
    /// Reads the script's remaining records in a task of its own.
    pub fn follow(self: &Rc<Self>, mut script: RunningScript) {
        let background = Rc::clone(self);
        runtime::start(|| async move {
            let _running = CountGuard::new(&background.running, 1).notifying(&background.ended);
            let outcome = match background.running.get() > MAX_SCRIPTS {
                true => Err(format!("{MAX_SCRIPTS} others do so already")),
                false => script.read_to_end().await,
            };
            if let Err(cause) = outcome {
                let RunningScript { server, request, .. } = script;
                log!(
                    Warn,
                    request = &request,
                    "{server}: closed the connection to a script that works on after its response: {cause}"
                );
            }
        });
    }

    /// Waits until no script is left.
    pub async fn idle(&self) {
        self.ended.wait_until(|| self.running.get() == 0).await;
    }
}

impl RunningScript {
    /// Reads records until `END_REQUEST`. The error says why the script was given up.
    async fn read_to_end(&mut self) -> Result<(), String> {
        let deadline = runtime::now() + if self.may_stream { MAX_UNWANTED_STREAM } else { MAX_DURATION };
        let mut discarded = 0;
        while discarded <= MAX_DISCARDED {
            match self.decoder.decode(&self.input)? {
                Decoded::Stdout(count) | Decoded::Skip(count) => {
                    self.input.consume(count);
                    discarded += count;
                }
                Decoded::Stderr(count) => {
                    let message = String::from_utf8_lossy(self.input.take(count));
                    log!(Warn, request = &self.request, "{} says: {}", self.server, message.trim());
                }
                Decoded::End => return Ok(()),
                Decoded::Incomplete => {
                    let until = deadline.min(runtime::now() + self.timeout);
                    match runtime::before(until, self.stream.read(&mut self.input)).await {
                        Ok(1..) => {}
                        Err(error) if error.kind() == io::ErrorKind::TimedOut && !self.may_stream => {
                            let silent = "it was silent for timeouts.upstream";
                            return Err(if until == deadline { "it has run for an hour" } else { silent }.into());
                        }
                        // The responder has closed the connection, or its stream is unwanted. The client loses nothing.
                        Ok(0) | Err(_) => return Ok(()),
                    }
                }
            }
        }
        Err("it has written 16 MiB that belong to no response".into())
    }
}
