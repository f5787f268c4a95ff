//! `turnpike certs`. It asks the running server, and reads the store itself if there is none.

use std::{
    net::Ipv6Addr,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Error, Result};
use conf::Config;
use ipc::metrics::{CertificateStatus, Totals};

use crate::{
    cli::{CertsArguments, DEFAULT_CONFIG},
    config::ConfigSource,
    control::{Request, send_request},
    status,
};

/// Returns the text to print.
pub fn run(arguments: CertsArguments) -> Result<String> {
    let file = path::absolute(arguments.config.as_deref().unwrap_or(DEFAULT_CONFIG.as_ref()))?;
    if let Some(name) = &arguments.renew {
        return send_request(&file, Request::RenewCertificate(as_host(name)));
    }
    if arguments.root {
        let store = locate(&arguments, &file)?.0;
        let advice = "a server creates it for its first local name; give that server's --config or --state-dir";
        let root = certs::local_root(&store).map_err(Error::msg)?;
        return root.with_context(|| format!("{} has no local authority yet: {advice}", store.display()));
    }
    let all = list(&arguments, &file)?;
    Ok(match () {
        () if arguments.json => serde_json::to_string(&all)?,
        () if all.is_empty() => "there are no certificates".into(),
        () => status::certificates(&all, certs::unix_now()),
    })
}

fn list(arguments: &CertsArguments, file: &Path) -> Result<Vec<CertificateStatus>> {
    // With no --config, the certificates may be those of `serve` or `proxy`, which no config names.
    let is_meant = |is_empty: bool| arguments.config.is_some() || !is_empty;
    if arguments.state_dir.is_none()
        && let Ok(json) = send_request(file, Request::Status)
        && let Totals { certificates, .. } = serde_json::from_str(&json)?
        && is_meant(certificates.is_empty())
    {
        return Ok(certificates);
    }
    let (store, config) = locate(arguments, file)?;
    let of_config = config.as_ref().filter(|config| is_meant(config.managed_names.is_empty()));
    let mut all = certs::list(&store, of_config).map_err(Error::msg)?;
    if let Some(Ok(loaded)) = config.map(|_| ConfigSource::File(file.into()).load()) {
        all.extend(loaded.prepared.certificate_files().iter().map(|files| files.status()));
    }
    Ok(all)
}

/// Finds the store, and the config that names it if there is one.
fn locate(arguments: &CertsArguments, file: &Path) -> Result<(PathBuf, Option<Config>)> {
    let config = match (&arguments.state_dir, &arguments.config) {
        (Some(_), _) => None,
        (None, Some(_)) => Some(conf::load(file)?.0),
        (None, None) => conf::load(file).ok().map(|(config, _)| config),
    };
    let configured = config.as_ref().and_then(|config| Some(config.server.state_dir.as_ref()?.path.clone()));
    let state_dir = arguments.state_dir.clone().or(configured).or_else(conf::default_state_dir);
    Ok((state_dir.context("this user has no home; give --state-dir")?.join(conf::CERTIFICATE_STORE), config))
}

/// Spells a name as the config's model does.
fn as_host(name: &str) -> String {
    let name = name.trim().trim_end_matches('.').to_ascii_lowercase();
    name.trim_matches(['[', ']']).parse::<Ipv6Addr>().map_or(name, |address| format!("[{address}]"))
}
