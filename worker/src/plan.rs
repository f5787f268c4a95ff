//! What the master prepares for its workers, with its privileges, before it forks.

use conf::{Config, Report};

use crate::net::tls::Tls;

/// A config, with the files that it names read and checked.
pub struct Plan {
    /// The validated config.
    pub config: Config,
    pub(crate) tls: Tls,
}

impl Plan {
    /// Adds what is wrong to `report`, and gives `None` if that holds an error.
    pub fn new(config: Config, report: &mut Report) -> Option<Self> {
        let tls = Tls::load(&config, report);
        (!report.has_errors()).then_some(Self { config, tls })
    }
}
