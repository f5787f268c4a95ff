//! The account with an authority: read from the store, or registered at the first order.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures_lite::future::block_on;
use instant_acme::{Account, ExternalAccountKey, NewAccount};
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use super::{Acme, call, http::Client};
use crate::{failure::Failure, message::FromHelper};

const FILE: &str = "account.json";
/// Where the previous account is kept when a new one replaces it.
const OLD_FILE: &str = "account.old.json";
/// For this long, all orders share one failure to reach the authority, instead of each waiting for its own.
const FAILURE_SHARED: Duration = Duration::from_secs(1);

/// The contents of `account.json`.
#[derive(Serialize, Deserialize)]
pub struct SavedAccount {
    directory: String,
    url: String,
    /// The account key, in PEM.
    key: String,
    /// The contact that the authority has.
    #[serde(default)]
    email: Option<String>,
}

/// Opens the account once, for all orders.
#[derive(Default)]
pub struct AccountKeeper(Mutex<Option<Result<Account, (Failure, Instant)>>>);

impl AccountKeeper {
    pub fn get(&self, acme: &Acme) -> Result<Account, Failure> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.take_if(|held| held.as_ref().is_err_and(|(_, at)| at.elapsed() > FAILURE_SHARED));
        let opened = held.get_or_insert_with(|| open(acme).map_err(|failure| (failure, Instant::now())));
        opened.clone().map_err(|(failure, _)| failure)
    }

    /// Registers a new account in place of one that the authority does not know, unless another order just has.
    pub fn replace(&self, acme: &Acme, unknown: &Account) -> Result<(), Failure> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(&*held, Some(Ok(account)) if account.key_thumbprint() == unknown.key_thumbprint()) {
            *held = Some(Ok(register(acme)?));
        }
        Ok(())
    }
}

impl SavedAccount {
    /// Parses the file, and its key. Returns `None` if either is damaged.
    pub fn parse(json: &str) -> Option<(Self, KeyPair)> {
        let saved: Self = serde_json::from_str(json).ok()?;
        KeyPair::from_pem(&saved.key).ok().map(|key| (saved, key))
    }

    fn save(&self, acme: &Acme) -> Result<(), Failure> {
        acme.dir.write(FILE, serde_json::to_string_pretty(self).expect("an account has only text") + "\n")
    }
}

fn open(acme: &Acme) -> Result<Account, Failure> {
    let settings = &acme.settings;
    let Some((mut saved, key)) = acme.dir.read(FILE)?.as_deref().and_then(SavedAccount::parse) else {
        return register(acme);
    };
    let builder = Account::builder_with_http(Client::boxed(settings));
    let account =
        block_on(builder.from_parts(saved.url.clone(), key.serialized_der().into(), settings.directory.clone()))?;
    if saved.email != settings.email {
        saved.email = settings.email.clone();
        let contact = contact(acme);
        let updated = call(async || account.update_contacts(contact.as_deref().as_slice()).await);
        // A contact that the authority rejects must not stop renewals.
        if let Err(failure) = updated.map_err(Failure::from).and_then(|()| saved.save(acme)) {
            acme.link.send(&FromHelper::Warning(format!("cannot change the account's e-mail: {}", failure.message)));
        }
    }
    Ok(account)
}

fn register(acme: &Acme) -> Result<Account, Failure> {
    let (settings, contact) = (&acme.settings, contact(acme));
    acme.dir.check_room()?;
    let contact = contact.as_deref();
    let new = NewAccount { contact: contact.as_slice(), terms_of_service_agreed: true, only_return_existing: false };
    let eab = settings.eab.as_ref().map(|(kid, key)| ExternalAccountKey::new(kid.clone(), &key.0));
    let (account, credentials) = call(async || {
        Account::builder_with_http(Client::boxed(settings)).create(&new, settings.directory.clone(), eab.as_ref()).await
    })?;
    acme.dir.read(FILE)?.into_iter().try_for_each(|old| acme.dir.write(OLD_FILE, old))?;
    let (url, key) = (account.id().into(), KeyPair::try_from(credentials.private_key())?.serialize_pem());
    SavedAccount { directory: settings.directory.clone(), url, key, email: settings.email.clone() }.save(acme)?;
    acme.link.send(&FromHelper::Info(format!("registered an account with {}", settings.directory)));
    Ok(account)
}

fn contact(acme: &Acme) -> Option<String> {
    acme.settings.email.as_ref().map(|email| format!("mailto:{email}"))
}
