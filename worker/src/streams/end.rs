//! The ways in which a TCP stream or a UDP flow ends, as logs and metrics name them.

use crate::message::Status;

/// Why a session has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// Both sides have closed, or a flow has had its `responses`.
    Closed,
    ClientReset,
    UpstreamReset,
    /// Nothing has moved for `timeouts.tunnel`.
    Idle,
    /// A side has taken nothing for `timeouts.send` or `timeouts.upstream`.
    Stalled,
    /// An idle flow has made room for a new one.
    Evicted,
    /// The worker has exited while the session was idle.
    Stopped,
    /// The worker has dropped bytes in flight, as it exited or ran short of memory.
    CutOff,
    /// A reload has removed the stream. Or a flow's backend has left its upstream, or fails its health checks.
    Removed,
    /// `allow` or `deny` has refused the client.
    Denied,
    /// The client is past `concurrency_limit`.
    Limited,
    /// The TLS handshake with the client has failed.
    Handshake,
    /// No backend could be reached.
    NoUpstream,
    /// There is no room for another flow.
    Full,
}

impl End {
    /// Returns the HTTP status with the nearest meaning, as nginx logs one for its streams. Whatever has reached a
    /// backend gets 200.
    pub fn status(self) -> Status {
        match self {
            Self::Handshake => Status::BAD_REQUEST,
            Self::Denied => Status::FORBIDDEN,
            Self::Limited => Status::TOO_MANY_REQUESTS,
            Self::NoUpstream => Status::BAD_GATEWAY,
            Self::Full => Status::SERVICE_UNAVAILABLE,
            _ => Status::OK,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::ClientReset => "client_reset",
            Self::UpstreamReset => "upstream_reset",
            Self::Idle => "idle",
            Self::Stalled => "stalled",
            Self::Evicted => "evicted",
            Self::Stopped => "stopped",
            Self::CutOff => "cut_off",
            Self::Removed => "removed",
            Self::Denied => "denied",
            Self::Limited => "limited",
            Self::Handshake => "handshake_failed",
            Self::NoUpstream => "no_upstream",
            Self::Full => "full",
        }
    }
}
