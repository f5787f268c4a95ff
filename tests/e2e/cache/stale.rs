//! Expired responses: revalidation, `stale-while-revalidate` and `stale-if-error`. `Age` makes them expire at once.

use std::os::unix::fs::MetadataExt;

use super::*;
use crate::harness::noise;

const EXPIRED: &str = "Age: 20";

/// Has the app answer the next request, on a connection that it then closes. Returns the request and the response.
fn exchange(server: &Server, app: &App, status: u16, headers: &[&str], body: &[u8]) -> (Message, Message) {
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let (mut upstream, request) = next_request(app);
    std::thread::scope(|scope| {
        scope.spawn(|| upstream.send(reply(status, &[headers, &["Connection: close"]].concat(), body)));
        (request, client.read_response())
    })
}

#[test]
fn a_304_updates_the_head_and_leaves_the_body_where_it_is() {
    let (app, body) = (App::listen(), noise(500_000));
    let server = start(&app, "cache = true", "workers = 2");
    exchange(
        &server,
        &app,
        200,
        &["Cache-Control: max-age=10", EXPIRED, "ETag: \"v\"", "X-A: old", "X-B: kept"],
        &body,
    );
    wait_stored(&server, 1);
    let inode = || files(&server, "response")[0].metadata().unwrap().ino();
    let before = inode();
    let (request, response) = exchange(&server, &app, 304, &[FRESH, "X-A: new"], b"");
    assert_eq!((request.header("if-none-match"), &*status(&response)), (Some("\"v\""), "fwd=stale; fwd-status=304"));
    for response in (0..8).map(|_| server.get("/")).chain([response]) {
        assert_eq!((response.header("x-a"), response.header("x-b")), (Some("new"), Some("kept")));
        assert!(response.body == body);
    }
    assert_eq!(inode(), before);
}

#[test]
fn a_cookie_on_a_304_reaches_only_its_own_client() {
    let app = App::listen();
    let server = start(&app, "cache = true", "");
    exchange(&server, &app, 200, &["Cache-Control: no-cache", "ETag: \"v\""], b"page");
    wait_stored(&server, 1);
    let (_, own) = exchange(&server, &app, 304, &[FRESH, "Set-Cookie: id=1"], b"");
    assert_eq!((own.text(), own.header("set-cookie")), ("page", Some("id=1")));
    assert_eq!(exchange(&server, &app, 200, &[], b"page").1.header("set-cookie"), None);
}

#[test]
fn a_stale_response_is_served_while_one_request_refreshes_it() {
    for (route, directives) in
        [("cache = true", "max-age=10, stale-while-revalidate=600"), ("cache.stale = '1h'", "max-age=10")]
    {
        let app = App::listen();
        let server = start(&app, route, "workers = 2");
        exchange(&server, &app, 200, &[&format!("Cache-Control: {directives}"), EXPIRED], b"old");
        wait_stored(&server, 1);
        for _ in 0..10 {
            let stale = server.get("/");
            assert!(stale.text() == "old" && stale.header("cache-status").unwrap().contains("hit; ttl=-"));
        }
        let (mut upstream, _) = next_request(&app);
        upstream.send(reply(200, &[FRESH], "new"));
        wait_until("the new response", || server.get("/").text() == "new");
        assert!(app.try_accept().is_none() && !upstream.is_readable());
    }
}

#[test]
fn a_stale_response_stands_in_for_an_error_unless_the_app_forbids_it() {
    for (directives, stands_in) in
        [("stale-if-error=600", true), ("stale-if-error=5", false), ("stale-if-error=600, must-revalidate", false)]
    {
        let app = App::listen();
        let server = start(&app, "cache = true", "");
        exchange(&server, &app, 200, &[&format!("Cache-Control: max-age=10, {directives}"), EXPIRED], b"old");
        wait_stored(&server, 1);
        let (_, response) = exchange(&server, &app, 503, &[], b"down");
        assert_eq!(response.text(), if stands_in { "old" } else { "down" }, "{directives}");
        drop(app);
        assert_eq!(server.get("/").status, if stands_in { 200 } else { 502 }, "{directives}");
    }
}

#[test]
fn a_page_that_has_turned_private_is_no_longer_served_stale() {
    let app = counting(&["Cache-Control: private"]);
    let server = start(&app, "cache.stale = '1h'", "");
    assert_eq!(text(&server, "/", &["X-Send: Cache-Control: max-age=10", "X-Send: Age: 20"]), "1");
    wait_stored(&server, 1);
    assert_eq!(server.get("/").text(), "1");
    wait_stored(&server, 0);
    assert_eq!(server.get("/").text(), "3");
}

#[test]
fn a_304_that_changes_vary_has_the_response_fetched_again() {
    let app = App::listen().answer(|request| match request.header("if-none-match") {
        Some(_) => reply(304, &[FRESH, "Vary: X-A"], ""),
        None if request.header("x-a").is_some() => reply(200, &[FRESH, "Vary: X-A"], "new"),
        None => reply(200, &["Cache-Control: max-age=10", EXPIRED, "ETag: \"v\""], "old"),
    });
    let server = start(&app, "cache = true", "");
    server.get("/");
    wait_stored(&server, 1);
    assert_eq!(hot(&server, "/", &["X-A: 1"]), "new");
    assert_eq!(app.requests().len(), 3);
}

#[test]
fn a_response_that_has_only_just_arrived_is_revalidated_by_every_worker() {
    let app = App::listen().answer(|request| match request.header("if-none-match") {
        Some(_) => reply(304, &[], ""),
        None => reply(200, &["Cache-Control: no-cache", "ETag: \"v\""], "page"),
    });
    let server = start(&app, "cache = true", "workers = 4");
    let mut clients: Vec<_> = (0..41).map(|_| server.connect()).collect();
    for page in 0..40 {
        let statuses = [page, page + 1].map(|client| status(&clients[client].get(&format!("/{page}"))));
        assert!(statuses[1].ends_with("fwd-status=304"), "{statuses:?}");
    }
}
