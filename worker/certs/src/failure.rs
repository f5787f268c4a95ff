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

    /// Joins this failure to earlier ones of the same attempt. A refusal among those still counts against the
    /// authority's limits.
    pub fn after(self, earlier: Vec<Self>) -> Self {
        let was_refused = self.kind == FailureKind::Outage && earlier.iter().any(|it| it.kind == FailureKind::Refusal);
        let messages: Vec<_> = earlier.into_iter().map(|it| it.message).chain([self.message]).collect();
        Self { kind: if was_refused { FailureKind::Refusal } else { self.kind }, message: messages.join(". "), ..self }
    }
}

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Self {
        Self::outage(format!("cannot make a key or certificate: {error}"))
    }
}
