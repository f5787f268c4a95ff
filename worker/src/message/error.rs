//! The error of sending or receiving a head or a body.
//!
//! Each layer above wraps it, to say whose side has failed: `PumpError` (source or sink), `AttemptError` (server or
//! caller) and `UpstreamError` (after all retries). A request that fails ends with a `RequestError`.

use std::{fmt, io};

use crate::{fs::ExtentError, net::Shortage, runtime::JobError};

pub type TransferResult<T = ()> = Result<T, TransferError>;

/// Why a `Source` or a `Sink` has failed. It is one pointer wide, so that results stay small on the hot path.
pub struct TransferError(Box<(Fault, Box<dyn fmt::Display>)>);

/// The kinds of `TransferError` that callers treat differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The peer has sent or taken nothing for too long.
    TimedOut,
    /// The peer has closed the connection before the end of the message.
    CutOff,
    /// The connection has been reset, or has closed under an HTTP/2 stream.
    Reset,
    /// The bytes break their protocol.
    Malformed,
    /// The request body is longer than `max_body`, or the head seems to be longer than the server takes.
    TooLarge,
    /// The server has said that it did not act on the request (RFC 9113 section 8.7).
    Unprocessed,
    /// The file that was being sent cannot be read.
    FileRead,
    /// This worker is short of descriptors, memory or offload threads.
    Overloaded,
    Other,
}

impl TransferError {
    /// `message` is the text for the log.
    #[cold]
    pub fn new(fault: Fault, message: impl fmt::Display + 'static) -> Self {
        Self(Box::new((fault, Box::new(message))))
    }

    pub fn timed_out() -> Self {
        Self::new(Fault::TimedOut, "timed out")
    }

    pub fn malformed(reason: &'static str) -> Self {
        Self::new(Fault::Malformed, reason)
    }

    /// The error for a client that has gone while nothing was being sent to it.
    pub fn abandoned() -> Self {
        Self::new(Fault::Other, "connection aborted")
    }

    pub fn fault(&self) -> Fault {
        self.0.0
    }

    pub fn is_timeout(&self) -> bool {
        self.fault() == Fault::TimedOut
    }

    /// Whether this worker has failed, and not its peer. Such an error does not count against a server's health.
    pub fn is_local(&self) -> bool {
        matches!(self.fault(), Fault::FileRead | Fault::Overloaded)
    }

    /// Whether the connection has closed, as a pooled one may just as a request goes out.
    pub fn is_close(&self) -> bool {
        matches!(self.fault(), Fault::CutOff | Fault::Reset)
    }

    /// Whether the request may be sent again even if its method is not idempotent.
    ///
    /// ECONNREFUSED does not prove that: an open connection ends with it too, if its peer stops answering after an ICMP
    /// "port unreachable".
    pub fn is_safe_to_retry(&self) -> bool {
        self.fault() == Fault::Unprocessed
    }
}

/// Classifies the error of a socket or its TLS session.
impl From<io::Error> for TransferError {
    #[cold]
    fn from(error: io::Error) -> Self {
        let fault = match error.kind() {
            io::ErrorKind::TimedOut => Fault::TimedOut,
            io::ErrorKind::UnexpectedEof => Fault::CutOff,
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Fault::Reset,
            io::ErrorKind::InvalidData => Fault::Malformed,
            _ if error.is_shortage() => Fault::Overloaded,
            _ => Fault::Other,
        };
        Self::new(fault, error)
    }
}

impl From<JobError> for TransferError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Failed(error) => error.into(),
            overloaded => Self::new(Fault::Overloaded, overloaded),
        }
    }
}

impl From<ExtentError> for TransferError {
    fn from(error: ExtentError) -> Self {
        match error {
            ExtentError::File(error) => Self::new(Fault::FileRead, error),
            ExtentError::Socket(error) => error.into(),
            ExtentError::Overloaded(error) => Self::new(Fault::Overloaded, error),
        }
    }
}

impl fmt::Display for TransferError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.1.fmt(f)
    }
}

impl fmt::Debug for TransferError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.fault())
    }
}

const _: () = assert!(size_of::<TransferResult>() == size_of::<usize>());
