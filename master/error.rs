//! Formats errors for the operator.

use std::fmt;

use conf::Report;

/// An error that [`format_error`] has already formatted, perhaps in another process.
#[derive(Debug)]
pub struct FormattedError(pub String);

impl fmt::Display for FormattedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for FormattedError {}

/// Formats an error for the operator, with an `error:` prefix unless it has one.
pub fn format_error(error: anyhow::Error) -> String {
    if error.is::<Report>() || error.is::<FormattedError>() {
        error.to_string().trim_end().to_owned()
    } else {
        format!("error: {error:#}")
    }
}
