//! The local authority, and the way from the helper to the workers.

use std::fs;

use super::auto_site;
use crate::harness::{App, Load, Server, Setup, Signal, TlsClient, wait_for, wait_gone, wait_until};

#[test]
fn each_local_name_and_address_gets_a_certificate_from_the_root_at_the_first_handshake() {
    let server = Server::start(&auto_site("['localhost', '*.app.test', 'nas', '127.0.0.1']"));
    let client = TlsClient::trusting(&server.local_root());
    let mut all =
        ["localhost", "a.app.test", "nas", "127.0.0.1"].map(|name| client.certificate(&server.address(), name));
    all.sort();
    assert!(all[0].is_some() && all.windows(2).all(|pair| pair[0] != pair[1]));
    let p_256 = [0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
    assert!(all[0].as_ref().unwrap().windows(p_256.len()).any(|oid| oid == p_256));
    assert!(!server.local_root().contains("KEY"));
    let explained = server.cli(&["explain", "https://nas:$PORT/"]).stdout;
    assert!(explained.contains("an automatic certificate for nas, from the local authority"), "{explained}");
}

#[test]
fn a_renewal_reaches_every_worker_and_closes_no_connection() {
    let server = Setup::new().file("index.html", "page").start(&auto_site("'localhost'"));
    let (client, address) = (TlsClient::trusting(&server.local_root()), server.address());
    let (old, mut kept) = (client.certificate(&address, "localhost"), client.connect(&address, "localhost"));
    server.certificate_helper();
    let children = server.workers();
    let outcome = server.cli(&["certs", "--renew", "LocalHost."]);
    assert!(outcome.stdout.contains("got a certificate for localhost"), "{outcome:?}");
    server.sync_workers();
    let new = client.certificate(&address, "localhost");
    assert!(new != old && (0..20).all(|_| client.certificate(&address, "localhost") == new));
    assert_eq!((kept.get("/").text(), server.workers()), ("page", children));
    let unknown = server.cli(&["certs", "--renew", "other.test"]);
    assert!(unknown.code == Some(1) && unknown.stderr.contains("has no automatic certificate"), "{unknown:?}");
}

#[test]
fn no_handshake_fails_across_reloads_upgrades_and_the_helpers_death() {
    let server = Server::start(&auto_site("'localhost'"));
    let (client, address) = (TlsClient::trusting(&server.local_root()), server.address());
    let first = client.wait_certificate(&address, "localhost");
    let load =
        Load::default().with(move || assert!(client.certificate(&address, "localhost").as_ref() == Some(&first)));
    for command in ["reload", "upgrade", "reload"] {
        let before = server.certificate_helper();
        assert_eq!(server.cli(&[command]).code, Some(0));
        wait_until("only an upgrade to replace the helper", || before.is_alive() == (command == "reload"));
        load.progress();
        let helper = server.certificate_helper();
        helper.signal(Signal::SIGKILL);
        wait_gone(&[helper]);
        load.progress();
    }
    load.finish();
    wait_until("the next helper's report", || server.certificate("localhost")["last_error"].is_null());
}

#[test]
fn a_name_that_a_reload_removes_and_adds_again_keeps_its_certificate() {
    let server = Server::start(&auto_site("'a.test'"));
    let (client, address) = (TlsClient::trusting(&server.local_root()), server.address());
    let first = client.wait_certificate(&address, "a.test");
    server.reload(&auto_site("'b.test'"));
    assert!(client.certificate(&address, "b.test").is_some() && client.certificate(&address, "a.test").is_none());
    assert!(server.certificate("a.test").is_null());
    let helper = server.certificate_helper();
    server.reload("[[site.route]]\nrespond = 200");
    wait_gone(&[helper]);
    server.reload(&auto_site("['a.test', 'b.test']"));
    assert_eq!(client.certificate(&address, "a.test"), Some(first));
}

#[test]
fn the_root_covers_a_public_name_only_once_the_config_asks_for_it() {
    let server = Server::start(&auto_site("'a.test'"));
    let (narrow, address) = (TlsClient::trusting(&server.local_root()), server.address());
    server.reload(&auto_site("['b.test', 'dev.example.com']").replace("tls = 'auto'", "tls.issuer = 'local'"));
    server.wait_error("now also covers dev.example.com");
    let wide = TlsClient::trusting(&server.local_root());
    assert!(wide.certificate(&address, "dev.example.com").is_some() && wide.certificate(&address, "b.test").is_some());
    assert!(
        narrow.certificate(&address, "dev.example.com").is_none() && narrow.certificate(&address, "b.test").is_some()
    );
}

#[test]
fn a_removed_root_is_replaced_with_all_its_certificates() {
    let server = Server::start(&auto_site("'a.test'"));
    let old = server.local_root();
    TlsClient::trusting(&old).wait_certificate(&server.address(), "a.test");
    fs::remove_file(server.path("state/certificates/local/authority.pem")).unwrap();
    server.reload(&auto_site("'a.test'"));
    assert_ne!(server.local_root(), old);
    TlsClient::trusting(&server.local_root()).wait_certificate(&server.address(), "a.test");
}

#[test]
fn serve_and_proxy_give_https_for_a_host() {
    let app = App::listen().saying("page");
    for command in [["serve", "www"], ["proxy", app.address()]] {
        let flags = ["--host", "app.localhost", "--listen", "$ADDR", "--state-dir", "state"];
        let server = Setup::new().file("www/index.html", "page").start_exactly(&[&command[..], &flags].concat());
        server.wait_error(&server.fill("https://app.localhost:$PORT/"));
        let certs = |flags: &[&str]| server.cli_exactly(&[&["certs", "--state-dir", "state"], flags].concat()).stdout;
        let root = wait_for("the root", || Some(certs(&["--root"])).filter(|pem| !pem.is_empty()));
        let mut conn = TlsClient::trusting(&root).connect(&server.address(), "app.localhost");
        assert_eq!(conn.ask("GET /", &["Host: app.localhost"], "").text(), "page");
        assert!(certs(&[]).contains("app.localhost  local"));
    }
}

#[test]
fn status_and_metrics_show_the_expiry_and_the_next_renewal() {
    let server = Server::start(&auto_site("'localhost'").replace("root = '.'", "metrics = true"));
    let metrics = || TlsClient::trusting(&server.local_root()).connect(&server.address(), "localhost").get("/");
    let (metrics, entry) = (metrics(), server.certificate("localhost"));
    assert!(
        entry["not_before"].as_i64() < entry["renew_at"].as_i64()
            && entry["renew_at"].as_i64() < entry["not_after"].as_i64()
    );
    for (metric, key) in
        [("expiry_timestamp_seconds", "not_after"), ("renewal_timestamp_seconds", "renew_at"), ("failures", "failures")]
    {
        let line = format!("turnpike_certificate_{metric}{{name=\"localhost\",issuer=\"local\"}} {}\n", entry[key]);
        assert!(metrics.text().contains(&line), "{line}{}", metrics.text());
    }
    let expiry = jiff::Timestamp::from_second(entry["not_after"].as_i64().unwrap()).unwrap().to_string();
    assert!(server.cli(&["status"]).stdout.contains(&expiry) && server.cli(&["certs"]).stdout.contains(&expiry));
}
