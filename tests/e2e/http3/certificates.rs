//! Which certificate a QUIC client gets, and in what form.

use std::io::Read;

use rustls::{
    CertificateCompressionAlgorithm,
    compress::{CertDecompressor, DecompressionFailed},
    pki_types::CertificateDer,
};

use super::*;
use crate::harness::{TlsClient, wait_for, wait_until};

/// Returns the certificate that a new connection is shown, or `None` if its handshake fails.
fn presented(tls: &TlsClient, server: &Server, name: &str) -> Option<Vec<u8>> {
    let mut client = H3Conn::connect(&tls.quic(|_| {}), &server.address(), name).ok()?;
    assert_eq!(client.get("/ok").status, 200);
    let chain = client.quic().connection.crypto_session().peer_identity()?;
    Some(chain.downcast::<Vec<CertificateDer>>().unwrap()[0].to_vec())
}

#[test]
fn automatic_certificates_serve_names_and_addresses_and_are_renewed_under_open_connections() {
    let site = format!("[[site]]\nhosts = ['localhost', '127.0.0.1']\nlisten_tls = $PORT\ntls = 'auto'\n{OK}");
    let server = Setup::new().start(&format!("[server]\nhttp3 = true\nworkers = 2\nstate_dir = '$DIR/state'\n{site}"));
    let tls = TlsClient::trusting(&server.local_root());
    let [old, _] = ["localhost", "127.0.0.1"].map(|name| wait_for("a certificate", || presented(&tls, &server, name)));
    server.sync_workers();
    let mut kept = tls.connect_h3(&server.address(), "localhost");
    assert_eq!(server.cli(&["certs", "--renew", "localhost"]).code, Some(0));
    server.sync_workers();
    assert_eq!(kept.get("/ok").status, 200);
    // A client with a ticket would resume, and be shown no certificate.
    let fresh = || presented(&TlsClient::trusting(&server.local_root()), &server, "localhost").unwrap();
    let new = fresh();
    assert!(new != old);
    for command in ["reload", "upgrade"] {
        assert_eq!(server.cli(&[command]).code, Some(0));
        assert!(fresh() == new);
    }
}

#[test]
fn renewed_files_are_taken_without_a_reload() {
    let (server, renewed) = (serving_files(setup(), ""), CA.issue(&["localhost"]));
    server.write_identity("site", &renewed);
    wait_until("the new certificate", || presented(&CA.client(), &server, "localhost").unwrap() == *renewed.chain()[0]);
}

#[test]
fn a_client_that_does_not_trust_the_certificate_is_logged() {
    let server = serving_files(setup(), "");
    assert_eq!(presented(&Authority::new("another root").client(), &server, "localhost"), None);
    server.wait_error("127.0.0.1 gave up its QUIC handshake");
}

#[derive(Debug)]
struct Brotli;

impl CertDecompressor for Brotli {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
        brotli::Decompressor::new(input, 4096).read_exact(output).map_err(|_| DecompressionFailed)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Brotli
    }
}

#[test]
fn a_long_certificate_is_compressed() {
    let names: Vec<_> = (0..600).map(|n| format!("customer-{n}.shop.example.com")).collect();
    let identity = CA.issue(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let server = serving_files(Setup::new().identity("site", &identity), "");
    let mut tls = CA.client();
    tls.0.cert_decompressors = vec![&Brotli];
    let client = tls.connect_h3(&server.address(), &names[0]);
    // Each CRYPTO frame holds less than 1,500 bytes.
    let frames = client.quic().connection.stats().frame_rx.crypto as usize;
    assert!(frames * 1500 < identity.chain()[0].len(), "{frames} CRYPTO frames");
}

#[test]
fn the_name_chooses_the_certificate_and_a_site_with_client_certificates_stays_on_tcp() {
    let site = |name: &str, more: &str| {
        format!(
            "[[site]]\nhosts = '{name}'\nlisten_tls = '$ADDR'\ntls = {{ cert = '{name}.crt', key = '{name}.key'{more} }}
            [[site.route]]\nrespond = {{ status = 200, body = '{name}' }}\n"
        )
    };
    let names = ["localhost", "b.test", "127.0.0.1", "private.test"];
    let setup = names.iter().fold(Setup::new(), |setup, name| setup.identity(name, &CA.issue(&[name])));
    let sites = names.map(|name| site(name, if name == "private.test" { ", client_ca = 'ca.pem'" } else { "" }));
    let server = setup.file("ca.pem", CA.pem()).start(&format!("[server]\nhttp3 = true\n{}", sites.concat()));

    let member = CA.client_as(&CA.issue(&["member"]));
    let connect = |name| H3Conn::connect(&member.quic(|_| {}), &server.address(), name);
    assert_eq!(names.map(|name| connect(name).is_ok()), [true, true, true, false]);
    assert!(connect("unknown.test").is_err());
    server.wait_error("private.test is served only over TCP");
    server.wait_error("no site has unknown.test in its hosts");

    let mut client = connect("localhost").unwrap();
    let stream = client.open_raw(quinn_proto::Dir::Bi, []);
    let head = [":method: GET", ":scheme: https", ":path: /", ":authority: private.test"];
    client.send(stream, crate::harness::h3::head_frame(&head), true);
    assert_eq!(client.read_response(stream).status, 421);
    let over_tcp = member.connect(&server.address(), "private.test").ask("GET /", &["Host: private.test"], "");
    assert_eq!((over_tcp.status, over_tcp.header("alt-svc")), (200, None));
}
