//! Client certificates of X.509 version 1, as most how-tos make them with OpenSSL.

use std::sync::Arc;

use rustls::{
    crypto::aws_lc_rs::{default_provider, sign::any_supported_type},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{CURL, OK, SITE, self_sign, shell, try_shell};
use crate::harness::{Authority, Recipe, Setup, request};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

fn authority(setup: &Setup, name: &str, options: &str) {
    shell(setup, &format!("openssl req -x509 -noenc -keyout {name}.key -out {name}.crt {options}"));
}

fn issue(setup: &Setup, key: &str, issuer: &str, days: i32) {
    shell(setup, &format!("openssl req -new -newkey {key} -noenc -keyout ann.key -out ann.csr -subj /CN=ann"));
    let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key -days {days}");
    shell(setup, &format!("openssl x509 -req -in ann.csr {signer} -out ann.crt"));
    assert!(shell(setup, "openssl x509 -in ann.crt -noout -text").contains("Version: 1 "));
}

#[test]
fn a_version_1_certificate_gets_in_only_if_a_listed_authority_signed_it_and_it_is_in_date() {
    let setup = self_sign("genpkey -algorithm ed25519 -out site.key");
    authority(&setup, "rsa", "-newkey rsa:2048 -subj /CN=rsa");
    authority(&setup, "ec", &format!("-newkey {P256} -subj /CN=ec"));
    authority(&setup, "namesake", &format!("-newkey {P256} -subj /CN=ec"));
    authority(&setup, "stranger", &format!("-newkey {P256} -subj /CN=stranger"));
    let constraint = "-addext 'nameConstraints=permitted;DNS:a.test'";
    authority(&setup, "narrow", &format!("-newkey {P256} -subj /CN=narrow {constraint}"));
    shell(&setup, "cat rsa.crt ec.crt narrow.crt >clients.crt");
    let site = SITE.replace("'site.key'", "'site.key', client_ca = 'clients.crt'");
    let server = setup.start(&format!("{site}{OK}response_headers = {{ Subject = '{{client_subject}}' }}"));
    for (key, issuer, days, refusal) in [
        ("rsa:2048", "ec", 30, None),
        (P256, "rsa", 30, None),
        (P256, "ec", -1, Some("has expired")),
        (P256, "namesake", 30, Some("BadSignature")),
        (P256, "stranger", 30, Some("direct issuer is not in tls.client_ca")),
        (P256, "narrow", 30, Some("name constraints")),
    ] {
        issue(&server, key, issuer, days);
        for version in ["--tls-max 1.2", "--tlsv1.3"] {
            let line = format!("{CURL} -i {version} --cert ann.crt --key ann.key https://localhost:$PORT/");
            let output = try_shell(&server, &line);
            let got_in = String::from_utf8_lossy(&output.stdout).contains("CN=ann");
            assert_eq!(got_in, refusal.is_none(), "{issuer} {version}: {output:?}");
        }
        refusal.inspect(|words| drop(server.wait_error(words)));
    }
}

#[test]
fn a_version_1_certificate_is_of_no_use_without_its_key() {
    let ours = Authority::new("server");
    let setup = Setup::new().identity("site", &ours.issue(&["localhost"]));
    authority(&setup, "clients", &format!("-newkey {P256} -subj /CN=clients"));
    issue(&setup, P256, "clients", 30);
    let server = setup.start(&(SITE.replace("'site.key'", "'site.key', client_ca = 'clients.crt'") + OK));
    for version in rustls::ALL_VERSIONS {
        for (key, gets_in) in [("ann.key", true), ("site.key", false)] {
            let key = any_supported_type(&PrivateKeyDer::from_pem_file(server.path(key)).unwrap()).unwrap();
            let shown = CertifiedKey::new(vec![CertificateDer::from_pem_file(server.path("ann.crt")).unwrap()], key);
            let mut client = ours.client_with(None, &[version], default_provider());
            client.0.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(shown));
            let answered = client
                .secure(server.connect(), "localhost")
                .is_ok_and(|mut conn| conn.try_send(request("GET /", &[], "")).is_ok() && conn.has_more());
            assert_eq!(answered, gets_in, "{version:?}");
        }
    }
}

#[test]
fn the_recipe_revokes_a_version_1_certificate_with_a_version_1_list() {
    let setup = self_sign("genpkey -algorithm ed25519 -out site.key");
    authority(&setup, "clients", &format!("-newkey {P256} -subj /CN=clients"));
    issue(&setup, P256, "clients", 30);
    let recipe = Recipe::read("tls.md", "Revoke a client certificate");
    shell(&setup, &recipe.block("sh", 0));
    assert!(shell(&setup, "openssl crl -in clients.crl -noout -text").contains("Version 1 "));
    let config = recipe.with("\"staff.example.com\"", "'localhost'").with("staff.", "site.");
    let server = setup.start(&config.clone().with("proxy = \"127.0.0.1:3000\"", OK).config(0));
    let visit = || try_shell(&server, &format!("{CURL} --cert ann.crt --key ann.key https://localhost:$PORT/")).stdout;
    assert_eq!(visit(), b"ok");
    assert_eq!(server.shell(&config.block("sh", 1)).code, Some(0));
    assert_eq!(visit(), b"");
    server.wait_error("is revoked by tls.client_crl");
}
