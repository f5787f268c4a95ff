//! `tls.min_version` and `tls.client_crl`, for new, resumed and relayed connections.

use super::{CA, VERSIONS, client, client_ca::visit};
use crate::harness::{Authority, Identity, Setup};

const REVOKING: &str = "client_ca = 'staff.pem', client_crl = 'staff.crl'";

fn site(host: &str, tls: &str) -> String {
    format!(
        "[[site]]\nhosts = '{host}'\nlisten_tls = '$ADDR'\ntls = {{ cert = 'site.crt', key = 'site.key', {tls} }}\n\
         [[site.route]]\nrespond = 200\n"
    )
}

fn setup() -> Setup {
    Setup::new().identity("site", &CA.issue(&["a.test", "b.test"]))
}

fn numbered(authority: &Authority, serial: u64) -> Identity {
    authority.issue_with(&["ann"], |params| params.serial_number = Some(serial.into()))
}

#[test]
fn min_version_holds_in_the_handshake_for_another_sites_connection_and_after_a_reload() {
    let server = setup().start(&(site("a.test", "min_version = 1.2") + &site("b.test", "min_version = 'TLSv1.3'")));
    let status = |version, name, host| visit(&client(version, None), &server, name, host).map(|(status, _)| status);
    assert_eq!(VERSIONS.map(|version| status(version, "a.test", "a.test")), [Some(200); 2]);
    assert_eq!(VERSIONS.map(|version| status(version, "b.test", "b.test")), [None, Some(200)]);
    assert_eq!(VERSIONS.map(|version| status(version, "a.test", "b.test")), [Some(421), Some(200)]);
    server.wait_error("no version from tls.min_version on");

    let mut open = VERSIONS.map(|version| client(version, None).connect(&server.address(), "a.test"));
    let mut ask_all = || open.each_mut().map(|conn| conn.ask("GET /", &["Host: a.test"], "").status);
    assert_eq!(ask_all(), [200, 200]);
    server.reload(&site("a.test", "min_version = '1.3'"));
    assert_eq!(ask_all(), [421, 200]);
}

#[test]
fn a_revocation_ends_new_resumed_and_open_sessions_and_spares_the_others() {
    let staff = Authority::new("staff");
    let config = site("a.test", REVOKING) + &site("b.test", "client_ca = 'staff.pem'");
    let server = setup().file("staff.pem", staff.pem()).file("staff.crl", staff.revoke(&[]).der()).start(&config);
    for version in VERSIONS {
        server.write("staff.crl", staff.revoke(&[]).der());
        server.reload(&config);
        let clients = [200, 201].map(|serial| client(version, Some(&numbered(&staff, serial))));
        let visit_all = |name| clients.each_ref().map(|client| visit(client, &server, name, "a.test"));
        assert_eq!((visit_all("a.test"), visit_all("a.test")), ([Some((200, false)); 2], [Some((200, true)); 2]));
        let mut open = clients.each_ref().map(|client| client.connect(&server.address(), "a.test"));
        let mut ask_all = || open.each_mut().map(|conn| conn.ask("GET /", &["Host: a.test"], "").status);
        assert_eq!(ask_all(), [200, 200]);

        server.write("staff.crl", format!("\u{feff}{}", staff.revoke(&[200]).pem().unwrap().replace('\n', "\r\n")));
        server.reload(&config);
        assert_eq!(ask_all(), [421, 200]);
        assert_eq!(visit_all("a.test"), [None, Some((200, false))]);
        assert_eq!(visit_all("b.test"), [Some((421, false)); 2]);
    }
    server.wait_error("is revoked by tls.client_crl");
}

#[test]
fn an_issuer_that_is_revoked_or_has_no_list_lets_nobody_in() {
    let staff = Authority::new("staff");
    let [good, revoked, unlisted] = [1_u64, 2, 3].map(|serial| {
        staff.intermediate_with(&format!("branch {serial}"), |params| params.serial_number = Some(serial.into()))
    });
    let lists = [staff.revoke(&[2]), good.revoke(&[]), revoked.revoke(&[])].map(|list| list.pem().unwrap());
    let server =
        setup().file("staff.pem", staff.pem()).file("staff.crl", lists.concat()).start(&site("a.test", REVOKING));
    let gets_in = |branch: Authority| {
        let mut identity = numbered(&branch, 2);
        identity.cert += &branch.pem();
        visit(&CA.client_as(&identity), &server, "a.test", "a.test").is_some()
    };
    assert_eq!([good, revoked, unlisted].map(gets_in), [true, false, false]);
    server.wait_error("an authority that tls.client_crl revokes");
    server.wait_error("an authority that has no list in tls.client_crl");
}

#[test]
fn check_names_what_is_wrong_with_a_list_or_a_version() {
    let staff = Authority::new("staff");
    let setup = setup().file("staff.pem", staff.pem());
    for (tls, list, words) in [
        (REVOKING, staff.pem(), "holds no revocation list"),
        (REVOKING, Authority::new("staff").revoke(&[]).pem().unwrap(), "has not signed"),
        ("client_crl = 'staff.crl'", String::new(), "works only with `client_ca`"),
        ("min_version = '1.1'", String::new(), r#"must be "1.2" or "1.3""#),
    ] {
        setup.write("staff.crl", list);
        setup.configure(&site("a.test", tls));
        let outcome = setup.cli(&["check"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(words), "{outcome:?}");
    }
}
