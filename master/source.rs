//! Where the config comes from, and loading it as far as that changes nothing on the machine.

use std::{fmt, path::PathBuf};

use conf::Report;
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use worker::Plan;

use crate::{child::Account, logs, places};

/// What the server was started on.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    File(PathBuf),
    Serve { dir: PathBuf, listen: String },
    Proxy { upstreams: Vec<String>, listen: String },
}

/// A config that has passed every check.
pub struct Loaded {
    pub plan: Plan,
    /// Whom the workers become.
    pub account: Option<Account>,
    /// As the operator reads them; empty if there are none.
    pub warnings: String,
}

impl Source {
    pub fn load(&self) -> Result<Loaded, Report> {
        let (config, mut report) = match self {
            Self::File(path) => conf::load(path),
            Self::Serve { dir, listen } => conf::serve(dir, listen),
            Self::Proxy { upstreams, listen } => conf::proxy(upstreams, listen),
        }?;
        let account = config.server.user.as_deref().map(Account::find).transpose();
        let origin = config.server.user_origin;
        match account.as_ref().map(|account| account.as_ref().map_or(geteuid(), |account| account.uid)) {
            Err(error) => report.push(config.error(origin, format!("{error:#}"))),
            Ok(uid) if uid.is_root() && matches!(self, Self::File(_)) => {
                report.push(config.warning(origin, "the workers run as root; set server.user to an unprivileged user"));
            }
            Ok(_) => {}
        }
        report.extend(logs::check(&config).chain(places::check(&config)));
        let as_worker = || account.iter().flatten().next().map(Account::borrow_rights).transpose();
        match (Plan::new(config, &mut report, as_worker), account) {
            (Some(plan), Ok(account)) => Ok(Loaded { plan, account, warnings: report.to_string() }),
            _ => Err(report),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::Serve { dir: path, .. } => path.display().fmt(f),
            Self::Proxy { upstreams, .. } => upstreams.join(", ").fmt(f),
        }
    }
}

/// A failure that [`describe`] has put in words already, perhaps in another process.
#[derive(Debug)]
pub struct Described(pub String);

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Described {}

/// A failure as the operator reads it.
pub fn describe(error: anyhow::Error) -> String {
    if error.is::<Report>() || error.is::<Described>() {
        error.to_string().trim_end().to_owned()
    } else {
        format!("error: {error:#}")
    }
}
