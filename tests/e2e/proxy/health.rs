//! Passive and active health, and slow start.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use super::{answers, upstream, upstream_config};
use crate::harness::{App, Server, Setup, Signal, free_address, reply, wait_gone, wait_until};

const CHECKED: &str = "servers = ['$0', '$1']
    health = { path = '/healthz?deep', every = '50ms', timeout = '20s', fails = 2, passes = 2 }";

/// Starts an app that responds with `a`, and passes its health checks while the flag is set.
fn switchable_app() -> (App, Arc<AtomicBool>) {
    let healthy = Arc::new(AtomicBool::new(true));
    let flag = healthy.clone();
    let app = App::listen().answer(move |request| {
        reply(if request.target == "/healthz?deep" && !flag.load(Relaxed) { 503 } else { 200 }, &[], "a")
    });
    (app, healthy)
}

fn probes(app: &App) -> usize {
    app.requests().iter().filter(|request| request.target == "/healthz?deep").count()
}

/// Collects responses over enough connections to reach every worker.
fn answers_from_all_workers(server: &Server) -> Vec<String> {
    (0..30).map(|_| answers(server, 4)).collect()
}

/// Returns the rest of a backend's row in the output of `turnpike status`.
fn status_of(server: &Server, address: &str) -> String {
    let status = server.cli(&["status"]).stdout;
    status.lines().find_map(|line| Some(line.split_once(address)?.1.trim().to_owned())).unwrap_or_default()
}

fn is_down(server: &Server) -> bool {
    answers_from_all_workers(server).iter().all(|answers| answers == "bbbb")
}

#[test]
fn after_max_fails_a_server_is_left_alone() {
    let (mute, sound) = (App::listen().answer(|_| Vec::new()), App::listen().saying("b"));
    let server = upstream(&[mute.address(), sound.address()], "servers = ['$0', '$1']\nfail_timeout = '1h'");
    assert_eq!(answers(&server, 20), "b".repeat(20));
    assert_eq!(mute.requests().len(), 3);
    server.wait_error("has reached max_fails");
}

#[test]
fn a_success_starts_the_count_of_failures_again() {
    let turn = AtomicUsize::new(0);
    let flaky = App::listen().answer(move |_| match turn.fetch_add(1, Relaxed) % 2 {
        0 => Vec::new(),
        _ => reply(200, &["Connection: close"], "a"),
    });
    let sound = App::listen().saying("b");
    let server = upstream(&[flaky.address(), sound.address()], "servers = ['$0', '$1']\nfail_timeout = '1h'");
    answers(&server, 30);
    assert!(answers(&server, 10).contains('a'));
}

#[test]
fn the_last_server_left_is_always_tried() {
    let addresses = [free_address(), free_address()];
    let server =
        upstream(&[&addresses[0], &addresses[1]], "servers = ['$0', '$1']\nmax_fails = 1\nfail_timeout = '1h'");
    for _ in 0..5 {
        assert_eq!(server.get("/").status, 502);
    }
    let _app = App::listen_on(&addresses[1]).saying("b");
    assert_eq!(answers(&server, 3), "bbb");
}

#[test]
fn no_get_fails_while_one_of_two_apps_is_killed_and_started_again() {
    let (a, b) = (App::listen().saying("a"), App::listen().saying("b"));
    let address = a.address().to_owned();
    let server =
        upstream(&[&address, b.address()], "servers = ['$0', '$1']\nfail_timeout = '200ms'\n[server]\nworkers = 2");
    thread::scope(|scope| {
        let operator = scope.spawn(|| {
            let mut a = a;
            for _ in 0..3 {
                wait_until("traffic to come to the app", || a.requests().len() > 20);
                drop(a);
                let served = b.requests().len();
                wait_until("traffic to go on", || b.requests().len() > served + 50);
                a = App::listen_on(&address).saying("a");
            }
        });
        let operator = Arc::new(operator);
        for _ in 0..4 {
            let (operator, server) = (operator.clone(), &server);
            scope.spawn(move || {
                while !operator.is_finished() {
                    answers(server, 10);
                }
            });
        }
    });
}

#[test]
fn checks_take_a_server_out_of_every_worker_and_bring_it_back() {
    let ((a, healthy), b) = (switchable_app(), App::listen().saying("b"));
    let server = upstream(&[a.address(), b.address()], &format!("{CHECKED}\n[server]\nworkers = 3"));
    assert!(answers(&server, 4).contains('a'), "a server counts as healthy until its checks fail");
    healthy.store(false, Relaxed);
    wait_until("the server to be out", || is_down(&server));
    server.wait_error(a.address());
    healthy.store(true, Relaxed);
    wait_until("the server to be back", || {
        answers_from_all_workers(&server).iter().all(|answers| answers.contains('a'))
    });
}

#[test]
fn a_check_that_gets_no_answer_in_time_fails() {
    let hanging = App::listen().script(|mut conn| {
        while conn.has_more() {
            if conn.read_request().target == "/" {
                conn.send(reply(200, &[], "a"));
            }
        }
    });
    let b = App::listen().saying("b");
    let keys = "servers = ['$0', '$1']\nhealth = { path = '/healthz', every = '500ms', timeout = '400ms' }";
    let server = upstream(&[hanging.address(), b.address()], keys);
    wait_until("the server to be out", || is_down(&server));
    server.wait_error("(health.timeout)");
}

#[test]
fn a_server_is_probed_once_an_interval_however_many_workers_there_are() {
    let (a, b) = (App::listen().saying("a"), App::listen().saying("b"));
    let start = Instant::now();
    let _server = upstream(&[a.address(), b.address()], &format!("{CHECKED}\n[server]\nworkers = 4"));
    wait_until("twenty probes", || probes(&a) >= 20);
    let (count, intervals) = (probes(&a), start.elapsed().as_millis() as usize / 50);
    assert!(count <= intervals + 2, "{count} probes in {intervals} intervals");
    assert!(a.last_request().header("host").is_some());
}

#[test]
fn a_health_state_outlives_a_reload_and_the_death_of_workers() {
    let ((a, healthy), b) = (switchable_app(), App::listen().saying("b"));
    healthy.store(false, Relaxed);
    let server = upstream(&[a.address(), b.address()], &format!("{CHECKED}\n[server]\nworkers = 2"));
    wait_until("the server to be out", || is_down(&server));

    // With `fails` this high, a new worker could not mark the backend as down by itself.
    let forgetful = format!("{}\n[server]\nworkers = 2", CHECKED.replace("fails = 2", "fails = 1000"));
    server.reload(&upstream_config(&forgetful));
    assert!(is_down(&server));

    wait_until("the old workers to exit", || server.workers().len() == 2);
    let killed = server.workers();
    killed.iter().for_each(|worker| worker.signal(Signal::SIGKILL));
    wait_gone(&killed);
    assert!(is_down(&server));

    healthy.store(true, Relaxed);
    wait_until("a new worker's checks to bring it back", || answers(&server, 4).contains('a'));
}

#[test]
fn a_server_that_recovers_starts_with_a_small_share_that_grows() {
    for (slow_start, shares) in [("1h", 0..20), ("1s", 45..55)] {
        let ((a, healthy), b) = (switchable_app(), App::listen().saying("b"));
        let server = upstream(&[a.address(), b.address()], &format!("{CHECKED}\nslow_start = '{slow_start}'"));
        assert_eq!(answers(&server, 100).matches('a').count(), 50, "nobody is slowed at the start");
        healthy.store(false, Relaxed);
        wait_until("the server to be out", || is_down(&server));
        healthy.store(true, Relaxed);
        let before = probes(&a);
        wait_until("its checks to pass", || probes(&a) > before + 5);
        wait_until("its share", || shares.contains(&answers(&server, 100).matches('a').count()));
    }
}

#[test]
fn the_last_of_thousands_of_servers_is_checked() {
    let setup = Setup::new();
    let last = App::listen_on(&setup.fill("unix:$DIR/9999")).saying("a");
    let servers: String = (0..10_000).map(|number| format!("'unix:{number}',")).collect();
    let _server = setup.start(&upstream_config(&format!(
        "servers = [{servers}]\nhealth = {{ path = '/healthz?deep', every = '1h' }}"
    )));
    wait_until("its check", || probes(&last) == 1);
}

#[test]
fn servers_that_all_fail_their_checks_are_tried_all_the_same() {
    let ((a, healthy), dead) = (switchable_app(), free_address());
    healthy.store(false, Relaxed);
    let server = upstream(&[&dead, a.address()], CHECKED);
    wait_until("both to be down", || [&dead, a.address()].iter().all(|it| status_of(&server, it).starts_with("down")));
    assert_eq!(answers(&server, 6), "aaaaaa");
    assert!(status_of(&server, a.address()).contains("it answers 503"));
}

#[test]
fn checks_send_the_host_that_the_app_gets_from_its_site() {
    let site = |hosts, keys| format!("[[site]]\nlisten = '$ADDR'\nhosts = {hosts}\n[[site.route]]\n{keys}\n");
    let other = site("'other.test'", "respond = 200");
    for (sites, health, host) in [
        (site("['*.a.test', 'a.test']", "root = '.'\nproxy = 'app'"), "", "a.test"),
        (site("'*.a.test'", "proxy = 'app'") + &site("'b.test'", "proxy = 'app'"), "", "b.test"),
        (site("'*.a.test'", "proxy = 'app'"), "", "www.a.test"),
        (site("'a.test'", "proxy = 'app'\nrequest_headers.Host = 'inner.{host}'"), "", "inner.a.test"),
        (site("'a.test'", "proxy = 'app'\nrequest_headers.Host = '{header.x-to}'"), "", "$APP"),
        (site("'a.test'", "proxy = 'app'"), ", host = 'given.test'", "given.test"),
    ] {
        let app = App::listen().saying("a");
        let upstream = format!("[upstream.app]\nservers = '$APP'\nhealth = {{ path = '/healthz?deep'{health} }}\n");
        let server = Setup::new().var("APP", app.address()).start(&format!("{upstream}{other}{sites}"));
        wait_until("a check", || probes(&app) > 0);
        assert_eq!(app.last_request().header("host"), Some(&*server.fill(host)));
    }
}

#[test]
fn a_server_that_has_left_the_config_returns_with_no_health_state() {
    let ((a, healthy), b) = (switchable_app(), App::listen().saying("b"));
    healthy.store(false, Relaxed);
    let keys = CHECKED.replace("passes = 2", "passes = 1000");
    let server = upstream(&[a.address(), b.address()], &keys);
    wait_until("the server to be out", || is_down(&server));
    server.reload(&upstream_config(&keys.replace("'$0', ", "")));
    healthy.store(true, Relaxed);
    server.reload(&upstream_config(&keys));
    assert!(answers(&server, 4).contains('a'));
}

#[test]
fn the_status_says_what_is_known_of_a_server_in_any_worker() {
    let address = free_address();
    let server = upstream(&[&address], "servers = '$0'\n[server]\nworkers = 3");
    wait_until("a row", || status_of(&server, &address).starts_with("unknown"));
    assert_eq!(server.get("/").status, 502);
    let row = status_of(&server, &address);
    assert!(row.starts_with("failing") && row.contains("cannot connect: Connection refused"), "{row}");

    let _app = App::listen_on(&address).saying("a");
    assert_eq!(server.get("/").status, 200);
    let row = status_of(&server, &address);
    assert!(row.starts_with("up") && !row.contains("refused"), "{row}");
}
