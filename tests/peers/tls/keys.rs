//! Each kind of key that OpenSSL writes.

use super::{CURL, OK, SITE, self_sign, shell};

#[test]
fn every_usual_kind_and_form_of_key_works_in_both_versions() {
    for (make_key, label) in [
        ("genrsa -traditional -out site.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("genrsa -out site.key 3072", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out site.key", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -name secp384r1 -noout -out site.key", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-521 -out site.key", "BEGIN PRIVATE KEY"),
        ("genpkey -algorithm ed25519 -out site.key", "BEGIN PRIVATE KEY"),
    ] {
        let server = self_sign(make_key).start(&format!("{SITE}{OK}"));
        assert!(server.read("site.key").contains(label), "{make_key}");
        for version in ["--tls-max 1.2", "--tlsv1.3"] {
            assert_eq!(shell(&server, &format!("{CURL} {version} https://localhost:$PORT/")), "ok", "{make_key}");
        }
    }
}

#[test]
fn check_names_a_key_that_is_encrypted_or_too_weak() {
    for (spoil, words) in [
        ("pkey -in good.key -aes128 -passout pass:secret -out site.key", "encrypted with a passphrase"),
        ("rsa -in good.key -traditional -aes128 -passout pass:secret -out site.key", "encrypted with a passphrase"),
        ("pkey -in good.key -outform der -out site.key", "convert DER"),
        ("genrsa -out site.key 1024", "RSA with 2048"),
    ] {
        let setup = self_sign("genrsa -out site.key 2048");
        shell(&setup, &format!("mv site.key good.key && openssl {spoil}"));
        setup.configure(&format!("{SITE}{OK}"));
        let outcome = setup.cli(&["check"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(words), "{outcome:?}");
    }
}

#[test]
fn a_key_that_only_root_can_read_serves_workers_of_another_user_across_reloads() {
    let config = format!("{SITE}{OK}[server]\nuser = 'nobody'");
    let setup = self_sign("genpkey -algorithm ed25519 -out site.key");
    shell(&setup, "chmod 400 site.key");
    let server = setup.start(&config);
    server.reload(&config);
    assert_eq!(shell(&server, &format!("{CURL} https://localhost:$PORT/")), "ok");
    assert!(server.worker().status("Uid").unwrap().starts_with("65534"));
}
