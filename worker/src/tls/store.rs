//! The certificates of all sites. Every handshake looks them up anew, so they can change while a worker runs.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use conf::host_address;
use ipc::Identity;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::CertificateSlot;

/// Finds the slot for a handshake, and the slot that an update from the master is for.
#[derive(Debug, Default)]
pub struct CertificateStore(RwLock<Slots>);

/// The store's tables. They are filled as the config is prepared, and only the slots' contents change later.
#[derive(Debug, Default)]
struct Slots {
    /// By index into `Config::sites`.
    sites: HashMap<usize, SiteSlots>,
    /// The automatic certificates, by their entry of `hosts`.
    managed: HashMap<String, Arc<CertificateSlot>>,
    /// The certificates from files, by the paths of chain and key.
    files: HashMap<(String, String), Arc<CertificateSlot>>,
}

/// The certificates of one site.
#[derive(Debug)]
struct SiteSlots {
    /// The certificate for a client that sends no name, and for all clients if the certificate is from files.
    default: Arc<CertificateSlot>,
    is_managed: bool,
}

impl CertificateStore {
    /// Registers the slot that takes the updates to a pair of files.
    pub fn add_files(&self, cert: &Path, key: &Path, slot: Arc<CertificateSlot>) {
        self.write().files.insert((cert.to_string_lossy().into(), key.to_string_lossy().into()), slot);
    }

    /// Makes a site present the certificate in `slot` to every client.
    pub fn add_site(&self, site: usize, slot: Arc<CertificateSlot>) {
        self.write().sites.insert(site, SiteSlots { default: slot, is_managed: false });
    }

    /// Gives a site an empty slot for the automatic certificate of each of its hosts.
    pub fn add_managed_site(&self, site: usize, hosts: &[String]) {
        let mut slots = self.write();
        for host in hosts {
            slots.managed.entry(host.clone()).or_default();
        }
        // A client that sends no name was given an IP address.
        if let Some(host) = hosts.iter().min_by_key(|host| host_address(host).is_none()) {
            let default = Arc::clone(&slots.managed[host]);
            slots.sites.insert(site, SiteSlots { default, is_managed: true });
        }
    }

    /// Returns what a site presents to a client that asks for `name`, which is in lower case.
    pub fn get(&self, site: usize, name: Option<&str>) -> Option<Arc<CertifiedKey>> {
        self.read().find(site, name)?.get()
    }

    /// Whether the site has automatic certificates.
    pub(super) fn is_managed(&self, site: usize) -> bool {
        self.read().sites.get(&site).is_some_and(|site| site.is_managed)
    }

    /// Returns the slot that [`get`](Self::get) reads.
    pub(super) fn slot(&self, site: usize, name: &str) -> Option<Arc<CertificateSlot>> {
        self.read().find(site, Some(name)).cloned()
    }

    /// Replaces the automatic certificate of a name. `None` ends the wait for the first one.
    pub fn set_managed(&self, name: &str, identity: Option<Identity>) {
        if let Some(slot) = self.read().managed.get(name) {
            identity.map_or_else(|| slot.give_up(), |identity| slot.set(identity));
        }
    }

    pub fn set_files(&self, cert: String, key: String, identity: Identity) {
        if let Some(slot) = self.read().files.get(&(cert, key)) {
            slot.set(identity);
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, Slots> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Slots> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slots {
    /// Finds an automatic certificate as `Hosts::find` finds a site: by the exact name, else by the longest wildcard.
    /// If a name's own order has failed, the wildcard that covers it stands in.
    fn find(&self, site: usize, name: Option<&str>) -> Option<&Arc<CertificateSlot>> {
        let site = self.sites.get(&site)?;
        let by_name = |name: &str| {
            let name = name.strip_suffix('.').unwrap_or(name);
            let by_wildcard = |(dot, _)| self.managed.get(&format!("*{}", &name[dot..]));
            let mut dots = name.match_indices('.');
            match self.managed.get(name) {
                Some(own) if own.is_missing() => dots.next().and_then(by_wildcard).or(Some(own)),
                own => own.or_else(|| dots.find_map(by_wildcard)),
            }
        };
        Some(name.filter(|_| site.is_managed).and_then(by_name).unwrap_or(&site.default))
    }
}

/// The view that rustls has of one site's entries in the store.
#[derive(Debug)]
pub(super) struct SiteCertificate {
    pub store: Arc<CertificateStore>,
    pub site: usize,
}

impl ResolvesServerCert for SiteCertificate {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.store.get(self.site, hello.server_name())
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::Ed25519KeyPair;
    use ipc::Bytes;

    use super::*;

    fn identity(certificate: &str) -> Option<Identity> {
        let key = Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref().to_vec();
        Some(Identity { chain: vec![Bytes(certificate.into())], key: Bytes(key) })
    }

    #[test]
    fn a_name_gets_its_own_certificate_then_the_longest_wildcard_and_no_name_gets_an_address() {
        let (store, hosts) = (CertificateStore::default(), ["a.test", "*.a.test", "*.b.a.test", "10.0.0.1"]);
        store.add_managed_site(0, &hosts.map(String::from));
        hosts.iter().for_each(|host| store.set_managed(host, identity(host)));
        let names = [Some("a.test."), Some("b.a.test"), Some("c.b.a.test"), None];
        assert_eq!(names.map(|name| store.get(0, name).unwrap().cert[0].to_vec()), hosts.map(Vec::from));
    }

    #[test]
    fn a_failure_ends_the_wait_for_a_certificate_but_removes_none() {
        let store = CertificateStore::default();
        store.add_managed_site(0, &["a.test".into()]);
        let slot = store.slot(0, "a.test").unwrap();
        assert!(slot.is_awaited());
        store.set_managed("a.test", None);
        assert!(!slot.is_awaited() && slot.get().is_none());
        store.set_managed("a.test", identity("first"));
        store.set_managed("a.test", None);
        assert_eq!(slot.get().unwrap().cert[0].as_ref(), b"first");
    }
}
