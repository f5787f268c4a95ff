//! Taking a backend out of service: `down`, `turnpike drain` and `turnpike undrain`.

use std::thread;

use super::{answers, exchange, upstream, upstream_config};
use crate::harness::{h2::H2Conn, *};

const TWO: &str = "servers = ['$0', '$1']";
const BACKUP: &str = "servers = ['$0', { address = '$1', backup = true }]";

#[track_caller]
fn run(server: &Server, words: &[&str]) -> String {
    let outcome = server.cli(words);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout
}

#[track_caller]
fn fails(server: &Server, words: &[&str], message: &str) {
    let outcome = server.cli(words);
    assert!(outcome.code == Some(1) && outcome.stderr.contains(message), "{outcome:?}");
}

/// Returns the health and the requests in flight that `turnpike status` shows for a backend.
fn row(server: &Server, address: &str) -> String {
    let (status, address) = (run(server, &["status"]), server.fill(address));
    let cells = status.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    cells.filter(|cells| cells.get(1) == Some(&&*address)).map(|cells| cells[2..].join(" ")).next().unwrap()
}

/// Asserts that `turnpike drain` waits for one request, during `meanwhile` and until `end` has ended it.
#[track_caller]
fn assert_waits<T>(server: &Server, address: &str, meanwhile: impl FnOnce() -> T, end: impl FnOnce(T)) {
    wait_until("drain to count the request", || {
        let outcome = server.cli(&["drain", address, "--timeout", "100ms"]);
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        outcome.stderr.contains("1 request is still in flight")
    });
    thread::scope(|scope| {
        let command = scope.spawn(|| run(server, &["drain", address]));
        let held = meanwhile();
        server.sync_workers();
        assert!(!command.is_finished());
        end(held);
        assert!(command.join().unwrap().contains("is drained"));
    });
}

#[test]
fn drain_returns_after_the_last_request_and_undrain_brings_the_backend_back() {
    let (a, b) = (App::listen(), App::listen().saying("b"));
    let server =
        upstream(&[a.address(), b.address()], &format!("{BACKUP}\nkeepalive.idle = '1h'\n[server]\nworkers = 2"));
    let (mut client, mut held) = exchange(&server, &a, "POST /", &[]);
    assert_waits(
        &server,
        "$0",
        || {
            assert_eq!(row(&server, "$0"), "draining 1");
            (0..10).for_each(|_| assert_eq!(server.get("/").text(), "b"));
        },
        |()| held.send(reply(200, &[], "late")),
    );
    assert_eq!((client.read_response().text(), &*row(&server, "$0")), ("late", "drained 0"));
    held.expect_close();
    assert!(a.try_accept().is_none());

    let _a = a.saying("a");
    for _ in 0..2 {
        run(&server, &["undrain", "$0"]);
        (0..10).for_each(|_| assert_eq!(server.get("/").text(), "a"));
    }
}

#[test]
fn the_mark_outlives_reloads_upgrades_and_crashes_but_not_the_backends_removal() {
    let (a, b) = (App::listen().saying("a"), App::listen().saying("b"));
    let server = upstream(&[a.address(), b.address()], TWO);
    run(&server, &["drain", "$0"]);
    server.reload(&upstream_config(TWO));
    assert_eq!(answers(&server, 4), "bbbb");
    run(&server, &["upgrade"]);
    assert_eq!(answers(&server, 4), "bbbb");
    let worker = server.worker();
    worker.signal(Signal::SIGKILL);
    wait_gone(&[worker]);
    assert_eq!(answers(&server, 4), "bbbb");

    server.reload(&upstream_config("servers = '$1'"));
    server.reload(&upstream_config(TWO));
    assert_eq!(answers(&server, 4), "abab");
}

#[test]
fn drain_waits_for_a_websocket_of_an_old_worker_even_across_an_upgrade() {
    for next in [BACKUP, "servers = '$1'"] {
        let (a, b) = (App::listen(), App::listen());
        let server = upstream(&[a.address(), b.address()], BACKUP);
        let upgrade = ["Connection: upgrade", "Upgrade: websocket"];
        let (mut client, mut held) = exchange(&server, &a, "GET /", &upgrade);
        held.send(reply(101, &upgrade, ""));
        assert_eq!(client.read_head().status, 101);
        server.reload(&upstream_config(next));
        assert_waits(
            &server,
            "$0",
            || {
                run(&server, &["upgrade"]);
                client.send("ping");
                held.expect("ping");
                (client, held)
            },
            drop,
        );
    }
}

#[test]
fn drain_waits_for_a_stream_on_a_shared_http2_connection() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = 'h2c://$0'\nkeepalive.idle = '1h'");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let mut held = H2Conn::app(app.accept(), &[]);
    let (stream, _) = held.read_request();
    assert_waits(&server, "h2c://$0", || (), |()| held.reply(stream, "done"));
    assert_eq!(client.read_response().text(), "done");
    held.read_to_close();
}

#[test]
fn drain_waits_for_a_php_script_that_works_on_after_its_response() {
    let setup = Setup::new().file("www/index.php", "<?php");
    let app = App::listen_on(&setup.fill("unix:$DIR/php.sock"));
    let server = setup.start("[[site.route]]\nroot = 'www'\nphp = 'unix:php.sock'");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let mut script = app.accept();
    Cgi::read(&mut script);
    script.send(Cgi::stdout("Status: 204\n\n"));
    assert_eq!(client.read_response().status, 204);
    assert_waits(&server, "unix:php.sock", || (), |()| script.send(Cgi::end()));
}

#[test]
fn drain_waits_for_a_tcp_stream_as_it_moves_between_workers() {
    let (a, b) = (App::listen(), App::listen());
    let config = format!("[[stream]]\nlisten = '$ADDR'\nproxy = 'app'\n[upstream.app]\n{BACKUP}");
    let server = Setup::new().var("0", a.address()).var("1", b.address()).start(&config);
    let (mut client, mut held) = (server.connect(), a.accept());
    assert_waits(
        &server,
        "$0",
        || {
            let _other = (server.connect(), b.accept());
            (0..3).for_each(|_| server.reload(&config));
            client.send("ping");
            held.expect("ping");
            (client, held)
        },
        drop,
    );
    run(&server, &["drain", "$1"]);
    server.connect().expect_close();
    server.wait_error("all are drained (turnpike undrain) or `down`, for stream=");
}

#[test]
fn drain_does_not_trust_the_last_report_of_a_stuck_worker() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'");
    assert_eq!(row(&server, "$0"), "unknown 0");
    server.worker().pause();
    fails(&server, &["drain", "$0", "--timeout", "0s"], "a worker does not answer");
    server.worker().resume();
    run(&server, &["drain", "$0"]);
}

#[test]
fn undrain_ends_a_drain_that_still_waits() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'");
    let _held = exchange(&server, &app, "GET /", &[]);
    thread::scope(|scope| {
        scope.spawn(|| fails(&server, &["drain", "$0"], "was put back in service"));
        wait_until("the drain to begin", || row(&server, "$0") == "draining 1");
        run(&server, &["undrain", "$0"]);
    });
}

#[test]
fn a_drained_backend_is_no_last_resort_and_gets_no_health_checks() {
    let (app, clock) = (App::listen().saying("a"), App::listen().saying("tick"));
    let health = "health = { path = '/', every = '20ms', timeout = '30s' }";
    let keys = format!("servers = '$0'\n{health}\n[upstream.clock]\nservers = '$1'\n{health}");
    let server = upstream(&[app.address(), clock.address()], &keys);
    let wait_for_checks = |count| {
        let before = clock.connections();
        wait_until("checks of another backend", || clock.connections() > before + count);
    };
    assert!(run(&server, &["drain", "$0"]).contains("warning: upstream app has no backend in service"));
    wait_for_checks(5);
    let before = app.connections();
    assert_eq!(server.get("/").status, 503);
    server.wait_error("all are drained (turnpike undrain) or `down`, for GET /");
    wait_for_checks(5);
    assert_eq!(app.connections(), before);
    run(&server, &["undrain", "$0"]);
    wait_until("the checks to resume", || app.connections() > before);
}

#[test]
fn a_backend_is_found_by_any_spelling_of_its_address() {
    let (a, b) = (App::listen().saying("a"), App::listen().saying("b"));
    let [port_a, port_b] = [&a, &b].map(|app| app.address().rsplit(':').next().unwrap());
    let server = upstream(&[port_a, port_b], "servers = ['localhost:$0', $1]");
    wait_until("the name to resolve", || answers(&server, 2).contains('a'));
    for (drained, undrained, left) in [
        ("LOCALHOST:$0", "localhost:$0", "bbbb"),
        ("127.0.0.1:$0", "localhost:$0", "bbbb"),
        ("$1", "http://127.0.0.1:$1/", "aaaa"),
    ] {
        run(&server, &["drain", drained]);
        assert_eq!(answers(&server, 4), left);
        run(&server, &["undrain", undrained]);
        let both = answers(&server, 12);
        assert!(both.contains('a') && both.contains('b'), "{both}");
    }
    run(&server, &["drain", "localhost:$0"]);
    fails(&server, &["undrain", "127.0.0.1:$0"], "undrain that");
}

#[test]
fn a_wrong_argument_is_explained_and_leaves_no_mark() {
    let (a, b) = (App::listen().saying("a"), App::listen().saying("b"));
    let server = upstream(&[a.address(), b.address()], "servers = '$0'");
    for command in ["drain", "undrain"] {
        fails(&server, &[command, "$1"], &server.fill("no upstream has a backend at $1; the running config has $0"));
        fails(&server, &[command, "app"], "it has no port");
    }
    fails(&server, &["drain", "$0", "--timeout", "5"], "`--timeout` needs a unit");
    server.reload(&upstream_config(TWO));
    assert_eq!(answers(&server, 2), "ab");
}

#[test]
fn the_recipe_keeps_a_backend_down() {
    let (a, b) = (App::listen().saying("a"), App::listen());
    let recipe = Recipe::read("deploy.md", "Take a backend out for longer");
    let server =
        Server::start(&recipe.with("127.0.0.1:8001", a.address()).with("127.0.0.1:8002", b.address()).config(0));
    assert_eq!((&*answers(&server, 4), &*row(&server, b.address())), ("aaaa", "down (config) 0"));
    run(&server, &["drain", b.address()]);
    fails(&server, &["undrain", b.address()], "`down = true`");
    drop(a);
    assert_eq!(server.get("/").status, 502);
    assert!(b.try_accept().is_none());
}
