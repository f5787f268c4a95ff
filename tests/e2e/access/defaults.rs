//! Address lists, and the default access to status pages, TRACE and ACME challenges.

use crate::harness::{App, Conn, Server, Setup};

#[test]
fn deny_lists_add_up_and_only_false_lifts_them() {
    let server = Server::start(
        "[defaults]\ndeny = '127.0.0.9'
         [[site.route]]\npath = '/more'\nrespond = 200\ndeny = '127.0.0.8'
         [[site.route]]\npath = '/empty'\nrespond = 200\ndeny = []
         [[site.route]]\npath = '/lifted'\nrespond = 200\ndeny = false",
    );
    let statuses =
        |ip| ["/more", "/empty", "/lifted"].map(|path| Conn::open_from(ip, &server.address()).get(path).status);
    assert_eq!([statuses("127.0.0.9"), statuses("127.0.0.8")], [[403, 403, 200], [403, 200, 200]]);
    server.wait_error("`deny` lists add up");
    let said = server.cli(&["explain", "/more"]).stdout;
    assert!(said.contains(r#"deny = "127.0.0.9""#) && said.contains(r#"deny = "127.0.0.8""#), "{said}");
}

#[test]
fn a_status_route_with_no_access_rule_answers_only_private_clients() {
    let server = Server::start(
        "[server]\ntrusted_proxies = '127.0.0.2'
         [[site.route]]\npath = '/status'\nstatus = true\ndeny = '192.0.2.99'
         [[site.route]]\npath = '/metrics'\nmetrics = true
         [[site.route]]\npath = '/open'\nmetrics = true\nallow = ['0.0.0.0/0', '::/0']",
    );
    for (peer, header, expected) in [
        ("127.0.0.1", "Accept: */*", 200),
        ("127.0.0.2", "X-Forwarded-For: 10.1.1.1", 200),
        ("127.0.0.1", "X-Forwarded-For: 10.1.1.1", 200),
        ("127.0.0.2", "X-Forwarded-For: 192.0.2.1", 403),
        ("127.0.0.1", "X-Forwarded-For: 10.1.1.1, 192.0.2.1", 403),
        ("127.0.0.1", "X-Real-IP: 2001:db8::1", 403),
        ("127.0.0.2", "Forwarded: for=_hidden", 403),
    ] {
        let status = |line| Conn::open_from(peer, &server.address()).ask(line, &[header], "").status;
        assert_eq!(["GET /status", "GET /metrics", "GET /open"].map(status), [expected, expected, 200], "{header}");
    }
    assert!(server.cli(&["explain", "--client", "192.0.2.1", "/metrics"]).stdout.contains("answer    403"));
}

#[test]
fn an_unlisted_private_proxy_does_not_let_the_world_into_its_network() {
    let server = Server::start(
        "[server]\ntrusted_proxies = '127.0.0.2'
         [[site.route]]\npath = '/allow'\nrespond = 200\nallow = ['127.0.0.0/8', '198.51.100.0/24']
         [[site.route]]\npath = '/client'\nclient = ['127.0.0.0/8', '198.51.100.0/24']\nrespond = 200
         [[site.route]]\npath = '/client'\nrespond = 403
         [[site.route]]\npath = '/banned'\nclient = '127.0.0.1'\nrespond = 403
         [[site.route]]\nrespond = 200\nallow = ['0.0.0.0/0', '::/0']",
    );
    for (peer, header, expected) in [
        ("127.0.0.1", "Accept: */*", 200),
        ("127.0.0.1", "X-Forwarded-For: 10.1.1.1", 200),
        ("127.0.0.1", "X-Forwarded-For: 198.51.100.1", 200),
        ("127.0.0.1", "X-Forwarded-For: 198.51.100.1, 192.0.2.1", 403),
        ("127.0.0.1", "Forwarded: for=_hidden", 403),
        ("127.0.0.2", "X-Forwarded-For: 192.0.2.1, 127.0.0.3", 200),
        ("127.0.0.2", "X-Real-IP: 192.0.2.1", 403),
    ] {
        let status = |line| Conn::open_from(peer, &server.address()).ask(line, &[header], "").status;
        assert_eq!(["GET /allow", "GET /client", "GET /"].map(status), [expected, expected, 200], "{header}");
    }
    server.wait_error("server.trusted_proxies");
    assert_eq!(server.ask("GET /banned", &["X-Forwarded-For: 192.0.2.1"], "").status, 403);
}

#[test]
fn trace_reaches_an_app_only_through_a_route_that_lists_it() {
    let app = App::listen().saying("ok");
    let server = Setup::new()
        .var("APP", app.address())
        .start("[[site.route]]\npath = '/debug'\nmethods = 'TRACE'\nproxy = '$APP'\n[[site.route]]\nproxy = '$APP'");
    for line in ["TRACE /", "trace /", "TRACK /"] {
        let response = server.ask(line, &[], "");
        assert!(response.status == 405 && response.header("allow").is_some(), "{response:?}");
    }
    assert_eq!(app.connections(), 0);
    assert_eq!(server.ask("TRACE /debug", &[], "").status, 200);
}

#[test]
fn site_wide_guards_let_only_the_get_of_an_acme_token_through() {
    let app = App::listen().saying("proof");
    let token = "/.well-known/acme-challenge/a-B_1";
    let prefix = "prefix = '/.well-known/acme-challenge'";
    for (route, expected) in [
        (format!("{prefix}\nroot = 'www'"), 200),
        (format!("{prefix}\nproxy = '$APP'"), 200),
        ("root = 'www'".into(), 200),
        (format!("{prefix}\nroot = 'www'\ndeny = '127.0.0.1'"), 403),
        (format!("{prefix}\nroot = 'www'\nfallback = '/index.html'"), 403),
        ("proxy = '$APP'".into(), 403),
    ] {
        let setup = Setup::new().file(&format!("www{token}"), "proof").file("www/index.html", "").file("users", "");
        let guards = "allow = []\ndeny = '127.0.0.1'\nbasic_auth.file = 'users'";
        let server = setup.var("APP", app.address()).start(&format!("[defaults]\n{guards}\n[[site.route]]\n{route}"));
        assert_eq!(server.get(token).status, expected, "{route}");
        for line in [format!("POST {token}"), format!("GET {token}?a"), format!("GET {token}/..;/x"), "GET /".into()] {
            assert_eq!(server.ask(&line, &[], "").status, 403, "{line} with {route}");
        }
    }
}
