//! Why a connection ends, and what the client and the error log are told of that.

use std::net::IpAddr;

use quinn_proto::{
    ConnectionClose,
    ConnectionError::{ConnectionClosed, TransportError},
};

use crate::{
    log::log,
    metrics,
    proto::h3::{ConnectionError, Disconnect, ErrorCode},
};

/// Why a connection's task ends.
pub enum End {
    /// The connection has been idle for too long, or must make room for another.
    Expired,
    SlowHandshake,
    /// The client is past `server.max_client_connections`.
    Refused,
    /// The final GOAWAY has left, and all streams are done.
    Drained,
    /// The connection was cut off to keep the worker within its memory.
    Aborted,
    Disconnect(Disconnect),
}

impl From<Disconnect> for End {
    fn from(cause: Disconnect) -> Self {
        Self::Disconnect(cause)
    }
}

impl End {
    /// Returns the code and the reason for CONNECTION_CLOSE.
    pub fn error(&self) -> ConnectionError {
        match self {
            Self::Expired | Self::SlowHandshake | Self::Drained | Self::Disconnect(Disconnect::Lost(_)) => {
                ErrorCode::NO_ERROR.because("")
            }
            Self::Refused => ErrorCode::EXCESSIVE_LOAD.because("the client has too many connections"),
            Self::Aborted => ErrorCode::EXCESSIVE_LOAD.because("the server is short of memory"),
            Self::Disconnect(Disconnect::Violation(error)) => *error,
            Self::Disconnect(Disconnect::Stalled) => ErrorCode::REQUEST_CANCELLED.because("the client takes nothing"),
        }
    }

    /// Writes the error log's line, and counts a failed handshake.
    pub fn log(&self, client: IpAddr, is_handshake: bool) {
        match self {
            // `ClientLimit` logs its own refusals.
            Self::Expired | Self::Drained | Self::Refused => {}
            // The address may be forged, so it must not appear at a level that fail2ban reads.
            Self::SlowHandshake => log!(Debug, "closed a QUIC connection from {client}: its handshake took too long"),
            Self::Aborted => {
                log!(
                    Warn,
                    "closed a connection from {client}: it held the most as server.max_buffer_memory was reached"
                )
            }
            Self::Disconnect(Disconnect::Violation(error)) => {
                log!(Info, kind = error.reason, "closed a connection from {client}: {}", error.reason)
            }
            Self::Disconnect(Disconnect::Stalled) => {
                log!(Info, "closed a connection from {client}: it took nothing for timeouts.send")
            }
            Self::Disconnect(Disconnect::Lost(TransportError(error))) => {
                if is_handshake {
                    metrics::failed_handshake();
                }
                log!(Info, "closed a QUIC connection from {client}: {error}");
            }
            // A client that does not accept the certificate ends this way.
            Self::Disconnect(Disconnect::Lost(ConnectionClosed(close))) if is_handshake && is_tls_alert(close) => {
                metrics::failed_handshake();
                log!(Info, "{client} gave up its QUIC handshake: {}", close.to_string().escape_debug());
            }
            Self::Disconnect(Disconnect::Lost(error)) => {
                log!(Debug, "lost the QUIC connection to {client}: {}", error.to_string().escape_debug())
            }
        }
    }
}

/// TLS alerts have the error codes from 0x100 to 0x1ff (RFC 9001 section 4.8).
fn is_tls_alert(close: &ConnectionClose) -> bool {
    u64::from(close.error_code) >> 8 == 1
}
