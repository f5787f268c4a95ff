//! The error of work that runs in the offload pool.

use std::{error::Error, fmt, io};

/// Why an offload job has failed: it could not run, or it ran and returned an error.
#[derive(Debug)]
pub enum JobError {
    /// The worker has no capacity for the job now. The text says which limit was reached.
    Overloaded(String),
    Failed(io::Error),
}

impl JobError {
    pub fn is_permission_denied(&self) -> bool {
        matches!(self, Self::Failed(error) if error.kind() == io::ErrorKind::PermissionDenied)
    }
}

impl From<io::Error> for JobError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// Each task that waits for a shared job gets a copy.
impl Clone for JobError {
    fn clone(&self) -> Self {
        match self {
            Self::Overloaded(limit) => Self::Overloaded(limit.clone()),
            Self::Failed(error) => Self::Failed(match error.raw_os_error() {
                Some(code) => io::Error::from_raw_os_error(code),
                None => io::Error::new(error.kind(), error.to_string()),
            }),
        }
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overloaded(limit) => f.write_str(limit),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl Error for JobError {}
