//! Environment variables in the config: an empty one is an error, and no value shows in any output.

use crate::harness::*;

const SECRET: &str = "Hush 7\"x-Hush";

#[track_caller]
fn assert_masked(text: &str, name: &str) {
    assert!(!text.to_lowercase().contains("hush") && text.contains(name), "{text}");
}

#[test]
fn an_empty_variable_is_an_error_unless_the_config_allows_it() {
    for value in ["", " \n"] {
        let setup = Setup::new().env("V", value);
        for route in ["root = '${V}/'", "header = { X-Key = '${V}' }\nrespond = 200"] {
            setup.configure(&format!("[[site.route]]\n{route}"));
            let outcome = setup.cli(&["check"]);
            assert!(outcome.code == Some(1) && outcome.stderr.contains("`V` is empty"), "{outcome:?}");
        }
    }
    let server = Setup::new().env("V", "").start("[[site.route]]\nrespond = { body = '<${V:-}>' }");
    assert_eq!(server.get("/").text(), "<>");
}

#[test]
fn explain_prints_variables_as_written() {
    let setup = Setup::new().env("TOKEN", SECRET).env("N", "1").env("PIN", "zq").file("www/index.php", "");
    for route in [
        "proxy = 1\nrequest_headers = { Authorization = 'Bearer ${TOKEN}' }",
        "proxy = 1\nrewrite = '/a?key=${TOKEN}'",
        "redirect = 'https://a.test/${TOKEN}'",
        "respond = 200\nresponse_headers = { X-A = ['a', 'a${TOKEN}a'] }",
        "respond = 200\nheader = { X-Key = '^${TOKEN}$' }",
        "respond = 200\nprefix = '/${TOKEN}'",
        "respond = 200\next = 'a'\nquery = { k = '${TOKEN}' }\n[[site.route]]\npath = '/${TOKEN}'\nrespond = 200",
        "respond = 200\nforward_auth = { url = 'http://127.0.0.1:1/?k=${TOKEN}' }",
        "root = 'www'\nphp = 1\nphp_params = { DB = '${TOKEN}' }",
    ] {
        setup.configure(&format!("[server]\nworkers = '${{N}}'\n[[site.route]]\n{route}"));
        let outcome = setup.cli(&["explain", "http://$ADDR/"]);
        assert_masked(&outcome.stdout, "${TOKEN}");
        assert!(outcome.stdout.contains("from 127.0.0.1"), "{outcome:?}");
    }
    setup.configure("[[site.route]]\nrespond = 200\nrequest_headers = { X-Pin = '${PIN}' }");
    assert!(setup.cli(&["explain", "http://$ADDR/"]).stdout.contains("X-Pin = '${PIN}'"));
}

#[test]
fn errors_and_hints_print_variables_as_written() {
    let setup = Setup::new().env("TOKEN", SECRET).env("URL", "https://ann:hush-hush@a.test/hush");
    for (route, name) in [
        ("respond = 200\nmax_body = '${TOKEN}'", "${TOKEN}"),
        ("respond = 200\nprefix = '${TOKEN}'", "${TOKEN}"),
        ("respond = 200\nmethods = '${TOKEN}'", "${TOKEN}"),
        ("respond = 200\nbasic_auth = { realm = 'a', file = '${TOKEN}' }", "${TOKEN}"),
        ("root = '${TOKEN}'", "${TOKEN}"),
        ("proxy = '${URL}'", "${URL}"),
        ("respond = 200\nforward_auth = { url = '${URL}' }", "${URL}"),
    ] {
        setup.configure(&format!("[[site.route]]\n{route}"));
        assert_masked(&setup.cli(&["check"]).stderr, name);
    }
}

#[test]
fn the_error_log_and_status_show_addresses_and_no_other_variable() {
    let down = free_address();
    let server = Setup::new().env("KEY", "hush-hush").env("APP", &down);
    let server = server.start("[[site.route]]\nprefix = '/${KEY}'\nproxy = '${APP}'\naccess_log = false");
    assert_eq!(server.get("/hush-hush/a").status, 502);
    assert!(server.wait_error("GET /${KEY}/a").contains(&down));
    assert_masked(&server.error_log(), "${KEY}");
    assert_masked(&server.cli(&["status", "--json"]).stdout, &down);
}
