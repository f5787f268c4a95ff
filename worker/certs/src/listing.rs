//! Reads the store for `turnpike certs`, without a running helper and without writing.

use std::path::Path;

use conf::{Config, Issuer};
use ipc::metrics::CertificateStatus;

use crate::{
    entry::Entry,
    local::ROOT_FILE,
    store::{Dir, check_version},
};

/// Returns the state of each automatic certificate of `config`. Without a config, returns all that the store has.
pub fn list(store: &Path, config: Option<&Config>) -> Result<Vec<CertificateStatus>, String> {
    let store = open(store)?;
    let status = |authority: &Dir, name: &str, issuer| Entry::load(authority, name, issuer).0.status();
    let local = store.local_authority();
    let Some(config) = config else {
        let authorities = store.acme_authorities().into_iter().map(|dir| (dir, Issuer::Acme));
        let all = authorities.chain([(local, Issuer::Local)]);
        return Ok(all
            .flat_map(|(dir, issuer)| dir.names().into_iter().map(move |name| status(&dir, &name, issuer)))
            .collect());
    };
    let acme = store.acme_authority(&config.acme.directory);
    let of_name =
        |(name, &issuer): (&String, _)| status(if issuer == Issuer::Acme { &acme } else { &local }, name, issuer);
    Ok(config.managed_names.iter().map(of_name).collect())
}

/// Returns the certificate of the local authority in PEM, without its key. `None` if there is no authority yet.
pub fn local_root(store: &Path) -> Result<Option<String>, String> {
    let dir = open(store)?.local_authority();
    let Some(pem) = dir.read(ROOT_FILE).map_err(|failure| failure.message)? else { return Ok(None) };
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let body = pem.split_once(begin).and_then(|(_, rest)| rest.split_once(end));
    body.map(|(body, _)| Some(format!("{begin}{body}{end}\n"))).ok_or(format!("{} is damaged", dir.show(ROOT_FILE)))
}

fn open(store: &Path) -> Result<Dir, String> {
    match store.read_dir() {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(format!("cannot read {}: {error}; run this as the user who starts the server", store.display()))
        }
        _ => check_version(store)
            .map(|()| Dir::new(store, store))
            .map_err(|cause| format!("{} {cause}", store.display())),
    }
}
