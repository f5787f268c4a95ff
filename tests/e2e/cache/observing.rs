//! The cache in the log, the metrics, `status`, `explain` and `check`.

use super::*;

#[test]
fn each_outcome_is_logged_and_counted() {
    let app = counting(&[FRESH]);
    let more = "cache.stale = '1h'\n[log]\nformat = '{path} {cache}'";
    let config =
        config(more, "").replace("[[site.route]]", "[[site.route]]\npath = '/metrics'\nmetrics = true\n[[site.route]]");
    let server = Setup::new().var("APP", app.address()).start(&config);
    server.get("/a");
    server.get("/a");
    server.ask("GET /b", &["X-Send: Cache-Control: max-age=1", "X-Send: Age: 5"], "");
    wait_stored(&server, 2);
    purge(&server, &["--tag", "none"]);
    server.get("/b");
    server.ask("POST /c", &[], "");
    server.wait_access("/c bypass");
    assert_eq!(server.access_log(), "/a miss\n/a hit\n/b miss\n/b stale\n/c bypass\n");

    let expected = [
        "requests_total{result=\"miss\"} 2",
        "requests_total{result=\"stale\"} 1",
        "entries 2",
        "size_bytes 8192",
        "evictions_total 0",
    ];
    wait_until("the metrics", || {
        let metrics = server.get("/metrics");
        expected.iter().all(|line| metrics.text().contains(&format!("turnpike_cache_{line}\n")))
    });
    assert!(server.cli(&["status"]).stdout.contains("response cache: 1 hit, 2 miss, 1 stale, 0 revalidated, 1 bypass"));
}

#[test]
fn explain_says_whether_and_why_a_url_is_cached() {
    let setup = Setup::new().var("APP", "127.0.0.1:9");
    let route = "prefix = '/c'\ncache = { lifetime = '5s', bypass_cookies = 'login', ignore_query = 'x' }";
    setup.configure(&config(&format!("{route}\n[[site.route]]\nproxy = '$APP'"), ""));
    for (arguments, expected) in [
        (&["http://$ADDR/c?x=1&y=2"][..], "or for 5s if they state no lifetime"),
        (&["http://$ADDR/c?x=1&y=2"], "key http://$ADDR/c?y=2\n"),
        (&["-H", "Cookie: login=1", "http://$ADDR/c"], "not cached: a cookie matches cache.bypass_cookies"),
        (&["-H", "Authorization: a", "http://$ADDR/c"], "since the request has Authorization"),
        (&["-X", "POST", "http://$ADDR/c"], "purges the URL"),
        (&["http://$ADDR/other"], "not cached: the route has cache = false"),
    ] {
        let said = setup.cli(&[&["explain"], arguments].concat()).stdout;
        assert!(said.contains(&setup.fill(expected)), "{said}");
    }
    assert!(!setup.path("cache").exists());
}

#[test]
fn check_names_a_cache_that_cannot_work() {
    let setup = Setup::new().var("APP", "127.0.0.1:9").file("cache", "a file");
    for (route, expected) in [
        ("cache = true", "is a file"),
        ("cache = '1h'", "true, false or a table"),
        ("cache.bypass_cookies = 'a|b'", "for several, write a list"),
        ("path = '/a'\n[[site.route]]\nrespond = 204\ncache = true", "works only with `proxy` or `php`"),
    ] {
        setup.configure(&config(route, ""));
        let said = setup.cli(&["check"]).stderr;
        assert!(said.contains(expected), "{said}");
    }
}
