//! `max_rate`. Load on the machine only makes a response slower, so these tests assert a minimum duration.

use std::time::{Duration, Instant};

use super::serving;
use crate::harness::*;

#[test]
fn a_response_takes_at_least_its_length_over_the_rate() {
    let app = App::listen().answer(|_| reply(200, &[], noise(100_000)));
    let setup =
        Setup::new().var("APP", app.address()).file("www/small", noise(60_000)).file("www/large", noise(100_000));
    let server = serving(setup, "proxy = '$APP'\nmax_rate = 200000");
    for (target, length) in [("/small", 60_000), ("/large", 100_000), ("/app", 100_000)] {
        let start = Instant::now();
        assert!(server.get(target).body == noise(length), "{target}");
        // The rate limiter may send 50 ms ahead of its schedule.
        assert!(start.elapsed() >= Duration::from_millis(length as u64 / 200 - 51), "{target}");
    }
}

#[test]
fn a_slow_response_starts_at_once_and_holds_up_no_other() {
    let server = serving(Setup::new().file("www/slow", noise(8000)).file("www/short", "x"), "max_rate = 100");
    let mut slow = server.connect();
    slow.send_request("GET /slow", &[], "");
    slow.read_head();
    slow.expect(&noise(8000)[..10]);
    assert_eq!(server.get("/short").text(), "x");
}

#[test]
fn the_rate_applies_only_after_max_rate_after() {
    let setup = Setup::new().file("www/film", noise(3_000_020));
    let server = serving(setup, "max_rate = 100\nmax_rate_after = 3000000");
    let start = Instant::now();
    // Throttled from its start, this response would take eight hours.
    assert!(server.get("/film").body == noise(3_000_020));
    assert!(start.elapsed() >= Duration::from_millis(149));
}
