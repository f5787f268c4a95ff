//! Reads where a `tls` setting takes its certificates from, and gathers the names that get automatic ones.

use std::collections::BTreeMap;

use crate::{
    keys,
    model::{CertificateSource, Issuer},
    read::{Node, TableReader},
};

/// Opens a `tls` setting. `"auto"` is read as a table with no keys.
pub(super) fn tls_fields(node: Node) -> TableReader {
    let mut fields = node.fields_or_shorthand(&keys::SITE_TLS);
    if !node.is_table() && !node.is("auto") {
        let hint = r#"write tls = "auto", or tls = { cert = "site.crt", key = "site.key" }"#;
        node.expected::<()>(r#""auto" or a table"#, hint);
        fields.all_keys_known = false;
    }
    fields
}

/// The names that get automatic certificates, in the sites that have been loaded so far.
#[derive(Default)]
pub(super) struct ManagedNames {
    pub issuers: BTreeMap<String, Issuer>,
    pub has_dns_hook: bool,
}

impl ManagedNames {
    /// Reads the source from a `tls` table. `owner` is the table that has `tls` and `hosts`.
    ///
    /// Without a TLS listener, `is_used` is false, and no certificate will be ordered.
    pub fn source(
        &mut self,
        tls: TableReader,
        owner: TableReader,
        hosts: &[String],
        is_used: bool,
    ) -> Option<CertificateSource> {
        if tls.get("cert").is_some() || tls.get("key").is_some() {
            let [cert, key] = ["cert", "key"].map(|key| tls.require(key).and_then(Node::file));
            tls.forbid(&["issuer"], "automatic certificates, that is, without `cert` and `key`");
            return Some(CertificateSource::Files { cert: cert?, key: key? });
        }
        let issuer = tls.get("issuer").map(|node| node.choice(&[("acme", Issuer::Acme), ("local", Issuer::Local)]));
        if !tls.all_keys_known || !owner.all_keys_known || issuer == Some(None) {
            return None;
        }
        let Some(node) = owner.get("hosts") else {
            return tls.node.reject("automatic certificates need `hosts`", r#"add such as hosts = "example.com""#);
        };
        let hosts = if is_used { hosts } else { &[] };
        for (host, node) in hosts.iter().zip(node.items()) {
            self.add(host, issuer.flatten().unwrap_or_else(|| Issuer::of(host)), node);
        }
        Some(CertificateSource::Auto(hosts.into()))
    }

    fn add(&mut self, host: &str, issuer: Issuer, node: Node) {
        match host.strip_prefix("*.") {
            _ if host.ends_with('*') => {
                node.error(
                    format!("no certificate can cover `{host}`"),
                    "list the names, or set `tls.cert` and `tls.key`",
                );
            }
            Some(_) if issuer == Issuer::Acme && !self.has_dns_hook => node.error(
                format!("a certificate for `{host}` needs `acme.dns_hook`"),
                "an authority validates a wildcard only by a DNS record; set the hook, or list the names",
            ),
            Some(domain) if !domain.contains('.') => node.warn(
                format!("clients reject a certificate for `{host}`, which is a whole top-level domain"),
                format!("list the names, or use such as `*.app.{domain}`"),
            ),
            _ => {}
        }
        if *self.issuers.entry(host.into()).or_insert(issuer) != issuer {
            node.error(format!("`{host}` has another `tls.issuer` elsewhere"), "a name has one automatic certificate");
        }
    }
}
