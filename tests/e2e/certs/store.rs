//! The store in `server.state_dir`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use super::auto_site;
use crate::harness::{Server, Setup, TlsClient};

const CERTIFICATE: &str = "state/certificates/local/names/localhost/certificate.pem";

#[test]
fn a_second_server_on_the_store_is_refused() {
    let first = Server::start(&auto_site("'localhost'"));
    first.local_root();
    assert_eq!(first.cli(&["upgrade"]).code, Some(0));
    let second = Setup::new().var("FIRST", first.dir().display());
    second.configure(&auto_site("'a.test'").replace("'state'", "'$FIRST/state'"));
    let outcome = second.cli(&["run"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("another server is using"), "{outcome:?}");
}

#[test]
fn a_directory_of_a_later_release_or_of_another_program_is_left_alone() {
    for (file, words) in [("version", "has format version 2"), ("site.crt", "is not a certificate store")] {
        let setup = Setup::new().file(&format!("state/certificates/{file}"), "2\n");
        setup.configure(&auto_site("'localhost'"));
        let outcome = setup.cli(&["run"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(words), "{outcome:?}");
    }
}

#[test]
fn no_client_gets_a_file_of_the_store_even_from_workers_that_could_read_it() {
    let own_user = format!("[server]\nuser = {}", nix::unistd::geteuid());
    let server = Setup::new().file("index.html", "").start(&auto_site("'localhost'").replace("[server]", &own_user));
    let mut conn = TlsClient::trusting(&server.local_root()).connect(&server.address(), "localhost");
    symlink(CERTIFICATE, server.path("link")).unwrap();
    let statuses = ["/", &format!("/{CERTIFICATE}"), "/state/certificates/local/authority.pem", "/link"]
        .map(|path| conn.get(path).status);
    assert_eq!(statuses, [200, 404, 404, 404]);
    let mode = |name| fs::metadata(server.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("state/certificates"), mode(CERTIFICATE)], [0o700, 0o600]);
}

#[test]
fn a_damaged_certificate_is_replaced() {
    let mut server = Server::start(&auto_site("'localhost'"));
    let client = TlsClient::trusting(&server.local_root());
    client.wait_certificate(&server.address(), "localhost");
    server.cli(&["stop"]);
    server.wait_exit();
    server.write(CERTIFICATE, &server.read(CERTIFICATE)[..400]);
    let server = server.restart();
    assert!(client.certificate(&server.address(), "localhost").is_some());
    server.wait_error("certificate.pem is not valid PEM");
}

#[test]
fn a_store_that_cannot_be_created_is_reported_and_tried_again() {
    let server = Setup::new().file("state", "").start(&auto_site("'localhost'").replace("'state'", "'state/in'"));
    assert!(server.certificate_error("localhost").contains("server.state_dir"));
    fs::remove_file(server.path("state")).unwrap();
    TlsClient::trusting(&server.local_root()).wait_certificate(&server.address(), "localhost");
}

#[test]
fn a_store_that_is_deleted_under_the_server_is_made_anew_at_the_next_renewal() {
    let server = Server::start(&auto_site("'localhost'"));
    let old_root = server.local_root();
    TlsClient::trusting(&old_root).wait_certificate(&server.address(), "localhost");
    fs::remove_dir_all(server.path("state")).unwrap();
    server.cli(&["certs", "--renew", "localhost"]);
    server.wait_error("has been deleted");
    TlsClient::trusting(&server.local_root()).wait_certificate(&server.address(), "localhost");
    assert!(server.path(CERTIFICATE).exists() && server.local_root() != old_root);
}
