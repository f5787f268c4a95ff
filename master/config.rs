//! Loads and checks the config, without changing anything on the machine.

use std::{fmt, path::PathBuf};

use conf::{Config, Diagnostic, Report, Symlinks};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use worker::Prepared;

use crate::{
    account::Account,
    certificate_store, check, logs,
    quick_site::{self, Https},
    sandbox,
};

/// Where the config comes from: a file, or the arguments of `turnpike serve` or `turnpike proxy`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigSource {
    File(PathBuf),
    Serve {
        dir: PathBuf,
        listen: String,
        #[serde(default)]
        https: Option<Https>,
    },
    Proxy {
        upstreams: Vec<String>,
        listen: String,
        #[serde(default)]
        https: Option<Https>,
    },
}

/// A config that has passed every check.
pub struct LoadedConfig {
    pub prepared: Prepared,
    /// The user that workers switch to. `None` keeps the master's.
    pub account: Option<Account>,
    /// The user that the certificate helper switches to. `None` keeps the master's.
    pub certs_account: Option<Account>,
    /// Whether the workers will lack the sandbox that the config asks for.
    pub sandbox_missing: bool,
    /// The formatted warnings, or an empty string.
    pub warnings: String,
}

impl LoadedConfig {
    pub fn config(&self) -> &Config {
        &self.prepared.config
    }
}

impl ConfigSource {
    pub fn load(&self) -> Result<LoadedConfig, Report> {
        let (config, mut report) = match self {
            Self::File(path) => conf::load(path),
            Self::Serve { dir, listen, https } => {
                let symlinks = if geteuid().is_root() { Symlinks::Inside } else { Symlinks::Follow };
                conf::serve(dir, quick_site::site(listen, https.as_ref()), symlinks)
            }
            Self::Proxy { upstreams, listen, https } => {
                conf::proxy(upstreams, quick_site::site(listen, https.as_ref()))
            }
        }?;
        let account = self.account(&config, &mut report);
        let certs_account = certificate_store::helper_account(&config, account.as_ref());
        report.extend(config.lints());
        report.extend(check::cache_dir(&config, account.as_ref()));
        report.extend(check::certificates(&config, certs_account.as_ref()));
        report.extend(logs::check(&config).chain(check::paths(&config)));
        let sandbox_missing = sandbox::is_missing(&config.server);
        if sandbox_missing {
            let message = "this kernel offers no Landlock, so the workers run without a sandbox";
            let hint = "add landlock to the kernel's lsm= list, or set server.sandbox = false to go without";
            report.push(config.warning(conf::Origin::default(), message).hint(hint));
        }
        let as_worker = || account.as_ref().map(Account::impersonate).transpose();
        match Prepared::new(config, &mut report, as_worker) {
            Some(prepared) => {
                Ok(LoadedConfig { prepared, account, certs_account, sandbox_missing, warnings: report.to_string() })
            }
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
            // `serve` keeps its caller's user, to show what the caller can read. As root it follows no link out of its
            // directory.
            None if !geteuid().is_root() || matches!(self, Self::Serve { .. }) => None,
            None => Account::default_for_root().or_else(|| {
                report.push(config.warning(origin, "the workers run as root: this user namespace has no other user"));
                None
            }),
        };
        let denials = check::permissions(config, account.as_ref());
        // `proxy` falls back to root, because it has no config in which to name another user, and it serves no file.
        if matches!(self, Self::Proxy { .. }) && denials.iter().any(Diagnostic::is_error) {
            let message = "the workers run as root: the default user cannot use a socket or the temporary directory";
            report.push(config.warning(origin, message).hint("start as a user who can"));
            return None;
        }
        report.extend(denials);
        account
    }
}

impl fmt::Display for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::Serve { dir: path, .. } => path.display().fmt(f),
            Self::Proxy { upstreams, .. } => upstreams.join(", ").fmt(f),
        }
    }
}
