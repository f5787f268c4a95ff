//! Where the config comes from, and loading it as far as that changes nothing on the machine.

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use conf::{Config, LogTarget, Report};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use worker::Plan;

use crate::child::Account;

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
    pub fn load(&self) -> Result<Loaded> {
        let (config, mut report) = match self {
            Self::File(path) => conf::load(path),
            Self::Serve { dir, listen } => conf::serve(dir, listen),
            Self::Proxy { upstreams, listen } => conf::proxy(upstreams, listen),
        }?;
        let account = config.server.user.as_deref().map(Account::find).transpose();
        let logs = check_log_files(&config);
        let plan = Plan::new(config, &mut report);

        let mut said: Vec<_> = (!report.is_empty()).then(|| describe(report.into())).into_iter().collect();
        match (plan, account, logs) {
            (Some(plan), Ok(account), Ok(())) => {
                if matches!(self, Self::File(_)) && account.as_ref().map_or(geteuid(), |account| account.uid).is_root()
                {
                    said.push("warning: the workers run as root; set server.user to an unprivileged user".into());
                }
                Ok(Loaded { plan, account, warnings: said.join("\n") })
            }
            (_, account, logs) => {
                said.extend([account.err(), logs.err()].into_iter().flatten().map(describe));
                Err(Described(said.join("\n")).into())
            }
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

/// Creates nothing: a log file that `sudo turnpike check` had made could lock the server out.
fn check_log_files(config: &Config) -> Result<()> {
    for target in &config.log.targets {
        let LogTarget::File(path) = target else { continue };
        ensure!(!path.is_dir(), "the log file {} is a directory", path.display());
        let missing = path.parent().is_some_and(|dir| matches!(dir.try_exists(), Ok(false)));
        ensure!(!missing, "cannot open the log file {}: its directory does not exist", path.display());
    }
    Ok(())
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
