//! Loads `[acme]`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::{
    keys,
    model::{Acme, Address, ExternalAccount, is_within},
    read::{Endpoint, Node, Scheme, TableReader},
};

pub(super) fn acme(fields: TableReader) -> Acme {
    Acme {
        directory: fields.read("directory", directory),
        ca: fields.get("ca").and_then(Node::file),
        email: fields.get("email").and_then(email),
        profile: fields.get("profile").and_then(Node::non_empty_line).map(|name| name.trim().into()),
        eab: fields.get("eab").and_then(|node| external_account(node.fields(&keys::EAB))),
        dns_hook: fields.get("dns_hook").and_then(Node::file),
    }
}

/// Reads the directory's URL. RFC 8555 section 6.1 requires HTTPS, which only a connection over loopback can go without.
fn directory(node: Node) -> Option<String> {
    let url = node.text()?.trim();
    let is_loopback = |address: &Address| match address {
        Address::Ip(address) => address.ip().is_loopback(),
        Address::Name(host, _) => is_within(host, "localhost"),
        Address::Unix(_) => false,
    };
    let is_printable = url.bytes().all(|byte| byte.is_ascii_graphic());
    match Endpoint::parse(url, node.context).ok().filter(|_| is_printable) {
        Some(Endpoint { scheme: Some(scheme), address, authority, target })
            if scheme == Scheme::Https && !matches!(address, Address::Unix(_))
                || scheme == Scheme::Http && is_loopback(&address) =>
        {
            Some(format!("{scheme}{}{target}", authority.to_ascii_lowercase()))
        }
        _ => node.expected(
            "an https:// URL",
            "Let's Encrypt's staging authority is https://acme-staging-v02.api.letsencrypt.org/directory",
        ),
    }
}

fn email(node: Node) -> Option<String> {
    let text = node.text()?.trim();
    let address = text.strip_prefix("mailto:").unwrap_or(text);
    let is_part =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_graphic() && !b"@,?<>".contains(&byte));
    match address.split_once('@') {
        Some((user, domain)) if is_part(user) && is_part(domain) => Some(address.into()),
        _ => node.expected("one e-mail address", r#"write such as "ops@example.com""#),
    }
}

fn external_account(fields: TableReader) -> Option<ExternalAccount> {
    let kid = fields.require("kid").and_then(Node::non_empty_line);
    let node = fields.require("key")?;
    // Authorities hand the key out in either alphabet of Base64, with or without padding.
    let text = node.text()?.trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
    let Some(key) = BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty()) else {
        return node.reject("`key` is not Base64", "paste the HMAC key as the authority gave it");
    };
    Some(ExternalAccount { kid: kid?.trim().into(), key })
}
