//! The local authority, which issues certificates for names that no public one would.
//!
//! Its root has name constraints (RFC 5280 section 4.2.1.10). So a machine that trusts it does not thereby let the holder
//! of its key pose as any public site.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use conf::{LOCAL_DOMAINS, host_address, is_private, is_within};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use time::{Duration, OffsetDateTime};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, parse_x509_certificate};

use crate::{
    failure::Failure,
    issued::{self, Issued},
    store::Dir,
};

/// The root's key and certificate.
pub const ROOT_FILE: &str = "authority.pem";
const ROOT_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(30);
/// Certificates start this much in the past, for clients whose clock is behind.
const BACKDATE: Duration = Duration::hours(1);

/// The networks of `is_private`.
const PRIVATE_NETWORKS: [(IpAddr, u8); 8] = [
    (IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 8),
    (IpAddr::V4(Ipv4Addr::new(127, 0, 0, 0)), 8),
    (IpAddr::V4(Ipv4Addr::new(169, 254, 0, 0)), 16),
    (IpAddr::V4(Ipv4Addr::new(172, 16, 0, 0)), 12),
    (IpAddr::V4(Ipv4Addr::new(192, 168, 0, 0)), 16),
    (IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
    (IpAddr::V6(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0)), 7),
    (IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)), 10),
];

/// The local authority's root.
pub struct Root {
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

impl Root {
    /// Reads the root, or creates it. If it has expired or does not permit all of `hosts`, its certificate is issued
    /// anew with the same key and subject, so that whoever trusts the old one still accepts the old names.
    ///
    /// Also returns what the operator must be told about a new certificate.
    pub fn open(dir: &Dir, hosts: &[String]) -> Result<(Self, Option<String>), Failure> {
        let Some(pem) = dir.read(ROOT_FILE)? else {
            let root = Self::create(dir, issued::new_key()?, &unpermitted(&BTreeSet::new(), hosts))?;
            return Ok((root, Some("created the local authority; clients must trust its root".into())));
        };
        let damaged = || Failure::outage(format!("{} is damaged; restore it, or remove it", dir.show(ROOT_FILE)));
        let key = KeyPair::from_pem(&pem).map_err(|_| damaged())?;
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| damaged())?;
        let (_, parsed) = parse_x509_certificate(&certificate).map_err(|_| damaged())?;
        let mut permitted = permitted_hosts(&parsed);
        let mut missing = unpermitted(&permitted, hosts);
        let news = match missing.first() {
            Some(host) => {
                format!("the local authority now also covers {host}; clients must trust its root anew for that")
            }
            None if !is_current(&parsed) => "renewed the local authority; clients must trust its root anew".into(),
            None => return Ok((Self::new(certificate, key)?, None)),
        };
        permitted.append(&mut missing);
        Ok((Self::create(dir, key, &permitted)?, Some(news)))
    }

    pub fn issue(&self, host: &str) -> Result<Issued, Failure> {
        let (key, mut params) = (issued::new_key()?, issued::params_for(host)?);
        params.distinguished_name.push(DnType::OrganizationName, "Turnpike local certificate");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        start_now(&mut params, LEAF_LIFE);
        let pem = key.serialize_pem() + &params.signed_by(&key, &self.issuer)?.pem();
        Issued::parse(pem, host).map_err(|fault| Failure::outage(format!("the local authority's result {fault}")))
    }

    /// Whether the root is still fit to issue. If not, [`open`](Self::open) renews it.
    pub fn is_current(&self) -> bool {
        parse_x509_certificate(&self.certificate).is_ok_and(|(_, root)| is_current(&root))
    }

    /// Whether a certificate is from this root, and not from one that the operator has since removed.
    pub fn has_issued(&self, issued: &Issued) -> bool {
        match (parse_x509_certificate(&self.certificate), parse_x509_certificate(&issued.leaf())) {
            (Ok((_, root)), Ok((_, leaf))) => root.subject().as_raw() == leaf.issuer().as_raw(),
            _ => false,
        }
    }

    fn new(certificate: CertificateDer<'static>, key: KeyPair) -> Result<Self, Failure> {
        Ok(Self { issuer: Issuer::from_ca_cert_der(&certificate, key)?, certificate })
    }

    /// Issues and saves a root certificate that permits the local names and addresses, and `others`.
    fn create(dir: &Dir, key: KeyPair, others: &BTreeSet<String>) -> Result<Self, Failure> {
        let subnet = |(address, prefix)| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
        let subtree = |host: &str| match host_address(host) {
            Some(address) => subnet((address, if address.is_ipv4() { 32 } else { 128 })),
            None => GeneralSubtree::DnsName(host.into()),
        };
        let names = LOCAL_DOMAINS.into_iter().chain(others.iter().map(String::as_str)).map(subtree);
        let permitted_subtrees = names.chain(PRIVATE_NETWORKS.map(subnet)).collect();
        // Trust stores tell roots apart by their subject, so it holds a part of the key.
        let tag: String = key.der_bytes().iter().rev().take(4).map(|byte| format!("{byte:02x}")).collect();

        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, format!("Turnpike local authority {tag}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        // rcgen would derive the serial number from the key, which a root's certificates share.
        params.serial_number = Some(fastrand::u64(1..).into());
        start_now(&mut params, ROOT_LIFE);
        let certificate = params.self_signed(&key)?;
        dir.write(ROOT_FILE, key.serialize_pem() + &certificate.pem())?;
        Self::new(certificate.into(), key)
    }
}

/// Whether a root is valid now, and for the whole life of a certificate that it issues now.
fn is_current(root: &X509Certificate<'_>) -> bool {
    let (start, end) = (root.validity().not_before.to_datetime(), root.validity().not_after.to_datetime());
    (start..end - LEAF_LIFE).contains(&OffsetDateTime::now_utc())
}

fn start_now(params: &mut CertificateParams, life: Duration) {
    params.not_before = OffsetDateTime::now_utc() - BACKDATE;
    params.not_after = params.not_before + life;
}

/// Returns the domains and single addresses that a root permits beyond the local ones.
fn permitted_hosts(root: &X509Certificate<'_>) -> BTreeSet<String> {
    let constraints = root.name_constraints().ok().flatten();
    let subtrees = constraints.iter().flat_map(|constraints| constraints.value.permitted_subtrees.iter().flatten());
    let hosts = subtrees.filter_map(|subtree| match subtree.base {
        GeneralName::DNSName(domain) => (!LOCAL_DOMAINS.contains(&domain)).then(|| domain.into()),
        // The address is followed by its mask.
        GeneralName::IPAddress(octets) => {
            issued::address_from(&octets[..octets.len() / 2]).filter(|it| !is_private(*it)).map(|it| it.to_string())
        }
        _ => None,
    });
    hosts.collect()
}

/// Returns the domains and addresses that a root must permit for `hosts`, beyond the local ones and `permitted`.
fn unpermitted(permitted: &BTreeSet<String>, hosts: &[String]) -> BTreeSet<String> {
    let domains = || LOCAL_DOMAINS.into_iter().chain(permitted.iter().map(String::as_str));
    let is_permitted = |host: &&str| match host_address(host) {
        Some(address) => is_private(address) || permitted.contains(*host),
        None => domains().any(|domain| is_within(host, domain)),
    };
    let bare = hosts.iter().map(|host| host.trim_start_matches("*.").trim_matches(['[', ']']));
    bare.filter(|host| !is_permitted(host)).map(String::from).collect()
}
