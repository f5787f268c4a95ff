//! `error_pages`, and the built-in error page.

use super::{serving, sparse};
use crate::harness::*;

#[test]
fn the_nearest_page_replaces_the_body_and_keeps_the_status_and_fields() {
    let setup = Setup::new()
        .var("DOWN", free_address())
        .file("404.html", "gone")
        .file("4xx.txt", "no")
        .file("5xx.html", "down");
    let server = setup.start(
        "[defaults]\nerror_pages = { 4xx = '4xx.txt', 404 = '404.html', 5xx = '5xx.html' }
         [[site.route]]\npath = '/app'\nproxy = '$DOWN'\n[[site.route]]\nroot = '.'",
    );
    std::fs::remove_file(server.path("5xx.html")).unwrap();
    for (line, status, text, subtype) in
        [("GET /a", 404, "gone", "html"), ("POST /a", 405, "no", "plain"), ("GET /app", 502, "down", "html")]
    {
        let response = server.ask(line, &[], "");
        assert_eq!((response.status, response.text()), (status, text));
        assert_eq!(response.header("content-type"), Some(&*format!("text/{subtype}; charset=utf-8")));
        assert_eq!(response.header("allow").is_some(), status == 405);
    }
}

#[test]
fn an_apps_own_error_is_left_alone() {
    let app = App::listen().answer(|_| reply(404, &[], "the app's"));
    let setup = Setup::new().var("APP", app.address()).file("404.html", "ours");
    let server = setup.start("[[site.route]]\nproxy = '$APP'\nerror_pages = { 404 = '404.html' }");
    assert_eq!(server.get("/").text(), "the app's");
}

#[test]
fn the_default_page_names_the_status_and_nothing_of_the_request() {
    let page = serving(Setup::new(), "").get("/needle");
    assert!(page.text().contains("<h1>404 Not Found</h1>") && !page.text().contains("needle"), "{page:?}");
}

#[test]
fn a_page_that_cannot_be_used_fails_the_check() {
    let setup = Setup::new().file("dir/a", "");
    sparse(&setup, "long.html", (1 << 20) + 1);
    for (name, cause) in [("gone.html", "No such file"), ("dir", "not a regular file"), ("long.html", "1 MiB")] {
        setup.configure(&format!("[[site.route]]\nrespond = 404\nerror_pages = {{ 404 = '{name}' }}"));
        let outcome = setup.cli(&["check"]);
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(cause) && outcome.stderr.contains(name),
            "{outcome:?}"
        );
    }
}

#[test]
fn our_own_errors_are_never_stored_whatever_response_headers_say() {
    let setup = Setup::new().var("DOWN", free_address()).file("www/a", "a").file("404.html", "gone");
    let server = setup.start(
        "[defaults]\nerror_pages = { 404 = '404.html' }
         [defaults.response_headers]
         Cache-Control = 'max-age=31536000'\nCDN-Cache-Control = 'max-age=9'\nExpires = 'never'\nX-Kept = 'yes'
         [[site.route]]\npath = '/app'\nproxy = '$DOWN'
         [[site.route]]\npath = '/closed'\nallow = []\nrespond = 200
         [[site.route]]\npath = '/retired'\nrespond = 410
         [[site.route]]\nroot = 'www'",
    );
    for (line, status) in [("GET /app", 502), ("GET /closed", 403), ("GET /gone", 404), ("POST /a", 405)] {
        let response = server.ask(line, &[], "");
        assert_eq!((response.status, response.all("cache-control")), (status, vec!["no-store"]));
        let others = ["cdn-cache-control", "expires", "x-kept"].map(|name| response.header(name));
        assert_eq!(others, [None, None, Some("yes")]);
    }
    for target in ["/a", "/retired"] {
        assert_eq!(server.get(target).all("cache-control"), ["max-age=31536000"]);
    }
}
