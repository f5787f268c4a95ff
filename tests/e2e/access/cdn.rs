//! `server.client_ip_header`.

use crate::harness::{App, Conn, Recipe, Server, Setup};

#[test]
fn the_recipe_gives_logs_limits_and_guards_the_clients_address() {
    let app = App::listen().saying("app");
    let recipe = Recipe::read("trusted-proxies.md", "Behind a CDN")
        .with("127.0.0.1:3000", app.address())
        .with("198.51.100.0/24", "127.0.0.1");
    let server = Setup::new().start(&(recipe.config(0) + "deny = '203.0.113.9'\nrate_limit = { rate = '1/h' }"));
    let ask = |peer, client: &str| {
        let headers = [&format!("CF-Connecting-IP: {client}"), "X-Forwarded-For: 192.0.2.1"];
        Conn::open_from(peer, &server.address()).ask("GET /", &headers, "").status
    };
    let clients = ["203.0.113.7", "203.0.113.7", "203.0.113.9", "2001:db8::1"];
    assert_eq!(clients.map(|client| ask("127.0.0.1", client)), [200, 429, 403, 200]);
    server.wait_access("203.0.113.7 - ");
    let seen = app.last_request();
    assert_eq!([seen.header("x-real-ip"), seen.header("cf-connecting-ip")], [Some("2001:db8::1"); 2]);

    assert_eq!(["203.0.113.9", "203.0.113.10"].map(|client| ask("127.0.0.2", client)), [200, 429]);
    let seen = app.last_request();
    assert_eq!([seen.header("x-real-ip"), seen.header("cf-connecting-ip")], [Some("127.0.0.2"), None]);
}

#[test]
fn only_what_the_trusted_proxy_has_written_counts_or_reaches_the_app() {
    let app = App::listen().saying("app");
    let behind =
        |name| Server::proxying(&app, &format!("[server]\ntrusted_proxies = '127.0.0.1'\nclient_ip_header = '{name}'"));
    let client_of = |server: &Server, peer, headers: &[&str]| {
        Conn::open_from(peer, &server.address()).ask("GET /", headers, "");
        app.last_request().header("x-real-ip").unwrap().to_owned()
    };
    let server = behind("X-Visitor");
    for (headers, client) in [
        (&["x-visitor: 192.0.2.1:80"][..], "192.0.2.1"),
        (&["X-Visitor: 192.0.2.1", "X-Visitor: 192.0.2.2, 192.0.2.3"], "192.0.2.3"),
        (&["X-Visitor: unknown", "X-Forwarded-For: 192.0.2.4"], "192.0.2.4"),
        (&["X_Visitor: 192.0.2.1"], "127.0.0.1"),
    ] {
        assert_eq!(client_of(&server, "127.0.0.1", headers), client);
    }
    assert_eq!(app.last_request().header("x_visitor"), None);
    assert_eq!(client_of(&server, "127.0.0.2", &["X-Visitor: 192.0.2.1"]), "127.0.0.2");
    assert_eq!(app.last_request().header("x-visitor"), None);

    let server = behind("CloudFront-Viewer-Address");
    assert_eq!(client_of(&server, "127.0.0.1", &["CloudFront-Viewer-Address: 2001:db8::1:4433"]), "2001:db8::1");
}
