//! Session tickets, encrypted with keys that the master gives to every worker.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac, rand,
};
use rustls::server::ProducesTickets;

/// A ticket's lifetime in seconds. The master keeps a key for at least this long after its last use.
const LIFETIME: u32 = 12 * 60 * 60;
const SALT_SIZE: usize = 24;

/// The ticket keys of all sites, newest first.
#[derive(Debug, Default)]
pub struct TicketKeys(RwLock<Vec<hmac::Key>>);

impl TicketKeys {
    /// Replaces the keys. The first encrypts new tickets, and all of them decrypt.
    pub fn set(&self, keys: &[[u8; 32]]) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) =
            keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key)).collect();
    }

    fn get(&self) -> RwLockReadGuard<'_, Vec<hmac::Key>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Encrypts and decrypts one site's tickets. A ticket is a random salt, followed by the session under AES-256-GCM.
#[derive(Debug)]
pub(super) struct Ticketer {
    pub keys: Arc<TicketKeys>,
    /// The digest of the site's `client_ca`, or empty. A resumed session shows no certificate, so a ticket must only be
    /// valid under the authorities that it was issued for.
    pub client_ca_digest: Vec<u8>,
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        !self.keys.get().is_empty()
    }

    fn lifetime(&self) -> u32 {
        LIFETIME
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let mut salt = [0; SALT_SIZE];
        rand::fill(&mut salt).ok()?;
        let (key, nonce) = derive(self.keys.get().first()?, &salt)?;
        let mut sealed = session.to_vec();
        key.seal_in_place_append_tag(nonce, Aad::from(&self.client_ca_digest), &mut sealed).ok()?;
        Some([&salt, &sealed[..]].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (salt, sealed) = ticket.split_at_checked(SALT_SIZE)?;
        let open = |key: &hmac::Key| {
            let (key, nonce) = derive(key, salt)?;
            key.open_in_place(nonce, Aad::from(&self.client_ca_digest), &mut sealed.to_vec())
                .ok()
                .map(|session| session.to_vec())
        };
        self.keys.get().iter().find_map(open)
    }
}

/// Derives a key from the ticket's salt. Each ticket thus has its own, so no number of workers and tickets can repeat a
/// nonce.
fn derive(key: &hmac::Key, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
    let key = UnboundKey::new(&AES_256_GCM, hmac::sign(key, salt).as_ref()).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_while_its_key_is_kept() {
        let ticketer = Ticketer { keys: Arc::default(), client_ca_digest: Vec::new() };
        assert!(!ticketer.enabled());
        ticketer.keys.set(&[[1; 32]]);
        let old = ticketer.encrypt(b"session").unwrap();
        ticketer.keys.set(&[[2; 32], [1; 32]]);
        let new = ticketer.encrypt(b"session").unwrap();
        assert_eq!(ticketer.decrypt(&old).unwrap(), b"session");
        ticketer.keys.set(&[[3; 32], [2; 32]]);
        assert_eq!(ticketer.decrypt(&old), None);
        assert_eq!(ticketer.decrypt(&new).unwrap(), b"session");
    }

    #[test]
    fn a_ticket_that_is_changed_cut_or_from_other_rules_does_not_open() {
        let ticketer = Ticketer { keys: Arc::default(), client_ca_digest: vec![7] };
        ticketer.keys.set(&[[1; 32]]);
        let ticket = ticketer.encrypt(b"session").unwrap();
        assert_eq!(Ticketer { keys: Arc::clone(&ticketer.keys), client_ca_digest: Vec::new() }.decrypt(&ticket), None);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!((ticketer.decrypt(&changed), ticketer.decrypt(&ticket[..at])), (None, None));
        }
    }
}
