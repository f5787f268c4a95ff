//! `rate_limit`. The rates are so low that no allowance refills during a test, except where a test checks the refill.

use std::time::{Duration, Instant};

use crate::{
    daemon::started,
    harness::{Conn, Server, Setup, wait_until},
    reload::{ask_all, idle},
};

fn limited(limit: &str) -> Server {
    Server::start(&format!(
        "[server]\ntrusted_proxies = '127.0.0.1'\n[[site.route]]\nrespond = 200\nrate_limit = {{ rate = '1/h', {limit} }}"
    ))
}

/// Sends one request with each of these fields, and returns the statuses.
#[track_caller]
fn statuses<const N: usize>(server: &Server, fields: [&str; N]) -> [u16; N] {
    fields.map(|field| server.ask("GET /", &[field], "").status)
}

#[test]
fn a_burst_gets_in_and_the_rest_is_told_when_to_come_back() {
    let server = limited("burst = 3");
    let mut client = server.connect();
    assert_eq!([(); 4].map(|()| client.get("/").status), [200, 200, 200, 429]);
    let seconds: u32 = client.get("/").header("retry-after").unwrap().parse().unwrap();
    assert!((3500..=3600).contains(&seconds), "{seconds}");
    server.wait_error("127.0.0.1 with 429: it is past its rate_limit");
    assert_eq!(Conn::open_from("127.0.0.2", &server.address()).get("/").status, 200);
}

#[test]
fn refused_requests_cost_nothing_so_a_client_that_insists_gets_the_rate() {
    let server = Server::start("[[site.route]]\nrespond = 200\nrate_limit = { rate = '20/s', burst = 1 }");
    let (mut client, since) = (server.connect(), Instant::now());
    for _ in 0..5 {
        wait_until("the next allowance", || client.get("/").status == 200);
    }
    assert!(since.elapsed() >= Duration::from_millis(195));
}

#[test]
fn ipv6_clients_count_by_their_64() {
    let clients =
        ["2001:db8:0:1::1", "2001:db8:0:1:ffff::2", "2001:db8:0:2::1", "::ffff:10.0.0.1", "10.0.0.1", "10.0.0.2"];
    let fields = clients.map(|client| format!("X-Forwarded-For: {client}"));
    assert_eq!(statuses(&limited("burst = 1"), fields.each_ref().map(String::as_str)), [200, 429, 200, 200, 429, 200]);
}

#[test]
fn a_request_without_the_key_counts_under_its_client() {
    let server = limited("key = 'api-{header.X-Key}'");
    assert_eq!(statuses(&server, ["X-Key: a", "X-Key: a", "X-Key: b"]), [200, 429, 200]);
    assert_eq!(statuses(&server, ["X-None: 1", "X-Key:", "X-Forwarded-For: 10.0.0.1"]), [200, 429, 200]);
}

#[test]
fn the_user_cannot_be_a_key() {
    let setup = Setup::new();
    setup.configure("[[site.route]]\nrespond = 200\nrate_limit = { rate = '1/s', key = '{user}' }");
    let outcome = setup.cli(&["check"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("before `basic_auth`"), "{outcome:?}");
}

#[test]
fn a_key_without_placeholders_counts_everyone_together() {
    assert_eq!(
        statuses(&limited("key = 'all'"), ["X-Forwarded-For: 10.0.0.1", "X-Forwarded-For: 10.0.0.2"]),
        [200, 429]
    );
}

#[test]
fn another_spelling_of_a_path_or_host_is_the_same_key() {
    let server = limited("key = '{host}{path}'");
    assert_eq!(["/a", "/%61", "//a", "/b"].map(|target| server.get(target).status), [200, 429, 429, 200]);
    assert_eq!(statuses(&server, ["Host: a.test", "Host: A.test.:80"]), [200, 429]);
}

#[test]
fn routes_share_a_limit_that_they_inherit_and_not_one_that_they_set() {
    let server = Server::start(
        "[defaults]\nrate_limit = { rate = '1/h' }
         [[site.route]]\npath = '/a'\nrespond = 200
         [[site.route]]\npath = '/b'\nrespond = 200\ncompress = true
         [[site.route]]\npath = '/own'\nrespond = 200\nrate_limit = { burst = 1 }
         [[site.route]]\npath = '/free'\nrespond = 200\nrate_limit = false",
    );
    let targets = ["/a", "/b", "/none", "/own", "/own", "/free", "/free"];
    assert_eq!(targets.map(|target| server.get(target).status), [200, 429, 429, 200, 429, 200, 200]);
}

#[test]
fn the_limit_comes_after_deny_and_before_passwords() {
    let server = Setup::new().file("users", "").start(
        "[[site.route]]\nrespond = 200\ndeny = '127.0.0.2'\nbasic_auth = { file = 'users' }
         rate_limit = { rate = '1/h', key = 'all' }",
    );
    let from = |ip| Conn::open_from(ip, &server.address()).get("/").status;
    assert_eq!(["127.0.0.2", "127.0.0.1", "127.0.0.1", "127.0.0.2"].map(from), [403, 401, 429, 403]);
}

#[test]
fn every_worker_hears_what_one_has_let_through_and_a_reload_forgets_nothing() {
    let config = "[server]\nworkers = 4\n[[site.route]]\nrespond = 200\nrate_limit = { rate = '1/h', burst = 40 }";
    let server = Server::start(config);
    // One connection stays with one worker, while new connections may reach any worker.
    let mut client = server.connect();
    assert!((0..40).all(|_| client.get("/").status == 200));
    let passed = || (0..30).filter(|_| server.get("/").status == 200).count();
    // Each other worker may admit one request before it learns of the usage.
    let late: usize = (0..8).map(|_| passed()).sum();
    assert!(late <= 3, "{late}");
    server.reload(config);
    assert_eq!(passed(), 0);
    assert_eq!((server.cli(&["upgrade"]).code, passed()), (Some(0), 0));

    server.reload(&config.replace("1/h", "2/h"));
    wait_until("a new rate to count afresh", || server.get("/").status == 200);
}

/// Starts a server that limits `/limited`, and opens connections that are spread over its workers.
fn spread(workers: usize, limit: &str) -> (Server, Vec<Conn>) {
    let routes = format!(
        "[[site.route]]\npath = '/limited'\nrespond = 200\nrate_limit = {{ {limit} }}\n[[site.route]]\nrespond = 200"
    );
    let server = started(Setup::new(), &format!("[server]\nworkers = {workers}\n{routes}"));
    let clients = idle(&server, 64);
    (server, clients)
}

/// Sends a request on all connections at once, and returns how many were admitted.
fn passed_at_once(clients: &mut [Conn]) -> usize {
    clients.iter_mut().for_each(|client| client.send_request("GET /limited", &[], ""));
    clients.iter_mut().map(Conn::read_response).filter(|response| response.status == 200).count()
}

#[test]
fn all_workers_together_pass_the_burst_and_at_most_one_more_for_each_other_worker() {
    for workers in [1, 8] {
        let (_server, mut clients) = spread(workers, "rate = '1/h', burst = 20");
        let passed: usize = (0..3).map(|_| passed_at_once(&mut clients)).sum();
        assert!((20..20 + workers).contains(&passed), "{passed} with {workers} workers");
    }
}

#[test]
fn the_burst_is_the_count_in_the_rate_and_one_connection_gets_all_of_it() {
    let (_server, mut clients) = spread(4, "rate = '100/d'");
    assert_eq!((0..110).filter(|_| clients[0].get("/limited").status == 200).count(), 100);
}

#[test]
fn clients_below_a_high_rate_are_never_refused() {
    let (_server, mut clients) = spread(4, "rate = '100000/s'");
    (0..20).for_each(|_| assert_eq!(passed_at_once(&mut clients), 64));
}

#[test]
fn a_limit_holds_and_requests_are_answered_while_the_master_is_stopped() {
    let (server, mut clients) = spread(4, "rate = '1/h', burst = 20");
    server.master().pause();
    let passed = passed_at_once(&mut clients) + passed_at_once(&mut clients);
    assert!((10..=24).contains(&passed), "{passed}");
    assert!(ask_all(&mut clients).iter().all(|response| response.status == 200));
}
