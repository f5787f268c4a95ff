//! Reads and checks the certificates and keys that a config names. The master does this, before it forks.

mod authorities;

use std::{collections::HashMap, path::Path, sync::Arc};

use conf::{
    CertificateSource, Config, FileRef, Protocol, Report, Site, Upstream, UpstreamTls, host_address, is_private,
};
use ipc::Bytes;
use rustls::{
    NamedGroup, SupportedCipherSuite,
    crypto::{CryptoProvider, aws_lc_rs::default_provider},
    pki_types::CertificateDer,
    sign::CertifiedKey,
};

use super::{
    certificate_files::{self, CertificateFiles},
    pem::FileError,
};
use crate::tls::{
    Acceptor, CertificateSlot, ClientCa, Connector, Tls, Trust,
    certificate::{self, Certificate},
};

/// A message names at most this many hosts.
const MAX_NAMED: usize = 8;

/// The TLS configuration, and what the master keeps current of it.
pub struct Loaded {
    pub tls: Tls,
    pub files: Vec<CertificateFiles>,
    /// The certificates in `acme.ca`.
    pub acme_roots: Vec<Bytes>,
}

/// Builds the TLS configuration, and adds any problems to `report`. After an error, the result must not be used.
pub fn load(config: &Config, report: &mut Report) -> Loaded {
    let mut provider = default_provider();
    // Prefer AES-128, which is as safe as the other ciphers and the cheapest.
    provider.cipher_suites.sort_by_key(|suite| !is_aes_128(suite));
    // Put P-384 last, since it costs several times as much as the other curves.
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    let mut loader =
        Loader { config, report, provider: Arc::new(provider), known: LoadedFiles::default(), files: Vec::new() };
    let tls = Tls::default();
    let mut sites: Vec<_> = (0..config.sites.len()).map(|index| loader.acceptor(index, &tls)).collect();
    for (acceptor, stream) in
        sites.iter_mut().zip(&config.sites).filter_map(|(it, site)| it.as_mut().zip(site.stream.as_ref()))
    {
        acceptor.set_alpn(&stream.alpn);
    }
    let upstreams = config.upstreams.iter().map(|upstream| loader.connector(upstream)).collect();

    let asks_for_certificate =
        |site: &usize| config.sites[*site].tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
    let fallbacks = config.listeners.iter().filter(|listener| listener.tls).filter_map(|listener| {
        // A request names its site again, but a stream gets no second chance. So it is a fallback only if it is alone.
        let all = listener.hosts.sites();
        let is_fallback =
            |&site: &usize| config.sites[site].stream.is_none() || all.len() == 1 && sites[site].is_some();
        Some((listener.address.clone(), all.iter().copied().filter(is_fallback).min_by_key(asks_for_certificate)?))
    });
    let is_managed_address =
        |host: &String| config.managed_names.contains_key(host) && host_address(host).is_some_and(|it| !is_private(it));
    let address_sites = config.listeners.iter().filter(|listener| listener.tls).filter_map(|listener| {
        let site =
            listener.hosts.sites().into_iter().find(|&site| config.sites[site].hosts.iter().any(is_managed_address));
        Some((listener.address.clone(), site?))
    });
    let acme_roots = config.acme.ca.as_ref().and_then(|ca| loader.certificates(ca)).unwrap_or_default();
    for files in &loader.files {
        tls.certificates.add_files(&files.cert.path, &files.key.path, Arc::clone(&files.slot));
    }
    Loaded {
        tls: Tls { fallbacks: fallbacks.collect(), sites, address_sites: address_sites.collect(), upstreams, ..tls },
        files: loader.files,
        acme_roots: acme_roots.iter().map(|der| Bytes(der.to_vec())).collect(),
    }
}

fn is_aes_128(suite: &SupportedCipherSuite) -> bool {
    suite.suite().as_str().is_some_and(|name| name.contains("AES_128"))
}

/// The state while the certificates and keys of one config are read.
struct Loader<'a> {
    config: &'a Config,
    report: &'a mut Report,
    provider: Arc<CryptoProvider>,
    known: LoadedFiles<'a>,
    files: Vec<CertificateFiles>,
}

/// The files that have been read already. `None` marks one whose error has been reported.
#[derive(Default)]
struct LoadedFiles<'a> {
    /// Indices into `Loader::files`.
    identities: HashMap<(&'a Path, &'a Path), Option<usize>>,
    /// The verifiers, by the path of `client_ca` followed by those of `client_crl`.
    client_cas: HashMap<Vec<&'a Path>, Option<Arc<ClientCa>>>,
    /// The trusted authorities by `tls.ca`. The key `None` stands for the system's.
    trusts: HashMap<Option<&'a Path>, Option<Trust>>,
}

impl<'a> Loader<'a> {
    fn acceptor(&mut self, index: usize, shared: &Tls) -> Option<Acceptor> {
        let site = &self.config.sites[index];
        let tls = site.tls.as_ref()?;
        // An error here ends the work only below, so that the certificate's errors are reported too.
        let client_ca = tls.client_ca.as_ref().map(|file| self.client_ca(file, &tls.client_crl).ok_or(()));
        match &tls.source {
            CertificateSource::Files { cert, key } => {
                let slot = self.identity(cert, key, &site.name, &site.hosts)?;
                self.check_hosts(site, cert, &*slot.get()?);
                shared.certificates.add_site(index, slot);
            }
            CertificateSource::Auto(hosts) => shared.certificates.add_managed_site(index, hosts),
        }
        Some(Acceptor::new(self.provider.clone(), shared, index, client_ca.transpose().ok()?, tls.requires_tls_1_3))
    }

    fn connector(&mut self, upstream: &'a Upstream) -> Option<Connector> {
        let Protocol::Https(tls) = &upstream.protocol else { return None };
        let UpstreamTls { ca, name, identity, verify } = &**tls;
        let trust = verify.then(|| self.trust(ca.as_ref(), &upstream.name));
        let identity =
            identity.as_ref().map(|(cert, key)| self.identity(cert, key, &format!("upstream {}", upstream.name), &[]));
        if matches!(trust, Some(None)) || matches!(identity, Some(None)) {
            return None;
        }
        Some(Connector::new(self.provider.clone(), trust.flatten(), identity.flatten(), name.clone()))
    }

    /// Returns the slot for a pair of files, which `user` and its `hosts` present.
    fn identity(
        &mut self,
        cert: &'a FileRef,
        key: &'a FileRef,
        user: &str,
        hosts: &[String],
    ) -> Option<Arc<CertificateSlot>> {
        let paths = (cert.path.as_path(), key.path.as_path());
        if !self.known.identities.contains_key(&paths) {
            let slot = self.read_identity(cert, key).map(|held| Arc::new(CertificateSlot::holding(held)));
            self.known.identities.insert(paths, slot.is_some().then_some(self.files.len()));
            let (name, cert, key) = (user.into(), cert.clone(), key.clone());
            self.files.extend(slot.map(|slot| CertificateFiles { name, cert, key, hosts: Vec::new(), slot }));
        }
        let files = &mut self.files[self.known.identities[&paths]?];
        files.hosts.extend_from_slice(hosts);
        Some(Arc::clone(&files.slot))
    }

    fn read_identity(&mut self, cert: &FileRef, key: &FileRef) -> Option<CertifiedKey> {
        let report =
            |errors: Vec<_>| errors.into_iter().for_each(|(file, error)| _ = self.or_report::<()>(file, Err(error)));
        let (identity, _) = certificate_files::read(cert, key).map_err(report).ok()?;
        if let Some(fault) = Certificate::parse(&identity.cert[0])?.validity_warning() {
            let message = format!("the certificate in {} {fault}", cert.path.display());
            self.report.push(self.config.warning(cert.origin, message));
        }
        Some(identity)
    }

    fn check_hosts(&mut self, site: &Site, cert: &FileRef, identity: &CertifiedKey) {
        let names = Certificate::parse(&identity.cert[0]).map(|own| own.hosts()).unwrap_or_default();
        let missing: Vec<_> = site.hosts.iter().filter(|host| !certificate::covers(&names, host)).cloned().collect();
        if !missing.is_empty() {
            let message = format!("the certificate in {} does not cover {}", cert.path.display(), list_hosts(&missing));
            let hint = match names.is_empty() {
                true => "it has no subjectAltName, and clients ignore the common name".into(),
                false => format!("it is for {}", list_hosts(&names)),
            };
            self.report.push(self.config.warning(cert.origin, message).hint(hint));
        }
    }

    fn certificates(&mut self, file: &FileRef) -> Option<Vec<CertificateDer<'static>>> {
        let all = certificate_files::x509_certificates(&file.path);
        self.or_report(file, all)
    }

    /// Returns the value of `outcome`, or reports its error against `file`.
    fn or_report<T>(&mut self, file: &FileRef, outcome: Result<T, FileError>) -> Option<T> {
        let error = |words| self.config.error(file.origin, format!("{} {words}", file.path.display()));
        outcome.map_err(|FileError(words, hint)| self.report.push(error(words).hint(hint))).ok()
    }
}

fn list_hosts(hosts: &[String]) -> String {
    match hosts.split_at_checked(MAX_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => hosts.join(", "),
    }
}
