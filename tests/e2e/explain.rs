//! `turnpike explain`.

use crate::harness::{App, Setup};

const CONFIG: &str = "[defaults]
compress = true
[[site]]
listen = '$ADDR'
hosts = 'app.test'
timeouts = { send = '5s' }
[[site.route]]
prefix = '/admin'
allow = '10.0.0.0/8'
basic_auth = { file = 'users' }
respond = 204
[[site.route]]
regex = '^/old/(.*)'
header = { X-Old = '.' }
redirect = '/new/{1}'
[[site.route]]
prefix = '/api'
strip_prefix = true
request_headers = { X-Request-Id = 'fixed' }
proxy = '$APP'
[[site.route]]
methods = 'GET'
root = 'www'
fallback = '/index.html'
cache_control = 'no-cache'
[[site]]
listen = '$ADDR'
hosts = 'php.test'
[[site.route]]
root = 'www'
php = 'unix:fpm.sock'
";

fn setup(app: &App) -> Setup {
    let files = ["users", "www/index.html", "www/a b.css", "www/.env", "www/index.php"];
    let setup = files.iter().fold(Setup::new(), |setup, name| setup.file(name, "")).var("APP", app.address());
    setup.configure(CONFIG);
    setup
}

/// Asserts that `explain` prints these lines in this order, ignoring spacing and the test's directory.
#[track_caller]
fn assert_says(setup: &Setup, arguments: &[&str], expected: &[&str]) -> String {
    let outcome = setup.cli(&[&["explain"], arguments].concat());
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    let text = outcome.stdout.replace(&setup.fill("$DIR/"), "");
    let mut lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    for wanted in expected {
        assert!(lines.any(|line| line == setup.fill(wanted)), "no {wanted:?} in its place in\n{text}");
    }
    text
}

#[test]
fn explain_shows_the_site_the_routes_tried_the_settings_and_the_file() {
    let expected = [
        "site turnpike.toml:3 app.test",
        "skipped turnpike.toml:7 prefix = \"/admin\" does not match",
        "skipped turnpike.toml:12 regex = '^/old/(.*)' does not match",
        "route turnpike.toml:21 methods = [\"GET\", \"HEAD\"]",
        "settings turnpike.toml:6 timeouts.send = \"5s\"",
        "turnpike.toml:2 compress = true",
        "turnpike.toml:25 cache_control = \"no-cache\"",
        "default max_body = \"100MiB\"",
        "file www/a b.css",
        "answer 200 OK",
        "Cache-Control: no-cache",
    ];
    assert_says(&setup(&App::listen()), &["http://App.test:$PORT/x/../a b.css#top"], &expected);
}

#[test]
fn explain_says_why_a_file_is_not_served() {
    let setup = setup(&App::listen());
    assert_says(&setup, &["app.test/"], &["file www/index.html", "answer 200 OK"]);
    assert_says(&setup, &["app.test/x"], &["file www/x is missing", "file www/index.html", "answer 200 OK"]);
    assert_says(&setup, &["app.test/.env"], &["file www/.env is hidden by dotfiles = false", "answer 404 Not Found"]);
}

#[test]
fn explain_heeds_the_method_the_headers_and_the_client() {
    let setup = setup(&App::listen());
    assert_says(&setup, &["-X", "post", "app.test/"], &["route none matches", "answer 404 Not Found"]);
    assert_says(&setup, &["-H", "X-Old: 1", "app.test/old/a"], &["answer 308 Permanent Redirect", "Location: /new/a"]);
    assert_says(
        &setup,
        &["app.test/admin"],
        &["refused the client's address is not listed in allow", "answer 403 Forbidden"],
    );
    let let_in = ["if it gives a password from users; else 401", "answer 204 No Content"];
    assert_says(&setup, &["--client", "10.0.0.1", "-H", "Host: app.test", "/admin"], &let_in);
}

#[test]
fn explain_shows_the_request_that_an_app_really_gets_and_sends_none() {
    let app = App::listen().saying("ok");
    let (setup, headers) = (setup(&app), ["Host: app.test", "X-Real-IP: 10.0.0.1"]);
    let arguments = ["-H", headers[0], "-H", headers[1], "/api/a%2Fb?c"];
    let text = assert_says(&setup, &arguments, &["rewrite /a%2Fb?c", "upstream $APP"]);
    assert_eq!(app.connections(), 0);

    setup.start(CONFIG).ask("GET /api/a%2Fb?c", &headers, "");
    let told: Vec<_> = text.lines().skip_while(|line| !line.starts_with("upstream")).skip(1).map(str::trim).collect();
    assert_eq!(told, app.last_request().head.replace(" HTTP/1.1", "").trim().lines().collect::<Vec<_>>());
}

#[test]
fn explain_shows_what_a_script_is_told() {
    let expected = ["upstream unix:fpm.sock", "SCRIPT_FILENAME=www/index.php", "PATH_INFO=/a"];
    assert_says(&setup(&App::listen()), &["php.test/index.php/a"], &expected);
}

#[test]
fn a_request_that_the_server_refuses_is_explained_and_a_bad_question_is_an_error() {
    let setup = setup(&App::listen());
    assert_says(&setup, &["app.test/../a"], &["answer 400 Bad Request: the path climbs above the root"]);
    assert_says(&setup, &["other.test/"], &["answer 421 Misdirected Request"]);
    for (arguments, cause) in [
        (&["explain", "https://app.test:$PORT/"][..], "nothing listens for https"),
        (&["explain", "ftp://app.test/"], "neither an http nor an https URL"),
        (&["explain", "-H", "X-A", "app.test/"], "Name: value"),
    ] {
        let outcome = setup.cli(arguments);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
    }
}
