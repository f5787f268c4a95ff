//! Validators and conditional requests.

use super::{ALWAYS_REVALIDATE, get, serving, set_date};
use crate::harness::*;

const BEFORE: &str = "Sun, 09 Sep 2001 01:46:39 GMT";
const DATE: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
const SECONDS: i64 = 1_000_000_000;

#[test]
fn conditions_are_weighed_in_the_order_of_the_rfc() {
    let server = serving(Setup::new().file("www/a", "0123456789"), "");
    set_date(&server, "www/a", SECONDS);
    let whole = server.get("/a");
    assert_eq!(whole.header("last-modified"), Some(DATE));
    for (lines, status) in [
        ("If-None-Match: TAG", 304),
        ("If-None-Match: \"x\", W/TAG", 304),
        ("If-None-Match: \"x\"|If-None-Match: TAG", 304),
        ("If-None-Match: *", 304),
        ("If-None-Match: TAG|If-Modified-Since: BEFORE", 304),
        ("If-None-Match: \"x\"|If-Modified-Since: DATE", 200),
        ("If-None-Match: TAG|Range: bytes=99-", 304),
        ("If-Modified-Since: DATE", 304),
        ("If-Modified-Since: Sunday, 09-Sep-01 01:46:40 GMT", 304),
        ("If-Modified-Since: Sun, 09 Sep 2001 01:46:41 GMT", 200),
        ("If-Modified-Since: Sun Sep  9 01:46:40 2001", 304),
        ("If-Modified-Since: BEFORE", 200),
        ("If-Modified-Since: soon", 200),
        ("If-Match: \"x\", TAG", 200),
        ("If-Match: *", 200),
        ("If-Match: W/TAG", 412),
        ("If-Match: \"x\"|If-None-Match: TAG", 412),
        ("If-Match: TAG|If-Unmodified-Since: BEFORE", 200),
        ("If-Unmodified-Since: BEFORE", 412),
        ("If-Unmodified-Since: DATE", 200),
        ("Range: bytes=1-|If-Range: TAG", 206),
        ("Range: bytes=1-|If-Range: DATE", 206),
        ("Range: bytes=1-|If-Range: W/TAG", 200),
        ("Range: bytes=1-|If-Range: BEFORE", 200),
        ("Range: bytes=99-|If-Range: \"x\"", 200),
    ] {
        let filled =
            lines.replace("BEFORE", BEFORE).replace("DATE", DATE).replace("TAG", whole.header("etag").unwrap());
        let response = get(&server, "/a", &filled.split('|').collect::<Vec<_>>());
        assert_eq!((response.status, response.body == whole.body), (status, status == 200), "{lines}");
    }
}

#[test]
fn a_304_repeats_what_a_cache_needs_and_has_no_body() {
    let server = serving(Setup::new().file("www/a.css", "x"), "cache_control = 'max-age=9'");
    let mut client = server.connect();
    let whole = client.get("/a.css");
    for line in ["GET /a.css", "HEAD /a.css"] {
        let response = client.ask(line, &[&format!("If-None-Match: {}", whole.header("etag").unwrap())], "");
        assert_eq!((response.status, response.header("content-type")), (304, None));
        for name in ["etag", "vary", "cache-control"] {
            assert_eq!(response.header(name), Some(whole.header(name).unwrap()));
        }
    }
}

#[test]
fn versions_of_one_length_and_one_fixed_date_are_told_apart() {
    let server = serving(Setup::new(), ALWAYS_REVALIDATE);
    for (length, date) in [(100, 1), (100, SECONDS), (3 << 20, SECONDS), (3 << 20, 1), (3 << 20, 315_532_801)] {
        let mut bytes = noise(length);
        server.write("www/a", &bytes);
        set_date(&server, "www/a", date);
        let first = server.get("/a");
        bytes[length / 2] ^= 1;
        server.write("www/a", &bytes);
        set_date(&server, "www/a", date);
        assert!(get(&server, "/a", &[&format!("If-None-Match: {}", first.header("etag").unwrap())]).body == bytes);
        if date != SECONDS {
            assert_eq!(get(&server, "/a", &[&format!("If-Modified-Since: {DATE}")]).status, 200);
        }
    }
}

#[test]
fn copies_of_a_file_have_one_tag() {
    for (length, dates) in
        [(100, [SECONDS, SECONDS + 5]), (1 << 20, [SECONDS, SECONDS + 5]), (3 << 20, [SECONDS, SECONDS + 5])]
    {
        let [one, other] = dates.map(|date| {
            let server = serving(Setup::new().file("www/a", noise(length)), "");
            set_date(&server, "www/a", date);
            server.ask("HEAD /a", &[], "").header("etag").unwrap().to_owned()
        });
        assert_eq!(one, other, "{length}");
    }
}

#[test]
fn a_date_before_1970_is_left_out_and_one_in_the_future_is_brought_back() {
    let server = serving(Setup::new().file("www/old", "").file("www/new", ""), "listing = true");
    set_date(&server, "www/old", -86_400);
    set_date(&server, "www/new", 10 * SECONDS);
    let (old, new) = (server.get("/old"), server.get("/new"));
    assert_eq!((old.status, old.header("last-modified")), (200, None));
    let date = |name| httpdate::parse_http_date(new.header(name).unwrap()).unwrap();
    assert!(date("last-modified") <= date("date"));
    assert!(server.get("/").text().contains("1969-12-31"));
}
