//! The store's life and bounds.

use super::*;
use crate::harness::{noise, wait_gone};

#[test]
fn the_store_outlives_reloads_upgrades_and_restarts_and_can_still_be_purged() {
    let app = counting(&[FRESH, "Cache-Tag: t"]);
    let mut server = start(&app, "cache = true", "");
    assert_eq!(server.get("/").text(), "1");
    server.reload(
        &config("cache = true", "cache_size = '1MiB'")
            .replace("[[site.route]]", "[[site.route]]\npath = '/x'\nrespond = 204\n[[site.route]]"),
    );
    assert_eq!(server.get("/").text(), "1");
    let old_helper = helper(&server);
    assert_eq!(server.cli(&["upgrade"]).code, Some(0));
    wait_gone(&[old_helper]);
    assert_eq!([server.get("/").text(), server.get("/last").text()], ["1", "2"]);
    assert_eq!(server.cli(&["stop"]).code, Some(0));
    server.wait_exit();

    let dir = format!("cache_dir = '{}'", server.path("cache").display());
    let again = config("cache = true", "").replace("cache_dir = 'cache'", &dir);
    let again = again.replace("[[site.route]]", &format!("[[site]]\nlisten = '{}'\n[[site.route]]", server.address()));
    let restarted = Setup::new().var("APP", app.address()).start(&again);
    assert_eq!([server.get("/").text(), server.get("/last").text()], ["1", "2"]);
    assert_eq!(purge(&restarted, &["--tag", "t"]), "purged 2 responses");
    assert_eq!(server.get("/").text(), "3");
}

#[test]
fn a_flood_of_urls_stays_within_cache_size_and_leaves_the_hot_entries() {
    let app = App::listen().answer(|_| reply(200, &[FRESH], noise(10_000)));
    let server = start(&app, "cache = true", "cache_size = '512KiB'");
    let mut client = server.connect();
    let hot = ["/hot/1", "/hot/2", "/hot/3"];
    hot.iter().for_each(|target| drop(client.get(target)));
    wait_stored(&server, hot.len());
    for _ in 0..3 {
        server.sync_workers();
        hot.iter().for_each(|target| drop(client.get(target)));
    }
    let size = || -> u64 {
        let all = [files(&server, "filling"), files(&server, "response")].concat();
        all.iter().filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum()
    };
    for number in 0..300 {
        client.get(&format!("/{number}"));
        assert!(size() <= 512 << 10);
    }
    assert!(hot.iter().all(|target| status(&client.get(target)) == "hit"));
    wait_until("the evictions to be counted", || totals(&server)["response_cache"]["evictions"].as_u64() > Some(200));

    server.reload(&config("cache = true", "cache_size = '128KiB'"));
    wait_until("the store to shrink", || size() <= 128 << 10);
    assert!(hot.iter().all(|target| status(&server.get(target)) == "hit"));
}

#[test]
fn a_flood_of_variants_is_capped() {
    let app = counting(&[FRESH, "Vary: X-A"]);
    let server = start(&app, "cache = true", "");
    let mut client = server.connect();
    (0..200).for_each(|number| drop(client.ask("GET /", &[&format!("X-A: {number}")], "")));
    wait_stored(&server, 65);
    assert_eq!(text(&server, "/", &["X-A: 0"]), "1");
}

#[test]
fn a_response_that_is_too_long_is_passed_on_and_ranges_of_it_go_to_the_app() {
    let app = App::listen().answer(|_| reply(200, &[FRESH], noise(300_000)));
    for (route, limit) in [("cache.max_object = '100KiB'", ""), ("cache = true", "cache_size = '256KiB'")] {
        let server = start(&app, route, limit);
        let response = server.get("/");
        assert!(response.body == noise(300_000) && status(&response).ends_with("detail=too-large"));
        server.ask("GET /", &["Range: bytes=5-"], "");
        assert_eq!(app.last_request().header("range"), Some("bytes=5-"));
    }
}

#[test]
fn many_misses_at_once_leave_the_hot_entries() {
    let app = App::listen();
    let server = start(&app, "cache = true", "cache_size = '512KiB'");
    let mut first = crowd(&server, 2, "/hot", &[]);
    next_request(&app).0.send(reply(200, &[FRESH, "Connection: close"], [b'a'; 150_000]));
    first.iter_mut().for_each(|client| drop(client.read_response()));
    wait_stored(&server, 1);
    hot(&server, "/hot", &[]);
    let stored = files(&server, "response");

    // Each reserves space, and stays short of its end.
    let begin = |number| {
        let mut client = server.connect();
        client.send_request(&format!("GET /{number}"), &[], "");
        let (mut upstream, _) = next_request(&app);
        upstream.send(reply(200, &[FRESH, "Content-Length: 100000"], noise(99_999)));
        client.read_head();
        client.read_bytes(99_999);
        (client, upstream)
    };
    let _flood: Vec<_> = (0..12).map(begin).collect();
    purge(&server, &["http://elsewhere.test/"]);
    assert!(!files(&server, "filling").is_empty());
    assert_eq!(files(&server, "response"), stored);
}
