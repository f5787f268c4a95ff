//! Why an attempt to get a certificate has failed, and so how long to wait before the next.

use std::fmt::Display;

/// A failed attempt.
#[derive(Debug, Clone)]
pub struct Failure {
    pub kind: FailureKind,
    /// What has happened, and what the operator should check.
    pub message: String,
    /// The seconds that the authority has asked us to wait.
    pub retry_after: Option<i64>,
}

/// What a failure says about the next attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The authority, the disk or the hook was not available. A retry costs nothing against a rate limit.
    Outage,
    /// The authority has said no. It counts refusals, so retries must be rare.
    Refusal,
    /// A rate limit has been reached, which no change to the config lifts.
    RateLimit,
    /// The authority does not know the account, so a new one must be registered.
    UnknownAccount,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), retry_after: None }
    }

    pub fn outage(message: impl Display) -> Self {
        Self::new(FailureKind::Outage, message)
    }

    pub fn refusal(message: impl Display) -> Self {
        Self::new(FailureKind::Refusal, message)
    }
}

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Self {
        Self::outage(format!("cannot make a key or certificate: {error}"))
    }
}
