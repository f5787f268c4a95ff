//! The matchers `not` and `all`, a pattern on the whole query, and a site with `default`.

use super::routes;
use crate::harness::{App, Conn, Server, Setup, free_address};

#[test]
fn not_leaves_out_the_requests_that_match_all_of_one_table() {
    let server =
        routes(&["prefix = '/a'\nnot = [{ prefix = '/a/b', methods = 'POST' }, { header = { X-No = '.' } }]", ""]);
    let route = |line, headers| server.ask(line, headers, "").text().to_owned();
    let taken =
        [route("GET /a/b", &[]), route("POST /a/c", &[]), route("POST /a/b", &[]), route("GET /a", &["X-No: 1"])];
    assert_eq!(taken, ["0", "0", "1", "1"]);
}

#[test]
fn all_needs_every_pattern_and_takes_its_groups_from_the_last() {
    let server = Server::start(
        r"[[site.route]]
        regex = { all = ['^/(a|b)/', '/(\d+)$'] }
        header = { X-A = { all = ['x', 'y'] } }
        redirect = '/id/{1}'",
    );
    assert_eq!(server.ask("GET /a/7", &["X-A: yx"], "").header("location"), Some("/id/7"));
    for (line, header) in [("GET /c/7", "X-A: yx"), ("GET /a/x", "X-A: yx"), ("GET /a/7", "X-A: x")] {
        assert_eq!(server.ask(line, &[header], "").status, 404);
    }
}

#[test]
fn a_pattern_alone_matches_the_whole_query_as_it_was_sent() {
    let server = routes(&["query = '^a=%41&b'", "query = '^$'", ""]);
    assert_eq!(["/?a=%41&b=2", "/", "/?a=A&b=2"].map(|target| server.get(target).text().to_owned()), ["0", "1", "2"]);
}

#[test]
fn another_spelling_does_not_get_past_a_guard_that_relies_on_not() {
    let app = App::listen().saying("app");
    // The first leaves /admin to a later guard, and the second guards all but /public.
    for routes in [
        "not = { prefix = '/admin' }\nproxy = '$APP'\n[[site.route]]\nallow = []\nproxy = '$APP'",
        "not = { prefix = '/public' }\nrespond = 403\n[[site.route]]\nproxy = '$APP'",
    ] {
        let server = Setup::new().var("APP", app.address()).start(&format!("[[site.route]]\n{routes}"));
        assert_eq!(server.get("/public/a").status, 200);
        for target in ["/admin", "/ADMIN/a", "/admin;x", "/public/..;/admin"] {
            assert_eq!(server.get(target).status, 403, "{target} with {routes}");
        }
    }
}

#[test]
fn an_empty_not_is_an_error() {
    let setup = Setup::new();
    setup.configure("[[site.route]]\nnot = {}\nrespond = 200");
    assert!(setup.cli(&["check"]).stderr.contains("this `not` has no matcher"));
}

#[test]
fn default_takes_unknown_hosts_unless_a_site_without_hosts_or_an_earlier_one_does() {
    let other = free_address();
    let site = |name: &str, keys: &str| format!("[[site]]\n{keys}\n[[site.route]]\nrespond = {{ body = '{name}' }}\n");
    let sites = [
        site("plain", "hosts = 'plain.test'\nlisten = '$ADDR'"),
        site("first", "hosts = 'first.test'\ndefault = true\nlisten = ['$ADDR', '$OTHER']"),
        site("second", "hosts = 'second.test'\ndefault = true\nlisten = '$ADDR'"),
        site("nameless", "listen = '$OTHER'"),
    ];
    let server = Setup::new().var("OTHER", &other).start(&sites.concat());
    let site_for = |host: &str| server.ask("GET /", &[&format!("Host: {host}")], "").text().to_owned();
    assert_eq!(["unknown.test", "plain.test", "second.test"].map(site_for), ["first", "plain", "second"]);
    assert_eq!(Conn::open(&other).get("/").text(), "nameless");
}

#[test]
fn another_spelling_of_a_header_is_left_out_by_not_too() {
    let app = App::listen().saying("app");
    let routes = "[[site.route]]\nnot.header.X-Debug = '.'\nproxy = '$APP'\n[[site.route]]\nrespond = 403";
    let server = Setup::new().var("APP", app.address()).start(routes);
    let status = |header| server.ask("GET /", &[header], "").status;
    assert_eq!(["X-Other: 1", "X-Debug: 1", "X_Debug: 1"].map(status), [200, 403, 403]);
}
