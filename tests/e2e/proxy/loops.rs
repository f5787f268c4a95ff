//! `Via`, and routes that lead back to the server.

use crate::harness::{App, Server, Setup};

#[test]
fn the_app_gets_via_with_the_earlier_entries() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    server.ask("GET /", &["Via: 1.0 a", "Via: 1.1 b (c)"], "");
    assert_eq!(app.last_request().header("via"), Some("1.0 a, 1.1 b (c), 1.1 turnpike"));
}

#[test]
fn a_route_that_leads_back_to_itself_gets_508_after_a_few_rounds() {
    for route in [
        "proxy = '$ADDR'",
        "proxy = 'h2c://$ADDR'",
        "proxy = '$ADDR'\nrewrite = '/longer{path}'",
        "respond = 200\nforward_auth = { url = 'http://$ADDR/check' }",
    ] {
        let server = Server::start(&format!("[server]\nmax_connections = 20\n[[site.route]]\n{route}"));
        let response = server.ask("POST /a", &[], "body");
        assert_eq!(response.status, 508, "{route}");
        assert!(response.header("via").is_some_and(|via| via.ends_with("turnpike")), "{response:?}");
        server.wait_error("leads back to this server");
    }
}

#[test]
fn a_request_may_pass_the_same_route_twice() {
    let app = App::listen().saying("ok");
    let server = Setup::new()
        .var("APP", app.address())
        .start("[[site.route]]\nprefix = '/a'\nstrip_prefix = true\nproxy = '$ADDR'\n[[site.route]]\nproxy = '$APP'");
    assert_eq!(server.get("/a/a/b").text(), "ok");
}
