//! Automatic certificates: `tls = "auto"` and `[acme]`.

use turnpike_conf::Issuer::{self, Acme, Local};

use crate::{load, refuses, warns, with_site};

fn site(lines: &str) -> String {
    format!("[[site]]\n{}\n", lines.replace(';', "\n"))
}

#[test]
fn names_that_no_public_authority_issues_for_get_the_local_one() {
    let local = ["localhost", "a.localhost", "*.a.test", "db.internal", "nas", "nas.local", "10.0.0.1", "[::1]"];
    assert_eq!(local.map(Issuer::of), [Local; 8]);
    let public = ["example.com", "test.example.com", "a.contest", "192.0.2.1", "[2001:db8::1]"];
    assert_eq!(public.map(Issuer::of), [Acme; 5]);
}

#[test]
fn every_spelling_of_auto_manages_each_host() {
    for tls in ["'auto'", "'Auto'", "{}", "{ client_ca = 'ca.crt' }"] {
        let config = load(&site(&format!("hosts = ['Example.com.', 'a.test']; tls = {tls}")));
        assert_eq!(Vec::from_iter(config.managed_names), [("a.test".into(), Local), ("example.com".into(), Acme)]);
        assert_eq!(config.listeners.len(), 2);
    }
    assert_eq!(load(&site("hosts = 'a.test'; tls.issuer = 'acme'")).managed_names["a.test"], Acme);
}

#[test]
fn a_site_without_a_tls_listener_orders_nothing() {
    let (config, _) = crate::Dir::new().try_load(site("hosts = 'example.com'; tls = 'auto'; listen = 81")).unwrap();
    assert!(config.managed_names.is_empty());
}

#[test]
fn an_external_account_key_is_read_in_either_alphabet() {
    for key in ["-_8", "+/8="] {
        let config = load(&with_site(&format!("acme.eab = {{ kid = 'k', key = '{key}' }}")));
        assert_eq!(config.acme.eab.unwrap().key, [0xfb, 0xff]);
    }
}

#[test]
fn what_no_authority_could_issue_is_refused() {
    refuses(
        site,
        &[
            ("tls = 'auto'", "need `hosts`"),
            ("hosts = 'a.test'; tls = true", r#"tls = "auto""#),
            ("hosts = '*.example.com'; tls = 'auto'", "needs `acme.dns_hook`"),
            ("hosts = 'a.test'; tls.issuer = 'lets'", "one of"),
            ("tls = { cert = 'a', key = 'b', issuer = 'local' }", "without `cert` and `key`"),
            ("hosts = 'a'; tls = 'auto'; [[site]]; hosts = 'a'; listen_tls = 1; tls.issuer = 'acme'", "another"),
        ],
    );
    warns(site, &[("hosts = '*.localhost'; tls = 'auto'", "`*.app.localhost`")]);
    refuses(
        with_site,
        &[
            ("acme.directory = 'http://ca.example/dir'", "https:// URL"),
            ("acme.directory = 'staging'", "acme-staging-v02"),
            ("acme.email = 'a@example.com, b@example.com'", "one e-mail address"),
            ("acme.eab.kid = 'k'", "needs `key`"),
            ("acme.eab = { kid = 'k', key = '!' }", "not Base64"),
        ],
    );
}
