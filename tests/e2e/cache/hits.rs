//! What is stored, and the forms in which it is served.

use std::io::Read;

use super::*;
use crate::harness::{Cgi, h2::H2Conn, noise};

#[test]
fn a_fresh_response_is_served_again_with_its_age_over_any_protocol() {
    let app = counting(&[FRESH, "Age: 100", "Cache-Status: Inner; hit"]);
    let server = start(&app, "cache = true", "");
    let (first, second) = (server.get("/a?b"), server.get("/a?b"));
    assert_eq!([status(&first), status(&second)], ["fwd=uri-miss; stored", "hit"]);
    assert_eq!((second.text(), second.all("cache-status")[0]), ("1", "Inner; hit"));
    assert!((100..160).contains(&second.header("age").unwrap().parse::<u32>().unwrap()));
    assert_eq!(H2Conn::client(server.connect(), &[]).get("/a?b").text(), "1");
    assert_eq!([text(&server, "/a?c", &[]), text(&server, "/a?b", &["Host: other.test"])], ["2", "3"]);
}

#[test]
fn a_response_that_states_no_lifetime_needs_the_configured_one() {
    let app = counting(&[]);
    let server =
        start(&app, "prefix = '/kept'\ncache.lifetime = '1h'\n[[site.route]]\nproxy = '$APP'\ncache = true", "");
    assert_eq!(["/", "/", "/kept", "/kept"].map(|target| text(&server, target, &[])), ["1", "2", "3", "3"]);
    assert_eq!(status(&server.get("/")), "fwd=uri-miss; detail=no-lifetime");
}

#[test]
fn heads_conditions_and_ranges_are_answered_from_the_store() {
    for length in [1000, 300_000] {
        let app = App::listen().answer(move |_| reply(200, &[FRESH, "ETag: \"v\""], noise(length)));
        let (server, body) = (start(&app, "cache = true", ""), noise(length));
        let first = server.ask("GET /", &["Range: bytes=10-19", "If-None-Match: \"old\""], "");
        assert_eq!((first.status, &first.body[..]), (206, &body[10..20]));
        assert_eq!((app.last_request().header("range"), app.last_request().header("if-none-match")), (None, None));
        wait_stored(&server, 1);

        assert_eq!(server.ask("HEAD /", &[], "").header("content-length"), Some(&*length.to_string()));
        assert_eq!(server.ask("GET /", &["If-None-Match: \"x\", W/\"v\""], "").status, 304);
        assert_eq!(server.ask("GET /", &["Range: bytes=-5", "If-Range: \"v\""], "").body, body[length - 5..]);
        assert_eq!(server.ask("GET /", &["Range: bytes=-5", "If-Range: \"old\""], "").body, body);
        assert_eq!(server.ask("GET /", &["Range: bytes=999999-"], "").status, 416);
        let parts = server.ask("GET /", &["Range: bytes=500-599,0-99"], "");
        assert!(parts.header("content-type").unwrap().starts_with("multipart/byteranges"));
        assert!([0, 500].iter().all(|&start| parts.body.windows(100).any(|part| *part == body[start..start + 100])));
        assert_eq!(app.requests().len(), 1);
    }
}

#[test]
fn each_variant_is_stored_and_accept_encoding_is_reduced() {
    let app = counting(&[FRESH, "Vary: Accept-Language, Accept-Encoding"]);
    let server = start(&app, "cache = true", "");
    let ask = |language: &str, codings: &str| {
        text(&server, "/", &[&format!("Accept-Language: {language}"), &format!("Accept-Encoding: {codings}")])
    };
    assert_eq!([ask("en", "br, deflate, gzip"), ask("de", "gzip, br"), ask("de", "x")], ["1", "2", "3"]);
    assert_eq!(app.requests()[0].header("accept-encoding"), Some("gzip, br"));
    for _ in 0..3 {
        assert_eq!([ask("EN", "gzip, br"), ask("de", "br;q=0.5, gzip"), ask("de", "identity")], ["1", "2", "3"]);
    }
}

#[test]
fn ignored_parameters_reach_neither_key_nor_app_and_the_key_can_be_extended() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = { ignore_query = ['utm_*'], key = '{header.X-Tenant}' }", "");
    assert_eq!(
        ["/?utm_a=1&p=2", "/?p=2&utm_b", "/?utm_a", "/"].map(|url| text(&server, url, &[])),
        ["1", "1", "2", "2"]
    );
    assert_eq!(app.requests().iter().map(|request| &request.target).collect::<Vec<_>>(), ["/?p=2", "/"]);
    assert_eq!(["X-Tenant: a", "X-Tenant: b", "X-Tenant: a"].map(|it| text(&server, "/", &[it])), ["3", "4", "3"]);
    assert_eq!(purge(&server, &["http://localhost/?p=2&utm_c=3"]), "purged 1 response");
}

#[test]
fn a_request_can_force_a_reload_or_forbid_one() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    assert_eq!(server.ask("GET /", &["Cache-Control: only-if-cached"], "").status, 504);
    assert_eq!([text(&server, "/", &[]), text(&server, "/", &["Cache-Control: no-store"])], ["1", "2"]);
    assert_eq!(text(&server, "/", &["Cache-Control: only-if-cached"]), "1");
    assert_eq!([text(&server, "/", &["Cache-Control: no-cache"]), text(&server, "/", &[])], ["3", "3"]);
}

#[test]
fn a_reloaded_response_is_never_followed_by_the_one_that_it_replaced() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    let mut client = server.connect();
    let mut get = |url: &str, headers: &[&str]| client.ask(&format!("GET {url}"), headers, "").text().to_owned();
    // Each request comes while the response before it is still being stored, or just after that.
    for page in 0..150 {
        let url = format!("/{page}");
        let (first, reloaded) = (get(&url, &[]), get(&url, &["Cache-Control: no-cache"]));
        assert_ne!(first, reloaded);
        (0..4).for_each(|_| assert_eq!(get(&url, &[]), reloaded, "{url}"));
    }
}

#[test]
fn a_hit_is_compressed_once_and_so_has_a_length() {
    let page = "All work and no play. ".repeat(5000);
    let body = page.clone();
    let app = App::listen().answer(move |_| reply(200, &[FRESH, "Content-Type: text/html", "ETag: \"v\""], &body));
    let server = start(&app, "cache = true\ncompress = true", "");
    assert_eq!(server.get("/").text(), page);
    wait_stored(&server, 1);
    let hit = wait_for("a hit from the store", || {
        Some(server.ask("GET /", &["Accept-Encoding: gzip"], "")).filter(|hit| !hit.is_chunked())
    });
    let mut decoded = String::new();
    flate2::read::GzDecoder::new(&hit.body[..]).read_to_string(&mut decoded).unwrap();
    assert_eq!((decoded == page, hit.header("vary")), (true, Some("Accept-Encoding")));
    let condition = format!("If-None-Match: {}", hit.header("etag").unwrap());
    assert_eq!(server.ask("GET /", &["Accept-Encoding: gzip", &condition], "").status, 304);
    assert_eq!(app.requests().len(), 1);
}

#[test]
fn a_php_script_runs_once_and_one_that_stops_short_is_not_stored() {
    let runs = AtomicUsize::new(1);
    let app = App::listen().script(move |mut conn| {
        let is_short = Cgi::read(&mut conn).params["REQUEST_URI"] == "/short";
        let head = if is_short { "Content-Length: 9" } else { "Content-Type: text/html" };
        conn.send([Cgi::stdout(format!("{head}\r\n\r\n{}", runs.fetch_add(1, SeqCst))), Cgi::end()].concat());
    });
    let config = "[server]\ncache_dir = 'cache'\n[[site.route]]\nroot = '.'\nphp = '$APP'\ncache.lifetime = '1h'";
    let server = Setup::new().var("APP", app.address()).file("index.php", "").start(config);
    assert_eq!(["/a", "/a", "/b"].map(|target| text(&server, target, &[])), ["1", "1", "2"]);
    for _ in 0..2 {
        let mut client = server.connect();
        client.send_request("GET /short", &["Connection: close"], "");
        client.read_to_close();
    }
    assert_eq!(text(&server, "/c", &[]), "5");
    // The store lies under the root here, and must not be served.
    wait_stored(&server, 3);
    let name = files(&server, "response")[0].file_name().unwrap().to_str().unwrap().to_owned();
    assert_eq!(text(&server, &format!("/cache/{name}"), &[]), "6");
}

#[test]
fn early_hints_pass_and_a_file_that_the_app_names_is_not_stored() {
    let app = App::listen().answer(|_| {
        [reply(103, &["Link: </a.css>; rel=preload"], ""), reply(200, &[FRESH, "X-Accel-Redirect: /in/a.txt"], "")]
            .concat()
    });
    let route = "cache = true\naccel_redirect = { prefix = '/in', root = 'files' }";
    let server = Setup::new().var("APP", app.address()).file("files/a.txt", "file").start(&config(route, ""));
    for _ in 0..2 {
        let mut client = server.connect();
        client.send_request("GET /", &[], "");
        assert_eq!((client.read_head().status, client.read_response().text()), (103, "file"));
    }
    assert_eq!(app.requests().len(), 2);
}

#[test]
fn a_connection_that_is_pinned_for_its_proxy_header_still_gets_hits() {
    let app = App::listen().script(|mut conn| {
        conn.read_line();
        while conn.has_more() {
            conn.read_request();
            conn.send(reply(200, &[FRESH], "page"));
        }
    });
    let config = "[server]\ncache_dir = 'cache'\n[upstream.app]\nservers = '$APP'\nproxy_protocol = 1\n\
                  [[site.route]]\nproxy = 'app'\ncache = true";
    let server = Setup::new().var("APP", app.address()).start(config);
    let mut client = server.connect();
    client.ask("POST /form", &[], "");
    assert_eq!([status(&client.get("/")), status(&client.get("/"))], ["fwd=uri-miss; stored", "hit"]);
}
