//! Certificate files that another program renews.

use std::{fs, os::unix::fs::symlink};

use crate::harness::{App, Authority, Identity, Server, Setup, Signal, reply, wait_gone, wait_until};

fn site(name: &str) -> String {
    format!(
        "[[site]]\nhosts = '{name}.test'\nlisten_tls = '$ADDR'\ntls = {{ cert = '{name}.crt', key = '{name}.key' }}
        [[site.route]]\nrespond = 200\n"
    )
}

fn presents(ca: &Authority, server: &Server, name: &str, identity: &Identity) -> bool {
    ca.client().certificate(&server.address(), name).is_some_and(|der| der == *identity.chain()[0])
}

#[test]
fn a_renewed_pair_is_taken_without_a_reload_while_another_is_broken() {
    let ca = Authority::new("root");
    let [old_a, new_a, old_b, new_b] = ["a.test", "a.test", "b.test", "b.test"].map(|name| ca.issue(&[name]));
    let server = Setup::new().identity("a", &old_a).identity("b", &old_b).start(&(site("a") + &site("b")));
    let (mut kept, worker) = (ca.client().connect(&server.address(), "b.test"), server.worker());
    server.write("a.crt", &new_a.cert);
    // certbot swaps symbolic links.
    server.write_identity("b2", &new_b);
    for kind in ["crt", "key"] {
        symlink(format!("b2.{kind}"), server.path("link")).unwrap();
        fs::rename(server.path("link"), server.path(&format!("b.{kind}"))).unwrap();
    }
    wait_until("the new certificate", || presents(&ca, &server, "b.test", &new_b));
    assert!(server.certificate_error("a.test").contains("does not match"));
    server.wait_error("a.test keeps its old certificate");
    assert!(presents(&ca, &server, "a.test", &old_a));
    assert_eq!((kept.ask("GET /", &["Host: b.test"], "").status, server.worker()), (200, worker));

    server.write("a.key", &new_a.key);
    wait_until("the completed pair", || presents(&ca, &server, "a.test", &new_a));
    assert!(server.certificate("a.test")["last_error"].is_null());
    worker.signal(Signal::SIGKILL);
    wait_gone(&[worker]);
    assert!(presents(&ca, &server, "a.test", &new_a), "a replacement worker has it too");
}

#[test]
fn a_pair_that_would_fail_clients_is_not_taken() {
    let (ca, names) = (Authority::new("root"), ["expired", "other", "torn"]);
    let old = ca.issue(&["expired.test", "other.test", "torn.test"]);
    let server =
        names.iter().fold(Setup::new(), |setup, name| setup.identity(name, &old)).start(&names.map(site).concat());
    let expired = ca.issue_with(&["expired.test"], |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1));
    server.write_identity("expired", &expired);
    server.write_identity("other", &ca.issue(&["else.test"]));
    server.write("torn.crt", &old.cert[..200]);
    for (name, words) in
        [("expired.test", "expired at"), ("other.test", "no longer covers"), ("torn.test", "is damaged")]
    {
        assert!(server.certificate_error(name).contains(words) && presents(&ca, &server, name, &old), "{name}");
    }
}

#[test]
fn a_renewed_client_certificate_goes_to_the_upstream() {
    let (ca, stranger) = (Authority::new("root"), Authority::new("stranger"));
    let config = ca.issue(&["127.0.0.1"]).server_config(Some(&ca));
    let app = App::listen().script(move |conn| {
        if let Ok(mut conn) = conn.accept_tls(&config) {
            conn.read_request();
            conn.send(reply(200, &[], ""));
        }
    });
    let setup =
        Setup::new().var("APP", app.address()).file("ca.crt", ca.pem()).identity("own", &stranger.issue(&["own"]));
    let server = setup.start(
        "[[site.route]]\nproxy = 'app'
        [upstream.app]\nservers = 'https://$APP'\ntls = { ca = 'ca.crt', cert = 'own.crt', key = 'own.key' }",
    );
    assert_eq!(server.get("/").status, 502);
    server.write_identity("own", &ca.issue(&["own"]));
    server.wait_error("took the new certificate");
    server.sync_workers();
    assert_eq!(server.get("/").status, 200);
}
