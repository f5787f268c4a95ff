//! Where the config comes from, and loading it as far as that changes nothing on the machine.

use std::{fmt, path::PathBuf};

use conf::{Config, Diagnostic, Report, Symlinks};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use worker::Prepared;

use crate::{
    child::{Account, rights, sandbox},
    logs, places,
};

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
    pub plan: Prepared,
    /// Whom the workers become.
    pub account: Option<Account>,
    /// Whether the workers will lack the sandbox that the config asks for.
    pub sandbox_missing: bool,
    /// As the operator reads them; empty if there are none.
    pub warnings: String,
}

impl Source {
    pub fn load(&self) -> Result<Loaded, Report> {
        let (config, mut report) = match self {
            Self::File(path) => conf::load(path),
            Self::Serve { dir, listen } => {
                conf::serve(dir, listen, if geteuid().is_root() { Symlinks::Inside } else { Symlinks::Follow })
            }
            Self::Proxy { upstreams, listen } => conf::proxy(upstreams, listen),
        }?;
        let account = self.account(&config, &mut report);
        report.extend(config.lints());
        report.extend(logs::check(&config).chain(places::check(&config)));
        let sandbox_missing = sandbox::is_missing(&config.server);
        if sandbox_missing {
            let message = "this kernel offers no Landlock, so the workers run without a sandbox";
            let hint = "add landlock to the kernel's lsm= list, or set server.sandbox = false to go without";
            report.push(config.warning(conf::Origin::default(), message).hint(hint));
        }
        let as_worker = || account.as_ref().map(Account::borrow_rights).transpose();
        match Prepared::new(config, &mut report, as_worker) {
            Some(plan) => Ok(Loaded { plan, account, sandbox_missing, warnings: report.to_string() }),
            None => Err(report),
        }
    }

    /// Chooses the workers' user, and reports what that user cannot use. `None` keeps the master's user.
    fn account(&self, config: &Config, report: &mut Report) -> Option<Account> {
        let origin = config.server.user_origin;
        let account = match &config.server.user {
            Some(name) => Some(
                Account::find(name).map_err(|error| report.push(config.error(origin, format!("{error:#}")))).ok()?,
            ),
            // `serve` shows what its caller can read. As root it follows no link out of its directory.
            None if !geteuid().is_root() || matches!(self, Self::Serve { .. }) => None,
            None => Account::default_for_root().or_else(|| {
                report.push(config.warning(origin, "the workers run as root: this user namespace has no other user"));
                None
            }),
        };
        let denials = rights::check(config, account.as_ref());
        // `proxy` has no config to name another user in, and serves no file.
        if matches!(self, Self::Proxy { .. }) && denials.iter().any(Diagnostic::is_error) {
            let message = "the workers run as root: the default user cannot use a socket or the temporary directory";
            report.push(config.warning(origin, message).hint("start as a user who can"));
            return None;
        }
        report.extend(denials);
        account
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
