//! The graceful end of a connection whose worker drains (RFC 9114 section 5.2).

use std::time::Duration;

use crate::{
    lifecycle::Phase,
    proto::h3::Driver,
    runtime::{self, Time},
};

/// A new client gets this long to send its first request, since not all would try again after a GOAWAY.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);
/// How long a client has to acknowledge the first GOAWAY.
const ACK_GRACE: Duration = Duration::from_secs(1);
/// The wait after that acknowledgement, beyond a round trip. The client's HTTP layer may see the GOAWAY later than its
/// QUIC layer, and a request may have been lost and sent again.
const IN_FLIGHT_GRACE: Duration = Duration::from_millis(50);
/// How long a connection stays open after its last response. A client may discard what it has not read when the close
/// comes, so it gets time to close first.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_AT_STOP: Duration = Duration::from_millis(500);

/// The stage of a graceful shutdown. The first three stages hold their deadlines.
#[derive(Clone, Copy)]
pub enum Shutdown {
    AwaitsFirstRequest(Time),
    AwaitsAck(Time),
    AwaitsLateRequests(Time),
    /// The final GOAWAY has been sent, at this time.
    Refuses(Time),
}

impl Shutdown {
    pub fn begin() -> Self {
        Self::AwaitsFirstRequest(runtime::now() + FIRST_REQUEST_GRACE)
    }

    /// Whether new requests must be rejected.
    pub fn refuses(self) -> bool {
        matches!(self, Self::Refuses(_))
    }

    /// Takes the steps that are due, and sets a timer for the next. A retired worker skips to the last.
    pub fn advance(&mut self, driver: &mut Driver, is_retired: bool) {
        let is_over = |deadline| is_retired || runtime::poll_until(deadline).is_ready();
        loop {
            *self = match *self {
                Self::AwaitsFirstRequest(deadline) if driver.has_been_used() || is_over(deadline) => {
                    driver.announce_shutdown();
                    Self::AwaitsAck(runtime::now() + ACK_GRACE)
                }
                Self::AwaitsAck(deadline) if driver.is_goaway_acknowledged() || is_over(deadline) => {
                    let round_trip = driver.session.quic.protocol().rtt();
                    Self::AwaitsLateRequests(deadline.min(runtime::now() + round_trip + IN_FLIGHT_GRACE))
                }
                Self::AwaitsLateRequests(deadline) if is_over(deadline) => {
                    driver.go_away();
                    Self::Refuses(runtime::now())
                }
                _ => return,
            };
        }
    }

    /// Whether an idle connection may close now. If not, the running task is woken once it may.
    pub fn is_complete(self, driver: &Driver, idle_since: Time, phase: Phase) -> bool {
        let Self::Refuses(since) = self else { return false };
        let from = if driver.is_goaway_acknowledged() { idle_since } else { idle_since.max(since) };
        runtime::poll_until(from + if phase == Phase::Stopping { LINGER_AT_STOP } else { LINGER }).is_ready()
    }
}
