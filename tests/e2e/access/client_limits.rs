//! `concurrency_limit` and `server.max_client_connections`, over several workers and generations.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    daemon::started,
    harness::{
        App, Authority, Conn, Recipe, Server, Setup, Signal,
        h2::{H2Conn, code::CANCEL},
        reply, request, wait_for, wait_gone, wait_until,
    },
};

/// A request that the app has, and has not answered.
struct Held {
    client: Conn,
    upstream: Conn,
}

impl Held {
    /// Sends a request on a new connection. Returns `None` if it gets 429.
    #[track_caller]
    fn begin(server: &Server, app: &App, target: &str) -> Option<Self> {
        let mut client = server.connect();
        client.send_request(&format!("GET {target}"), &[], "");
        let upstream = wait_for("an outcome", || app.try_accept().map(Some).or(client.is_readable().then_some(None)));
        let Some(mut upstream) = upstream else {
            let refusal = client.read_response();
            assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1")));
            return None;
        };
        upstream.read_request();
        Some(Self { client, upstream })
    }

    fn finish(mut self) {
        self.upstream.send(reply(200, &["Connection: close"], ""));
        assert_eq!(self.client.read_response().status, 200);
    }
}

/// Returns the requests that get in, of a dozen.
#[track_caller]
fn fill(server: &Server, app: &App) -> Vec<Held> {
    (0..12).filter_map(|_| Held::begin(server, app, "/")).collect()
}

fn is_served(client: &mut Conn) -> bool {
    client.try_send(request("GET /", &[], "")).is_ok() && client.has_more() && client.read_response().status == 200
}

/// Returns the connections that are served, of twenty that open at once.
fn connect_all(server: &Server) -> Vec<Conn> {
    let mut clients: Vec<_> = (0..20).map(|_| server.connect()).collect();
    clients.retain_mut(is_served);
    clients
}

fn requests_up_to(max: u32) -> String {
    format!("[server]\nworkers = 3\n[[site.route]]\nproxy = '$APP'\nconcurrency_limit = {{ max = {max} }}\n")
}

fn connections_up_to(max: u32) -> String {
    format!("[server]\nworkers = 3\nmax_client_connections = {max}\n[[site.route]]\nrespond = 200\n")
}

#[test]
fn the_recipe_holds_one_client_to_both_limits_and_spares_the_others() {
    let app = App::listen();
    let recipe = Recipe::read("client-limits.md", "Stop one client from taking everything")
        .with("127.0.0.1:3000", app.address())
        .with("[server]", "[server]\nworkers = 3");
    let server = started(Setup::new(), &recipe.config(0));
    let mut clients: Vec<_> = (0..64).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send_request("GET /", &[], ""));
    let _upstreams: Vec<_> = (0..20).map(|_| app.accept()).collect();
    wait_until("the refusals", || clients.iter().filter(|client| client.is_readable()).count() == 44);
    assert!(
        clients.iter_mut().filter(|client| client.is_readable()).all(|client| client.read_response().status == 429)
    );
    assert!(app.try_accept().is_none());
    server.connect().expect_close();
    server.wait_error("it is past its concurrency_limit");
    server.wait_error("127.0.0.1: it is past server.max_client_connections");

    let mut other = Conn::open_from("127.0.0.2", &server.address());
    other.send_request("GET /other", &[], "");
    assert_eq!(app.accept().read_request().target, "/other");
    assert!(server.cli(&["explain", "http://$ADDR/"]).stdout.contains("within concurrency_limit (20 in flight)"));
}

#[test]
fn a_place_that_comes_free_on_one_worker_is_at_once_free_on_all() {
    let app = App::listen();
    let server = started(Setup::new().var("APP", app.address()), &requests_up_to(2));
    let mut held = fill(&server, &app);
    for _ in 0..20 {
        held.remove(0).finish();
        held.push(Held::begin(&server, &app, "/").unwrap());
        assert!(Held::begin(&server, &app, "/").is_none());
    }
}

#[test]
fn requests_count_across_reloads_and_upgrades_until_their_worker_dies() {
    let app = App::listen();
    let server = started(Setup::new().var("APP", app.address()), &requests_up_to(5));
    let (first, first_workers) = (fill(&server, &app), server.workers());
    server.reload(&requests_up_to(7));
    let mut second = fill(&server, &app);
    assert_eq!((first.len(), second.len()), (5, 2));
    assert_eq!(server.cli(&["upgrade"]).code, Some(0));
    assert_eq!(fill(&server, &app).len(), 0);
    second.pop().unwrap().finish();
    let third = fill(&server, &app);
    assert_eq!(third.len(), 1);
    first_workers.iter().filter(|worker| worker.is_alive()).for_each(|worker| worker.signal(Signal::SIGKILL));
    wait_gone(&first_workers);
    assert_eq!(fill(&server, &app).len(), 5);
}

#[test]
fn under_load_and_reloads_the_app_never_has_more_and_a_client_at_the_limit_is_never_refused() {
    let (in_flight, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let app = App::listen().answer({
        let peak = peak.clone();
        move |_| {
            peak.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            thread::sleep(Duration::from_millis(2));
            in_flight.fetch_sub(1, SeqCst);
            reply(200, &[], "")
        }
    });
    let server = started(Setup::new().var("APP", app.address()), &requests_up_to(4));
    let refusals_of = |clients| {
        let (is_done, refusals) = (AtomicBool::new(false), AtomicUsize::new(0));
        let client = || {
            for _ in (0..2000).take_while(|&round| round < 50 || !is_done.load(SeqCst)) {
                refusals.fetch_add(usize::from(server.get("/").status != 200), SeqCst);
            }
        };
        thread::scope(|scope| {
            (0..clients).for_each(|_| drop(scope.spawn(client)));
            (0..3).for_each(|_| server.reload(&requests_up_to(4)));
            is_done.store(true, SeqCst);
        });
        refusals.into_inner()
    };
    assert_eq!(refusals_of(4), 0);
    assert!(refusals_of(12) > 0);
    assert_eq!(peak.load(SeqCst), 4);
}

#[test]
fn streams_and_other_urls_count_and_a_reset_frees_its_place() {
    let app = App::listen();
    let server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nprefix = '/report'\nproxy = '$APP'\nconcurrency_limit = { max = 1, key = '{header.X-Key}' }\n\
         [[site.route]]\nproxy = '$APP'",
    );
    let mut client = H2Conn::client(server.connect(), &[]);
    let stream = client.open("GET /REPORT", &[], true);
    let mut upstream = app.accept();
    upstream.read_request();
    assert_eq!(["/report", "/report;x"].map(|target| client.get(target).status), [429; 2]);
    Held::begin(&server, &app, "/other").unwrap().finish();
    client.open("GET /report", &["x-key: a"], true);
    let _keyed = app.accept();
    client.reset(stream, CANCEL);
    upstream.expect_close();
    Held::begin(&server, &app, "/report").unwrap().finish();
}

#[test]
fn a_reset_ends_the_subrequest_of_forward_auth() {
    let service = App::listen();
    let config = "[[site.route]]\nrespond = 200\ntimeouts.upstream = '1h'\nforward_auth.url = 'http://$AUTH/'";
    let server = Setup::new().var("AUTH", service.address()).start(config);
    let mut client = H2Conn::client(server.connect(), &[]);
    let stream = client.open("GET /", &[], true);
    let mut subrequest = service.accept();
    subrequest.read_request();
    client.reset(stream, CANCEL);
    subrequest.expect_close();
}

#[test]
fn handed_over_connections_stay_open_and_count_even_under_a_lower_limit() {
    let server = started(Setup::new(), &connections_up_to(6));
    let mut clients = connect_all(&server);
    assert_eq!(clients.len(), 6);
    for max in [6, 3] {
        let old = server.workers();
        server.reload(&connections_up_to(max));
        wait_gone(&old);
        assert!(clients.iter_mut().all(is_served));
        assert_eq!(connect_all(&server).len(), 0);
    }
    clients.truncate(1);
    server.sync_workers();
    assert_eq!(connect_all(&server).len(), 2);
}

#[test]
fn the_connections_of_killed_workers_are_forgotten() {
    let server = started(Setup::new(), &connections_up_to(4));
    let (clients, old) = (connect_all(&server), server.workers());
    old.iter().for_each(|worker| worker.signal(Signal::SIGKILL));
    wait_gone(&old);
    assert_eq!((clients.len(), connect_all(&server).len()), (4, 4));
}

#[test]
fn a_relayed_tls_connection_counts_once() {
    let authority = Authority::new("root");
    let config = "[server]\nmax_client_connections = 2\n[[site]]\nlisten_tls = '$ADDR'\n\
                  tls = { cert = 'site.crt', key = 'site.key' }\n[[site.route]]\nproxy = '$APP'";
    let app = App::listen();
    let server = started(Setup::new().var("APP", app.address()).identity("site", &authority.issue(&["a"])), config);
    let connect = || authority.client().secure(server.connect(), "a");
    let mut relayed = connect().unwrap();
    server.reload(config);
    relayed.send_request("GET /", &[], "");
    let _upstream = app.accept();
    assert_eq!([connect(), connect()].map(|conn| conn.is_ok()), [true, false]);
}

#[test]
fn a_trusted_proxy_is_exempt_but_the_clients_in_its_proxy_headers_are_not() {
    let config = connections_up_to(1).replace("[server]", "[server]\ntrusted_proxies = '127.0.0.1'");
    assert_eq!(connect_all(&started(Setup::new(), &config)).len(), 20);

    let site = "[[site]]\nlisten = { address = '$ADDR', proxy_protocol = true }\n[[site.route]]";
    let server = started(Setup::new(), &config.replace("[[site.route]]", site));
    let outcomes = ["2001:db8:0:1::1", "2001:db8:0:1::2", "2001:db8:0:2::1"].map(|address| {
        let mut client = server.connect();
        client.send(format!("PROXY TCP6 {address} ::1 1000 80\r\n"));
        (is_served(&mut client), client)
    });
    assert_eq!(outcomes.map(|(is_served, _)| is_served), [true, false, true]);
}

#[test]
fn a_known_client_needs_no_master_and_a_new_one_waits_for_it_only_once() {
    let server = started(Setup::new(), &connections_up_to(100).replace("workers = 3", "workers = 1"));
    assert_eq!(server.get("/").status, 200);
    server.master().pause();
    let from = |ip| {
        let since = Instant::now();
        assert_eq!(Conn::open_from(ip, &server.address()).get("/").status, 200);
        since.elapsed() >= Duration::from_millis(1900)
    };
    assert_eq!(["127.0.0.1", "127.0.0.2", "127.0.0.3"].map(from), [false, true, false]);
    server.master().resume();
}
