//! Tests the cache's rules for storing and reusing responses.

use std::{sync::Arc, time::Duration};

use conf::RouteCache;

use super::*;
use crate::message::{Client, Method, Request, RequestHead, Uri, Version};

/// Thu, 01 Jan 2026 00:00:00 GMT.
const NOW: u64 = 1_767_225_600_000;
const AT_ONCE: Timing = Timing { requested_at: NOW, received_at: NOW };

fn settings(lifetime: Option<u64>, stale: u64) -> CacheSettings {
    CacheSettings {
        lifetime: lifetime.map(Duration::from_secs),
        stale: Duration::from_secs(stale),
        bypass_cookies: None,
        ignore_query: Default::default(),
        key: None,
        max_object: 100,
    }
}

/// Parses fields that are separated by `|`.
fn fields(lines: &str) -> Fields {
    let lines = lines.split('|').filter_map(|line| line.split_once(": "));
    lines.map(|(name, value)| Field::new(name.as_bytes(), value.as_bytes())).collect()
}

fn request(lines: &str) -> Request {
    let head = RequestHead::new(Method::Get, Version::Http11, Uri::parse("/").unwrap(), fields(lines));
    Request::new(head, Client::new([192, 0, 2, 1].into(), false))
}

fn demands(lines: &str) -> Demands {
    let route = RouteCache { settings: Arc::new(settings(None, 0)), id: String::new(), keyed: Vec::new() };
    Demands::of(&request(lines), &route).unwrap()
}

fn freshness(lines: &str, settings: &CacheSettings) -> Freshness {
    Freshness::of(&Response::of(Status::OK, fields(lines), None), AT_ONCE, settings)
}

#[test]
fn the_lifetime_comes_from_the_most_specific_source() {
    for (lines, configured, seconds) in [
        ("Cache-Control: max-age=5, s-maxage=7|CDN-Cache-Control: max-age=9", Some(1), 9),
        ("Cache-Control: max-age=5, s-maxage=7|CDN-Cache-Control: max-age=9,,", Some(1), 7),
        ("Cache-Control: no-store|CDN-Cache-Control: max-age=\"9\"", Some(1), 0),
        ("Cache-Control: x=\"a\\\", max-age=99\", MAX-AGE=\"5\"|Expires: 0", Some(1), 5),
        ("Cache-Control: max-age=5|Cache-Control: max-age=3", None, 3),
        ("Cache-Control: max-age=99999999999999999999", None, 1 << 31),
        ("Cache-Control: max-age=-1", Some(1), 0),
        ("Cache-Control: max-age=5, no-cache", Some(1), 0),
        ("Cache-Control: max-age=5|X-Accel-Expires: 8", None, 8),
        ("Expires: Thu, 01 Jan 2026 00:00:30 GMT|Date: Thu, 01 Jan 2026 00:00:10 GMT", Some(1), 20),
        ("Expires: 0", Some(1), 0),
        ("Pragma: no-cache", Some(1), 0),
        ("Last-Modified: Wed, 31 Dec 2025 23:58:20 GMT", Some(1), 1),
        ("Last-Modified: Wed, 31 Dec 2025 23:58:20 GMT", None, 10),
        ("Last-Modified: Wed, 01 Jan 2020 00:00:00 GMT", None, 86_400),
    ] {
        assert_eq!(freshness(lines, &settings(configured, 0)).lifetime, seconds * 1000, "{lines}");
    }
}

#[test]
fn the_age_counts_the_delay_unless_the_lifetime_is_the_configured_one() {
    let slow = Timing { requested_at: NOW - 2000, received_at: NOW };
    let age =
        |lines, at| Freshness::of(&Response::of(Status::OK, fields(lines), None), slow, &settings(Some(1), 0)).age(at);
    assert_eq!(age("Cache-Control: max-age=60|Age: 10", NOW + 500), 12_500);
    assert_eq!(age("Cache-Control: max-age=60|Date: Wed, 31 Dec 2025 23:59:30 GMT", NOW), 30_000);
    assert_eq!(age("", NOW + 500), 500);
    assert!(age("", NOW - 5000) > 1 << 40, "the clock has been set back");
}

#[test]
fn only_what_is_meant_for_everyone_is_storable() {
    let settings = settings(Some(60), 0);
    for (asked, status, lines, expected) in [
        ("", 200, "", Ok(())),
        ("", 302, "", Err(Uncached::Status)),
        ("", 302, "Cache-Control: max-age=1", Ok(())),
        ("", 200, "Cache-Control: private; max-age=60", Err(Uncached::Private)),
        ("", 200, "Cache-Control: public|CDN-Cache-Control: no-store", Err(Uncached::NoStore)),
        ("", 200, "Cache-Control: no-store, must-understand, max-age=1", Ok(())),
        ("", 599, "Cache-Control: no-store, must-understand, max-age=1", Err(Uncached::Status)),
        ("", 200, "Cache-Control: public, max-age=1|Set-Cookie: a=b", Err(Uncached::SetCookie)),
        ("", 200, "Vary: A, *", Err(Uncached::VaryAll)),
        ("", 200, "Content-Type: text/event-stream", Err(Uncached::Stream)),
        ("", 200, "Cache-Control: no-cache", Err(Uncached::NoLifetime)),
        ("", 200, "Cache-Control: no-cache|ETag: \"1\"", Ok(())),
        ("Cookie: a=b", 200, "Cache-Control: no-cache|ETag: \"1\"", Err(Uncached::Personal)),
        ("Cookie: a=b", 200, "Cache-Control: public", Err(Uncached::Personal)),
        ("X-Api-Key: 1", 200, "", Err(Uncached::Personal)),
        ("Cookie: a=b", 200, "Cache-Control: max-age=1", Ok(())),
        ("Authorization: a", 200, "Cache-Control: max-age=1", Err(Uncached::Authorization)),
        ("Authorization: a", 200, "Cache-Control: public", Err(Uncached::Authorization)),
        ("Authorization: a", 200, "Cache-Control: s-maxage=1", Ok(())),
    ] {
        let response = Response::of(Status(status), fields(lines), None);
        let freshness = Freshness::of(&response, AT_ONCE, &settings);
        assert_eq!(
            check_storable(&response, &freshness, demands(asked).sender, &settings),
            expected,
            "{asked} {lines}"
        );
    }
}

#[test]
fn a_stale_response_is_used_only_as_far_as_app_client_and_config_agree() {
    for (given, stale, asked, age, expected, on_error) in [
        ("max-age=10", 0, "", 9, Use::Fresh, false),
        ("max-age=10", 0, "", 10, Use::Validate, false),
        ("max-age=10", 5, "", 14, Use::Stale, true),
        ("max-age=10", 5, "", 15, Use::Validate, false),
        ("max-age=10, must-revalidate, stale-if-error=9", 5, "max-stale", 11, Use::Validate, false),
        ("s-maxage=10", 5, "", 11, Use::Validate, false),
        ("s-maxage=10, stale-while-revalidate=2", 0, "", 11, Use::Stale, false),
        ("max-age=10, stale-while-revalidate=2", 60, "", 13, Use::Validate, true),
        ("max-age=10, stale-if-error=9", 0, "", 13, Use::Validate, true),
        ("max-age=10", 0, "no-cache", 0, Use::Validate, false),
        ("max-age=10", 0, "max-age=3", 4, Use::Validate, false),
        ("max-age=10", 0, "min-fresh=7", 4, Use::Validate, false),
        ("max-age=10", 5, "max-age=99", 11, Use::Validate, true),
        ("max-age=10", 0, "max-stale=5, stale-if-error=5", 14, Use::Stale, true),
    ] {
        let freshness = freshness(&format!("Cache-Control: {given}"), &settings(None, stale));
        let (demands, now) = (demands(&format!("Cache-Control: {asked}")), NOW + age * 1000);
        let found = (demands.judge(&freshness, now), demands.accepts_on_error(&freshness, now));
        assert_eq!(found, (expected, on_error), "{given} / {asked} / {age}");
    }
}

#[test]
fn requests_match_only_if_the_app_cannot_tell_them_apart() {
    let names = vary::names(&fields("Vary: Accept-Language, X-A|Content-Encoding: gzip"));
    let selection = |lines| {
        let mut selection = Vec::new();
        vary::write_selection(&mut selection, &names, &request(lines));
        selection
    };
    for (one, other, is_same) in [
        ("Accept-Language: en, DE", "accept-language: EN,de", true),
        ("Accept-Language: en, de", "Accept-Language: de, en", false),
        ("Accept-Encoding: br, gzip;q=0.5, x", "Accept-Encoding: gzip, deflate, br", true),
        ("Accept-Encoding: gzip", "Accept-Encoding: gzip;q=0", false),
        ("X-A: 1, 2", "X-A: 1|X-A: 2", true),
        ("X-A: ", "", false),
        ("X_A: 1", "", false),
        ("X_A: 1", "X-A: 1", false),
    ] {
        assert_eq!(selection(one) == selection(other), is_same, "{one} / {other}");
    }
}

#[test]
fn named_fields_and_the_sticky_cookie_go_to_one_client_only() {
    let mut all = fields("Cache-Control: private=\"X-User, Vary\"|X-User: a|Vary: B|Set-Cookie: turnpike_1=2");
    assert_eq!(withhold(&mut all), fields("X-User: a|Set-Cookie: turnpike_1=2"));
    assert_eq!(all, fields("Cache-Control: private=\"X-User, Vary\"|Vary: B"));
}
