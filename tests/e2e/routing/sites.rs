//! Listeners, and finding a site by its host.

use crate::harness::{Conn, Server, Setup, free_address, free_port};

fn site(keys: &str, name: &str) -> String {
    format!("[[site]]\n{keys}\n[[site.route]]\nrespond = {{ status = 200, body = '{name}' }}\n")
}

fn named(hosts: &str, name: &str) -> String {
    site(&format!("listen = '$ADDR'\nhosts = {hosts}"), name)
}

#[test]
fn an_exact_name_wins_then_the_longest_wildcard_then_the_default() {
    let sites = [
        site("listen = '$ADDR'", "default"),
        named("'*.example.com'", "wide"),
        named("'*.eu.example.com'", "narrow"),
        named("['Example.com', 'www.eu.example.com', '127.0.0.1']", "exact"),
    ];
    let server = Server::start(&sites.concat());
    let mut client = server.connect();
    for (host, expected) in [
        ("example.com", "exact"),
        ("EXAMPLE.com.:8443", "exact"),
        ("www.eu.example.com", "exact"),
        ("127.0.0.1:80", "exact"),
        ("a.eu.example.com", "narrow"),
        ("eu.example.com", "wide"),
        ("a.b.Example.com.", "wide"),
        ("notexample.com", "default"),
        ("example.com.test", "default"),
        ("[::1]:80", "default"),
    ] {
        assert_eq!(client.ask("GET /", &[&format!("Host: {host}")], "").text(), expected, "{host}");
    }
}

#[test]
fn with_no_default_site_an_unknown_host_gets_421() {
    let server = Server::start(&named("'*.a.test'", "a"));
    assert_eq!(server.ask("GET /", &["Host: a.test"], "").status, 421);
    let mut client = server.connect();
    client.send("GET / HTTP/1.0\r\n\r\n");
    assert_eq!(client.read_response().status, 421);
}

#[test]
fn a_site_is_found_only_on_its_own_listeners() {
    let sites = [named("'a.test'", "a"), site("listen = ['$ADDR', '$OTHER']\nhosts = 'b.test'", "b")];
    let server = Setup::new().var("OTHER", free_address()).start(&sites.concat());
    let status = |address, host| Conn::open(&server.fill(address)).ask("GET /", &[host], "").status;
    assert_eq!([status("$ADDR", "Host: a.test"), status("$ADDR", "Host: b.test")], [200, 200]);
    assert_eq!([status("$OTHER", "Host: a.test"), status("$OTHER", "Host: b.test")], [421, 200]);
}

#[test]
fn every_form_of_listener_serves() {
    let setup = Setup::new().var("BARE", free_port()).var("ALL", free_port()).var("SIX", free_port());
    let listen = "listen = [$BARE, ':$ALL', '[::1]:$SIX', { address = '$ADDR' }, 'unix:$DIR/web.sock']";
    let server = setup.start(&site(listen, "here"));
    let both_families = ["127.0.0.2:$BARE", "[::1]:$BARE", "127.0.0.1:$ALL", "[::1]:$ALL"];
    for address in both_families.iter().chain(&["[::1]:$SIX", "$ADDR", "unix:$DIR/web.sock"]) {
        assert_eq!(Conn::open(&server.fill(address)).get("/").text(), "here", "{address}");
    }
    for address in ["127.0.0.1:$SIX", "127.0.0.2:$PORT"] {
        assert!(Conn::try_open(&server.fill(address)).is_err(), "{address}");
    }
}

#[test]
fn each_of_a_thousand_included_sites_answers_for_itself() {
    let setup = Setup::new();
    let sites: String = (0..1000).map(|n| named(&format!("'s{n}.test'"), &n.to_string())).collect();
    setup.write("sites/all.toml", setup.fill(&sites));
    let server = setup.start("include = 'sites/*.toml'");
    let mut client = server.connect();
    for n in 0..1000 {
        assert_eq!(client.ask("GET /", &[&format!("Host: s{n}.test")], "").text(), n.to_string());
    }
}
