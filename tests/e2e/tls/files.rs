//! PEM files in the forms that users have, and the errors of `check` for invalid ones.

use rcgen::date_time_ymd;

use super::{CA, OK, SITE, connect, presents, setup};
use crate::harness::{Identity, Outcome, Setup};

fn check(setup: &Setup, config: &str) -> Outcome {
    setup.configure(config);
    setup.cli(&["check"])
}

#[track_caller]
fn assert_says(outcome: &Outcome, code: i32, words: &[&str]) {
    let text = outcome.stderr.clone() + &outcome.stdout;
    assert!(outcome.code == Some(code) && words.iter().all(|word| text.contains(word)), "{words:?} {outcome:?}");
}

#[test]
fn a_chain_and_key_work_however_an_editor_or_cat_has_left_them() {
    let issuer = CA.intermediate("issuer");
    let Identity { cert, key } = issuer.issue(&["localhost"]);
    let whole = Identity { cert: cert.clone() + &issuer.pem(), key: key.clone() };
    let all = whole.cert.clone() + &key;
    for text in [
        all.clone(),
        [&*key, &issuer.pem(), &cert].concat(),
        format!("\u{feff}{}", all.replace('\n', "\r\n")),
        [&*cert, &issuer.pem(), &key].map(str::trim).concat(),
        all.replace('\n', " \n\n\t "),
        format!("Bag Attributes\n    friendlyName: größe\n{all}\n# renewed\n"),
    ] {
        let server =
            Setup::new().file("site.pem", &text).start(&(SITE.replace("crt", "pem").replace(".key", ".pem") + OK));
        assert!(presents(&connect(&server), &whole), "{text}");
    }
}

#[test]
fn check_names_the_file_and_its_fault() {
    let Identity { cert, key } = CA.issue(&["localhost"]);
    let utf16: Vec<u8> = format!("\u{feff}{cert}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let legacy = "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nAAAA\n";
    let section = |label: &str| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n").into_bytes();
    for (file, content, words) in [
        ("site.key", CA.issue(&["localhost"]).key.into_bytes(), "does not match the certificate in"),
        ("site.key", section("ENCRYPTED PRIVATE KEY"), "encrypted with a passphrase"),
        ("site.key", legacy.into(), "encrypted with a passphrase"),
        ("site.key", section("PRIVATE KEY"), "damaged or of an unsupported kind"),
        ("site.key", cert.clone().into(), "may be swapped"),
        ("site.key", Vec::new(), "no private key"),
        ("site.crt", key.clone().into(), "may be swapped"),
        ("site.crt", section("CERTIFICATE REQUEST"), "a signing request"),
        ("site.crt", section("CERTIFICATE"), "is not X.509"),
        ("site.crt", cert[..200].into(), "no END line"),
        ("site.crt", CA.issue(&["localhost"]).chain()[0].to_vec(), "convert DER"),
        ("site.crt", utf16, "UTF-16"),
        ("site.crt", vec![b'\n'; 5 << 20], "larger than 4 MiB"),
    ] {
        let setup = Setup::new().file("site.crt", &cert).file("site.key", &key).file(file, content);
        assert_says(&check(&setup, &format!("{SITE}{OK}")), 1, &[&format!("{file} "), words, "turnpike.toml:3"]);
    }
}

#[test]
fn check_names_each_missing_file_once() {
    let site = |host| SITE.replace("key' }", &format!("key', client_ca = 'clients.pem' }}\nhosts = '{host}'")) + OK;
    let upstream =
        "[upstream.app]\nservers = 'https://127.0.0.1:1'\ntls = { ca = 'apps.pem', cert = 'me.crt', key = 'me.key' }";
    let outcome = check(&Setup::new(), &format!("{}{}{upstream}", site("a.test"), site("b.test")));
    for file in ["site.crt", "site.key", "clients.pem", "apps.pem", "me.crt", "me.key"] {
        assert_eq!(outcome.stderr.matches(&format!("{file} cannot be read")).count(), 1, "{file} {outcome:?}");
    }
}

#[test]
fn check_warns_of_dates_and_of_hosts_that_are_not_covered() {
    let config =
        SITE.replace("tls = {", "hosts = ['a.test', 'x.a.test', '*.a.test', 'y.x.a.test', 'b.test']\ntls = {") + OK;
    let expired = CA.issue_with(&["A.test", "*.a.test"], |params| params.not_after = date_time_ymd(2001, 2, 3));
    let outcome = check(&Setup::new().identity("site", &expired), &config);
    assert_says(
        &outcome,
        0,
        &["expired at 2001-02-03", "does not cover y.x.a.test, b.test\n", "is for a.test, *.a.test"],
    );

    let early = CA.issue_with(&["a.test"], |params| params.not_before = date_time_ymd(3000, 1, 1));
    assert_says(&check(&Setup::new().identity("site", &early), &config), 0, &["not valid until 3000-01-01"]);
    assert!(!check(&setup(), &format!("{SITE}{OK}")).stderr.contains("certificate"));
}

#[test]
fn the_system_roots_are_read_only_for_an_upstream_that_needs_them() {
    let setup = setup().file("none.pem", "").file("ca.pem", CA.pem()).env("SSL_CERT_FILE", "none.pem");
    let setup = setup.env("SSL_CERT_DIR", "");
    let config = |tls: &str| format!("{SITE}proxy = 'app'\n[upstream.app]\nservers = 'https://127.0.0.1:1'\n{tls}");
    assert_says(&check(&setup, &config("")), 1, &["no trusted certificates", "tls.ca"]);
    for tls in ["tls.ca = 'ca.pem'", "tls.verify = false"] {
        assert_says(&check(&setup, &config(tls)), 0, &[]);
    }
}
