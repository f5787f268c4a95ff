//! Purges, and invalidation by unsafe methods.

use super::*;

const ROUTES: &str = "[server]\ncache_dir = 'cache'\nworkers = 4
    [[site.route]]\nmethods = 'PURGE'\npurge = true\nallow = '127.0.0.1'
    [[site.route]]\nmethods = 'POST'\nproxy = '$APP'
    [[site.route]]\nproxy = '$APP'\ncache = true";

/// Returns the body that all of several new connections get, which reach different workers.
#[track_caller]
fn everywhere(server: &Server, target: &str) -> String {
    let bodies: Vec<_> = (0..12).map(|_| text(server, target, &[])).collect();
    assert!(bodies.iter().all(|body| *body == bodies[0]), "{target}: {bodies:?}");
    bodies[0].clone()
}

#[test]
fn each_kind_of_purge_removes_what_it_names_from_every_worker() {
    let count = AtomicUsize::new(0);
    let app = App::listen().answer(move |request| {
        let tags = if request.target.ends_with('1') { "Surrogate-Key: x one" } else { "Cache-Tag: x,two" };
        reply(200, &[FRESH, tags], count.fetch_add(1, SeqCst).to_string())
    });
    let server = Setup::new().var("APP", app.address()).start(ROUTES);
    let targets = ["/a/1", "/a/%32", "/b/1", "/a/1?q"];
    let purged_by = |purge: &dyn Fn()| {
        let before = targets.map(|target| everywhere(&server, target));
        purge();
        std::array::from_fn::<_, 4, _>(|index| u8::from(everywhere(&server, targets[index]) != before[index]))
    };
    let command = |arguments: &[&str]| purged_by(&|| drop(purge(&server, arguments)));
    assert_eq!(command(&["https://LOCALHOST:443/a/1"]), [1, 0, 0, 0]);
    assert_eq!(command(&["http://localhost/a/2", "localhost/b/1"]), [0, 1, 1, 0]);
    assert_eq!(command(&["http://other.test/a/1"]), [0, 0, 0, 0]);
    assert_eq!(command(&["--prefix", "http://localhost/a/"]), [1, 1, 0, 1]);
    assert_eq!(command(&["--tag", "one"]), [1, 0, 1, 0]);
    assert_eq!(command(&["--tag", "none two"]), [0, 1, 0, 1]);
    assert_eq!(command(&["http://localhost/b/*"]), [0, 0, 1, 0]);
    assert_eq!(command(&["--all"]), [1, 1, 1, 1]);

    let route = |line, headers: &[&str]| purged_by(&|| assert_eq!(server.ask(line, headers, "").status, 200));
    assert_eq!(route("PURGE /a/1?q", &[]), [0, 0, 0, 1]);
    assert_eq!(route("PURGE /b*", &[]), [0, 0, 1, 0]);
    assert_eq!(route("PURGE /", &["Surrogate-Key: two"]), [0, 1, 0, 1]);
    assert_eq!(route("POST /a/1", &[]), [1, 0, 0, 0]);
    assert_eq!(Conn::open_from("127.0.0.2", &server.address()).ask("PURGE /a/1", &[], "").status, 403);
}

#[test]
fn a_fill_that_began_before_a_purge_is_neither_joined_nor_stored() {
    for arguments in [&["http://localhost/"][..], &["--tag", "t"], &["--all"]] {
        let app = App::listen();
        let server = start(&app, "cache = true", "workers = 2");
        let mut early = crowd(&server, 1, "/", &[]);
        let (mut old, _) = next_request(&app);
        purge(&server, arguments);
        let mut late = crowd(&server, 6, "/", &[]);
        next_request(&app).0.send(reply(200, &[FRESH, "Cache-Tag: t"], "new"));
        assert!(late.iter_mut().all(|client| client.read_response().text() == "new"));
        wait_stored(&server, 1);
        old.send(reply(200, &[FRESH, "Cache-Tag: t"], "old"));
        assert_eq!(early[0].read_response().text(), "old");
        assert_eq!(everywhere(&server, "/"), "new", "{arguments:?}");
    }
}

#[test]
fn an_unsafe_method_also_invalidates_the_locations_of_its_own_host() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "workers = 2");
    let bodies = || ["/d/x", "/d/y", "/d/z"].map(|target| everywhere(&server, target));
    assert_eq!(bodies(), ["1", "2", "3"]);
    server.ask("PUT /d/e", &["X-Send: Location: x", "X-Send: Content-Location: http://other.test/d/y"], "");
    server.ask("DELETE /e", &["X-Send: Content-Location: http://localhost/d/z"], "");
    server.ask("OPTIONS /d/y", &[], "");
    assert_eq!(bodies(), ["7", "2", "8"]);
}

#[test]
fn a_purge_waits_for_a_worker_that_is_stopped() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "workers = 2");
    assert_eq!(everywhere(&server, "/"), "1");
    let stopped = *server.workers().last().unwrap();
    stopped.pause();
    std::thread::scope(|scope| {
        let command = scope.spawn(|| purge(&server, &["--all"]));
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert!(!command.is_finished());
        stopped.resume();
    });
    assert_eq!(everywhere(&server, "/"), "2");
}

#[test]
fn bad_purges_are_refused_with_their_cause() {
    let app = App::listen();
    let server = start(&app, "cache = true", "");
    assert!(server.cli(&["purge", "/only/a/path"]).stderr.contains("is not a URL"));
    assert!(server.cli(&["purge", "--tag", ""]).stderr.contains("cannot be empty"));
    assert_eq!(server.cli(&["purge"]).code, Some(2));
    server.reload(&config("", ""));
    assert!(server.cli(&["purge", "--all"]).stderr.contains("no route has `cache`"));
    server.configure("[[site.route]]\npurge = true");
    assert!(server.cli(&["check"]).stderr.contains("needs an access rule"));
}

#[test]
fn a_purge_finds_a_query_however_it_is_escaped() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    server.get("/?q=%c3%a9%20x");
    wait_stored(&server, 1);
    assert_eq!(purge(&server, &["http://localhost/?q=é x"]), "purged 1 response");
}
