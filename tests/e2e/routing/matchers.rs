//! Each matcher, and how they combine.

use super::{assert_matches, route_of, routes};
use crate::harness::Conn;

#[test]
fn path_is_exact() {
    assert_matches("path = ['/a', '/b/']", &["/a", "/a?x", "/b/"], &["/a/", "/A", "/ab", "/b", "/"]);
}

#[test]
fn prefix_takes_whole_segments() {
    assert_matches("prefix = '/api'", &["/api", "/api/", "/api/x", "/api?x"], &["/apix", "/ap", "/x/api", "/API"]);
    assert_matches("prefix = ['/a/b/', '/c']", &["/a/b", "/a/b/c", "/c"], &["/a", "/a/bc"]);
    assert_matches("prefix = '/'", &["/", "/a/b"], &[]);
}

#[test]
fn ext_is_the_end_of_the_last_segment_in_any_case() {
    let misses = ["/acss", "/a.css/b", "/a.css/", "/a.css.map", "/a?b.css"];
    assert_matches("ext = ['css', '.JS']", &["/a.css", "/a/b.min.js?v=1", "/A.CSS", "/a%2Ecss"], &misses);
}

#[test]
fn regex_sees_the_decoded_path_and_no_query() {
    assert_matches(r"regex = ['^/u/\d+$', ' x$']", &["/u/12", "/u/%31?q", "/a%20x"], &["/u/", "/u/1x", "/?/u/1"]);
}

#[test]
fn query_matches_the_decoded_value_of_its_parameter() {
    let hits = ["/?q=a%20b", "/?q=a+b", "/?x=1&q=a+b&y"];
    assert_matches("query = { q = '^a b$' }", &hits, &["/", "/?q", "/?q=a", "/?xq=a+b", "/?x=q=a+b", "/?q=a%2Bb"]);
    assert_matches("query = { a = '', b = '1' }", &["/?a&b=1", "/?b=1&a="], &["/?a", "/?b=1"]);
}

#[test]
fn methods_match_in_any_case_and_get_brings_head() {
    let server = routes(&["methods = 'GET'", "methods = ['post', 'PROPFIND']"]);
    for (method, route) in [("GET", Some(0)), ("POST", Some(1)), ("PROPFIND", Some(1)), ("PUT", None), ("get", Some(0))]
    {
        assert_eq!(route_of(&server, &format!("{method} /"), &[]), route, "{method}");
    }
    assert_eq!(server.ask("HEAD /", &[], "").status, 200);
}

#[test]
fn header_matches_any_line_of_its_name_in_any_case() {
    let server = routes(&["header = { X-Beta = '^(on|yes)$' }", "header = { Accept = 'json', X-Key = '' }"]);
    assert_eq!(route_of(&server, "GET /", &["x-beta:  on "]), Some(0));
    assert_eq!(route_of(&server, "GET /", &["X-Beta: no", "X-BETA: yes"]), Some(0));
    assert_eq!(route_of(&server, "GET /", &["X-Beta: only"]), None);
    assert_eq!(route_of(&server, "GET /", &["Accept: application/json", "X-Key: 1"]), Some(1));
    assert_eq!(route_of(&server, "GET /", &["Accept: application/json"]), None);
}

#[test]
fn client_matches_by_network() {
    let server = routes(&["client = '127.0.0.2'", "client = ['::1', '127.0.1.0/24']"]);
    let from = |ip| Conn::open_from(ip, &server.address()).get("/");
    assert_eq!((from("127.0.0.2").text(), from("127.0.1.9").text()), ("0", "1"));
    assert_eq!(route_of(&server, "GET /", &["X-Forwarded-For: 127.0.0.2"]), None);
}

#[test]
fn all_the_matchers_of_a_route_must_hold() {
    let matchers = "prefix = '/a'\next = 'js'\nquery = { v = '1' }";
    assert_matches(matchers, &["/a/b.js?v=1"], &["/b.js?v=1", "/a/b?v=1", "/a/b.js"]);
}

#[test]
fn the_first_match_in_file_order_wins() {
    let server = routes(&["ext = 'js'", "prefix = '/a'", "regex = '^/(a|b)/long'", ""]);
    for (target, route) in [("/a/long.js", 0), ("/a/long", 1), ("/b/long", 2), ("/c", 3)] {
        assert_eq!(route_of(&server, &format!("GET {target}"), &[]), Some(route), "{target}");
    }
}
