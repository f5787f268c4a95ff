//! The path that routes see, and the path that an app gets.

use super::assert_matches;
use crate::harness::{App, Server, Setup};

#[test]
fn no_spelling_of_a_path_gets_around_its_route() {
    let spellings = [
        "/%61dmin/x",
        "//admin//x",
        "/./admin/./x",
        "/public/../admin/x",
        "/public/%2e%2E/admin/x",
        "/public/.%2e/admin/x",
        "/admin%2Fx",
        "/admin/x/y/../../x",
        "http://localhost//admin/x",
    ];
    assert_matches("path = '/admin/x'", &spellings, &["/admin/x/.", "/admin/x/y/..", "/admin/.../x"]);
}

#[test]
fn a_path_is_decoded_once_and_a_plus_stays() {
    assert_matches("path = '/a b'", &["/a%20b"], &["/a%2520b", "/a+b"]);
    assert_matches("path = '/gr\u{f6}\u{df}e'", &["/gr%C3%B6%c3%9fe"], &["/gr%F6%DFe"]);
}

#[test]
fn a_path_that_climbs_holds_a_nul_or_hides_a_dot_segment_gets_400() {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, "");
    let climbing = ["/..", "/../a", "/a/../..", "/%2e%2e/a", "/./../a"];
    let hiding = ["/a/..%2Fb", "/a%2F..%2fb", "/a%2F../b", "/a%2F.%2Fb", "/a/%2e%2e%2fb", "/a%2F.."];
    for target in [&climbing[..], &hiding, &["/a%00", "/a%00/../b", "/%", "/%4", "/%zz"]].concat() {
        assert_eq!(server.get(target).status, 400, "{target}");
    }
    assert_eq!(app.connections(), 0);
}

/// Asserts for each request target which target the app receives.
#[track_caller]
fn assert_forwards(keys: &str, cases: &[(&str, &str)]) {
    let app = App::listen().saying("ok");
    let server = Server::proxying(&app, keys);
    for &(sent, expected) in cases {
        assert_eq!(server.get(sent).status, 200, "{sent}");
        assert_eq!(app.last_request().target, expected, "{sent} with {keys}");
    }
}

#[test]
fn an_app_gets_the_clients_own_bytes() {
    let targets = ["/a%2Fb//c", "/%41%c3%A4+;p=1", "/a?", "/a?b=/../%2F&%zz&&c", "/.a/..b/...", "//a", "/%252e%252e/"];
    assert_forwards("", &targets.map(|target| (target, target)));
}

#[test]
fn an_app_gets_the_path_that_was_matched_with_its_dot_segments_resolved() {
    let cases = [("/a/./b/../%2F//c?d/..", "/a/%2F//c?d/.."), ("/a/b/%2e%2e", "/a/"), ("http://x/a?b", "/a?b")];
    assert_forwards("", &cases);
}

#[test]
fn strip_prefix_drops_the_prefix_however_it_was_spelled() {
    let cases = [
        ("/mq/queues/%2F/a//b", "/queues/%2F/a//b"),
        ("/mq", "/"),
        ("/mq/", "/"),
        ("/mq?a=%2F", "/?a=%2F"),
        ("//%6dq/a", "/a"),
        ("/x/../mq/a", "/a"),
        ("/b//c/d", "/d"),
    ];
    assert_forwards("prefix = ['/mq', '/b/c']\nstrip_prefix = true", &cases);
}

#[test]
fn rewrite_replaces_the_path_and_keeps_the_query() {
    let cases = [("/old/a/b?x=1", "/v2/b/a?x=1"), ("/old/a/", "/v2//a")];
    assert_forwards("regex = '^/old/([^/]+)/(.+)?$'\nrewrite = '/v2/{2}/{1}'", &cases);
}

#[test]
fn a_capture_stays_text_in_a_rewritten_path() {
    let cases = [
        ("/a%20b", "/v2/a%20b"),
        ("/a%3Fb%23c", "/v2/a%3Fb%23c"),
        ("/a%0D%0AX:", "/v2/a%0D%0AX:"),
        ("/%252e%252e/a", "/v2/%252e%252e/a"),
    ];
    assert_forwards("regex = '(?s)^/(.*)$'\nrewrite = '/v2/{1}'", &cases);
}

#[test]
fn a_capture_keeps_the_clients_spelling_in_a_rewritten_path() {
    let cases = [
        ("/api/group%2Fproject/a//b%2B;c=d", "/v2/group%2Fproject/a//b%2B;c=d"),
        ("//%61pi/queues/%2F", "/v2/queues/%2F"),
        ("/api/%2F/q?a=b", "/v2/%2F/q?a=b"),
    ];
    for keys in ["regex = '^/api/(.*)'\nrewrite = '/v2/{1}'", "regex = '^/api(/.*)'\nrewrite = '/v2{1}'"] {
        assert_forwards(keys, &cases);
    }
    assert_forwards("regex = '^/api(/.*)'\nrewrite = '{1}'", &[("/api%2Fa%2Fb", "/a%2Fb")]);
}

#[test]
fn a_rewrite_drops_only_an_empty_query() {
    assert_forwards("rewrite = '/v2{path}?{query}'", &[("/a", "/v2/a"), ("/a?q=why?", "/v2/a?q=why?")]);
}

#[test]
fn a_capture_stays_one_value_in_a_rewritten_query() {
    assert_forwards("regex = '^/(.*)$'\nrewrite = '/find?q={1}'", &[("/a&admin=1+2", "/find?q=a%26admin%3D1%2B2")]);
}

#[test]
fn a_placeholder_cannot_lead_a_rewrite_out_of_its_directory() {
    let setup = Setup::new().file("www/users/a/x", "mine").file("www/x", "secret").file("www/users/a/b/x", "secret");
    let server = setup.start("[[site.route]]\nroot = 'www'\nrewrite = '/users/{header.X-User}/x'");
    assert_eq!(server.ask("GET /", &["X-User: a"], "").text(), "mine");
    for user in ["..", "a/../..", "%2e%2e", "../..", "a/b", "a%2Fb"] {
        let response = server.ask("GET /", &[&format!("X-User: {user}")], "");
        assert!(matches!(response.status, 400 | 404), "{user} got {response:?}");
    }
}

#[test]
fn files_are_found_by_the_changed_path_and_routing_does_not_start_again() {
    let server = Setup::new().file("www/b/c d", "file").start(
        "[[site.route]]\nprefix = '/b'\nrespond = 403
         [[site.route]]\nprefix = '/static'\nstrip_prefix = true\nroot = 'www'
         [[site.route]]\nregex = '^/a/(.*)'\nrewrite = '/b/{1}'\nroot = 'www'",
    );
    assert_eq!(server.get("/static/b/c%20d").text(), "file");
    assert_eq!(server.get("/a/c%20d").text(), "file");
}
