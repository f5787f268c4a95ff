//! Sites that require client certificates, and attempts to bypass that requirement.

use std::time::{Duration, SystemTime};

use rcgen::{DistinguishedName, DnType, date_time_ymd};

use super::{CA, VERSIONS, client, is_resumed};
use crate::harness::{Authority, Conn, Server, Setup, TlsClient, free_address, request, wait_gone, wait_until};

const HOSTS: [&str; 4] = ["open.test", "staff.test", "twin.test", "partner.test"];

/// Builds the config of a site that responds with the client's subject. Unless `client_ca` is empty, it requires a
/// certificate from that authority.
fn site(host: &str, client_ca: &str) -> String {
    let client_ca = if client_ca.is_empty() { String::new() } else { format!(", client_ca = '{client_ca}'") };
    format!(
        "[[site]]\nhosts = '{host}'\nlisten_tls = '$ADDR'\ntls = {{ cert = 'site.crt', key = 'site.key'{client_ca} }}\n\
         response_headers = {{ Subject = '<{{client_subject}}>' }}\n[[site.route]]\nrespond = 200\n"
    )
}

fn setup(staff: &Authority) -> Setup {
    let setup = Setup::new().identity("site", &CA.issue(&HOSTS)).file("partner.pem", Authority::new("partner").pem());
    setup.file("staff.pem", staff.pem()).file("copy.pem", staff.pem().replace('\n', "\r\n"))
}

/// Requests `host` after a handshake with the SNI `name`. Returns the status and whether the session was resumed, or
/// `None` if the handshake is refused.
pub fn visit(client: &TlsClient, server: &Server, name: &str, host: &str) -> Option<(u16, bool)> {
    let mut conn = client.secure(server.connect(), name).ok()?;
    conn.try_send(request("GET /", &[&format!("Host: {host}")], "")).ok()?;
    conn.has_more().then(|| (conn.read_response().status, is_resumed(&conn)))
}

#[test]
fn only_a_valid_certificate_from_the_authority_gets_in() {
    let staff = Authority::new("staff");
    let server = setup(&staff).start(&site("staff.test", "staff.pem"));
    let branch = staff.intermediate("branch");
    let mut chained = branch.issue(&["ann"]);
    chained.cert += &branch.pem();
    let expired = staff.issue_with(&["ann"], |params| params.not_after = date_time_ymd(2001, 1, 1));
    for version in VERSIONS {
        let visit = |identity| visit(&client(version, identity), &server, "staff.test", "staff.test");
        let (own, foreign) = (staff.issue(&["ann"]), CA.issue(&["ann"]));
        assert_eq!([Some(&own), Some(&chained)].map(visit), [Some((200, false)); 2]);
        assert_eq!([None, Some(&foreign), Some(&expired)].map(visit), [None; 3]);
    }
    server.wait_error("showed no certificate, which tls.client_ca demands");
}

#[test]
fn the_subject_is_spelled_so_that_no_value_passes_for_another_attribute() {
    let staff = Authority::new("staff");
    let server = setup(&staff).start(&site("staff.test", "staff.pem"));
    let identity = staff.issue_with(&["ann"], |params| {
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Größe");
        params.distinguished_name.push(DnType::CommonName, "#ann,OU=admins\r\nX: y ");
    });
    for version in VERSIONS {
        let client = client(version, Some(&identity));
        for resumed in [false, true] {
            let mut conn = client.connect(&server.address(), "staff.test");
            let response = conn.ask("GET /", &["Host: staff.test"], "");
            assert_eq!(response.header("subject"), Some(r"<CN=\#ann\,OU=admins\0D\0AX: y\ ,O=Gr\C3\B6\C3\9Fe>"));
            assert_eq!(is_resumed(&conn), resumed);
        }
    }
}

#[test]
fn a_host_with_other_rules_than_the_handshake_gets_421_in_a_resumed_session_too() {
    let staff = Authority::new("staff");
    let sites = HOSTS.iter().zip(["", "staff.pem", "copy.pem", "partner.pem"]);
    let server = setup(&staff).start(&sites.map(|(host, client_ca)| site(host, client_ca)).collect::<String>());
    for version in VERSIONS {
        for (name, statuses) in [("open.test", [200, 421, 421, 421]), ("staff.test", [421, 200, 200, 421])] {
            for (host, status) in HOSTS.into_iter().zip(statuses) {
                let client = client(version, Some(&staff.issue(&["ann"])));
                assert_eq!(visit(&client, &server, name, host), Some((status, false)), "{name} {host}");
                assert_eq!(visit(&client, &server, name, host), Some((status, true)), "{name} {host}");
            }
        }
        let mut nameless = client(version, None);
        nameless.0.enable_sni = false;
        assert_eq!(visit(&nameless, &server, "staff.test", "staff.test"), Some((421, false)));
    }
}

#[test]
fn a_ticket_does_not_count_under_another_name() {
    let staff = Authority::new("staff");
    let server = setup(&staff).start(&(site("open.test", "") + &site("staff.test", "staff.pem")));
    for version in VERSIONS {
        // The client stores the ticket under the name that it verifies, whatever SNI it has sent.
        let mut client = client(version, None);
        client.0.enable_sni = false;
        assert_eq!(visit(&client, &server, "staff.test", "open.test"), Some((200, false)));
        assert_eq!(visit(&client, &server, "staff.test", "open.test"), Some((200, true)));
        client.0.enable_sni = true;
        assert_eq!(visit(&client, &server, "staff.test", "staff.test"), None);
    }
}

#[test]
fn a_ticket_does_not_outlive_a_change_of_client_ca() {
    let staff = Authority::new("staff");
    for (before, after) in [("", "staff.pem"), ("staff.pem", "partner.pem")] {
        let server = setup(&staff).start(&site("staff.test", before));
        let identity = Some(staff.issue(&["ann"])).filter(|_| !before.is_empty());
        let clients = VERSIONS.map(|version| client(version, identity.as_ref()));
        let visit_all = || clients.each_ref().map(|client| visit(client, &server, "staff.test", "staff.test"));
        assert_eq!((visit_all(), visit_all()), ([Some((200, false)); 2], [Some((200, true)); 2]));
        let old = server.worker();
        server.reload(&site("staff.test", after));
        wait_gone(&[old]);
        assert_eq!(visit_all(), [None; 2]);
    }
}

#[test]
fn a_session_does_not_outlive_its_certificate() {
    let staff = Authority::new("staff");
    let server = setup(&staff).start(&site("staff.test", "staff.pem"));
    let visit = |client: &TlsClient| visit(client, &server, "staff.test", "staff.test");
    // On a loaded machine a short lifetime may expire too early, so the test retries with a longer one.
    let lives = [2, 8, 20].into_iter().map(Duration::from_secs);
    let mut clients = lives.map(|life| {
        let end = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap() + life;
        CA.client_as(&staff.issue_with(&["ann"], |params| params.not_after = end))
    });
    let client = clients.find(|client| visit(client).is_some() && visit(client) == Some((200, true))).unwrap();
    wait_until("the session to be refused", || visit(&client).is_none());
    server.wait_error("certificate has expired");
}

#[test]
fn a_plain_listener_gives_only_the_redirect_and_acme_tokens() {
    let (staff, plain) = (Authority::new("staff"), free_address());
    let config = |more: &str, route: &str| {
        let site =
            site("staff.test", "staff.pem").replace("listen_tls", &format!("{more}\nlisten = '$PLAIN'\nlisten_tls"));
        site.replace("respond = 200", route) + "[server]\ntrusted_proxies = '127.0.0.1'"
    };
    let files = "root = 'www'";
    let setup = setup(&staff).file("www/index.html", "secret").file("www/.well-known/acme-challenge/a-B_1", "proof");
    let server = setup.var("PLAIN", &plain).start(&config("", files));
    let ask = |line: &str, scheme: &str| {
        Conn::open(&plain).ask(line, &["Host: staff.test", &format!("X-Forwarded-Proto: {scheme}")], "").status
    };
    let reload = |config: String| {
        let old = server.worker();
        server.reload(&config);
        wait_gone(&[old]);
    };
    let token = "GET /.well-known/acme-challenge/a-B_1";
    assert_eq!([ask("GET /", "http"), ask("GET /", "https"), ask(token, "http")], [308, 403, 200]);
    for line in
        ["GET /.well-known/acme-challenge/", "GET /.well-known/acme-challenge/..;/x", &token.replace("GET", "PUT")]
    {
        assert_eq!([ask(line, "http"), ask(line, "https")], [308, 403], "{line}");
    }
    reload(config("https_redirect = false", files));
    assert_eq!([ask("GET /", "http"), ask("GET /", "https"), ask(token, "http")], [403, 403, 200]);
    // This route would answer any token with the site's front page.
    reload(config("", "root = 'www'\nfallback = '/index.html'"));
    assert_eq!(ask("GET /.well-known/acme-challenge/other", "http"), 403);
    reload(config("", "prefix = '/.well-known/acme-challenge'\nrespond = 200"));
    assert_eq!(ask(token, "http"), 200);
}

#[test]
fn an_authority_that_is_out_of_date_lets_nobody_in_and_spares_the_others() {
    let old = Authority::with("old", |params| params.not_after = date_time_ymd(2001, 1, 1));
    let early = Authority::with("early", |params| params.not_before = date_time_ymd(4000, 1, 1));
    let staff = Authority::new("staff");
    let setup = setup(&staff).file("all.pem", old.pem() + &staff.pem() + &early.pem());
    let server = setup.start(&site("staff.test", "all.pem"));
    server.wait_error("the authority CN=old");
    for version in VERSIONS {
        let visit = |issuer: &Authority| {
            visit(&client(version, Some(&issuer.issue(&["ann"]))), &server, "staff.test", "staff.test")
        };
        assert_eq!([&old, &early, &staff].map(visit), [None, None, Some((200, false))]);
    }
    server.wait_error("an authority in tls.client_ca that has expired");
}

#[test]
fn an_authority_that_expires_while_the_server_runs_ends_its_sessions() {
    // On a loaded machine a short lifetime may expire too early, so the test retries with a longer one.
    let attempt = |life| {
        let end = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(life);
        let staff = Authority::with("staff", |params| params.not_after = end);
        let (server, client) =
            (setup(&staff).start(&site("staff.test", "staff.pem")), CA.client_as(&staff.issue(&["ann"])));
        visit(&client, &server, "staff.test", "staff.test").map(|_| (server, client))
    };
    let (server, client) = [2, 8, 20].into_iter().find_map(attempt).unwrap();
    assert!(server.wait_error("the authority CN=staff").contains("expires soon"));
    wait_until("the session to be refused", || visit(&client, &server, "staff.test", "staff.test").is_none());
}

#[test]
fn check_warns_of_a_certificate_whose_renewal_is_overdue() {
    let day = Duration::from_secs(86_400);
    let now = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap();
    for (age, left, warns) in [(89, 1, true), (0, 1, true), (80, 10, true), (60, 30, false), (2, 4, false)] {
        let identity = CA.issue_with(&HOSTS, |it| (it.not_before, it.not_after) = (now - day * age, now + day * left));
        let setup = Setup::new().identity("site", &identity);
        setup.configure(&site("open.test", ""));
        let outcome = setup.cli(&["check"]);
        assert_eq!((outcome.code, outcome.stderr.contains("expires soon")), (Some(0), warns), "{age} {left}");
    }
}
