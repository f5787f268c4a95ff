//! The graceful end of a connection whose worker drains (RFC 9113 section 6.8).

use std::time::Duration;

use crate::{
    lifecycle::Phase,
    proto::h2::{ErrorCode, Session},
    runtime::{self, Time},
};

/// A new client gets this long to send its first request, since not all would try again after a GOAWAY.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);
/// How long a client has to answer the PING that follows the first GOAWAY.
const PING_GRACE: Duration = Duration::from_secs(1);
/// How long the connection stays open after the final GOAWAY if the client has not answered the PING. A request may be
/// in flight, and REFUSED_STREAM tells the client to retry it, which a close would not.
const REFUSAL_TIME: Duration = Duration::from_secs(5);

/// The stage of a graceful shutdown. The first two stages hold their deadlines.
#[derive(Clone, Copy)]
pub enum Shutdown {
    AwaitsFirstRequest(Time),
    AwaitsPing(Time),
    /// The final GOAWAY has been sent, at this time.
    Refuses(Time),
}

impl Shutdown {
    pub fn begin() -> Self {
        Self::AwaitsFirstRequest(runtime::now() + FIRST_REQUEST_GRACE)
    }

    /// Takes the steps that are due, and sets a timer for the next. The last step is the final GOAWAY.
    pub fn advance(&mut self, session: &Session) {
        if session.protocol().takes_streams() {
            self.send_goaway(session);
        }
        if !session.protocol().takes_streams() && !matches!(self, Self::Refuses(_)) {
            *self = Self::Refuses(runtime::now());
        }
    }

    /// Whether a connection with no stream may close now. If not, the running task is woken once it may.
    pub fn is_complete(self, session: &Session, phase: Phase) -> bool {
        let Self::Refuses(since) = self else { return false };
        session.protocol().is_shutdown_confirmed()
            || phase == Phase::Stopping
            || runtime::poll_until(since + REFUSAL_TIME).is_ready()
    }

    fn send_goaway(&mut self, session: &Session) {
        if let Self::AwaitsFirstRequest(deadline) = *self
            && (session.protocol().has_been_used() || runtime::poll_until(deadline).is_ready())
        {
            session.write(|protocol, out| protocol.announce_shutdown(out));
            *self = Self::AwaitsPing(runtime::now() + PING_GRACE);
        }
        if let Self::AwaitsPing(deadline) = *self
            && runtime::poll_until(deadline).is_ready()
        {
            session.write(|protocol, out| protocol.go_away(ErrorCode::NO_ERROR, out));
        }
    }
}
