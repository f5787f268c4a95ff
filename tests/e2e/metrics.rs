//! The counters, as Prometheus text, in `turnpike status` and behind the status page.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::harness::*;

const WATCH: &str = "[[site]]\nlisten = '$ADDR'\nhosts = 'localhost'
    [[site.route]]\npath = '/metrics'\nmetrics = true\n[[site.route]]\nstatus = true\n";

/// Builds the config of a site `name`, with these keys in its only route.
fn site(name: &str, route: &str) -> String {
    format!("[[site]]\nlisten = '$ADDR'\nhosts = '{name}'\n[[site.route]]\n{route}\n")
}

fn visit(server: &Server, name: &str) -> u16 {
    server.ask("GET /", &[&format!("Host: {name}")], "").status
}

/// Fetches the metrics. The keys are the series without the prefix `turnpike_`, and with `'` in place of `"`.
#[track_caller]
fn scrape(server: &Server) -> BTreeMap<String, f64> {
    let response = server.get("/metrics");
    assert_eq!(response.status, 200, "{response:?}");
    let mut all = BTreeMap::new();
    for line in response.text().lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.strip_prefix("turnpike_").unwrap().rsplit_once(' ').unwrap();
        assert_eq!(all.insert(series.replace('"', "'"), value.parse().unwrap()), None, "{series} stands twice");
    }
    all
}

#[track_caller]
fn expect(server: &Server, samples: &[(&str, u32)]) {
    let all = scrape(server);
    for &(series, value) in samples {
        assert_eq!(all.get(&server.fill(series)), Some(&value.into()), "{series} in {all:#?}");
    }
}

#[test]
fn requests_are_summed_over_workers_by_site_and_status() {
    let sites = [site("a", "respond = { status = 200, body = 'hello' }"), site("b", "respond = 503")].concat();
    let server = Server::start(&format!("{WATCH}{sites}[server]\nworkers = 3"));
    for name in ["a"; 30].into_iter().chain(["b"; 7]).chain(["x", "y"]) {
        visit(&server, name);
    }
    let samples = [
        ("requests_total{site='a',code='200'}", 30),
        ("requests_total{site='b',code='503'}", 7),
        ("requests_total{site='',code='421'}", 2),
        ("sent_bytes_total{site='a'}", 150),
        ("request_duration_seconds_bucket{site='a',le='+Inf'}", 30),
        ("request_duration_seconds_count{site='b'}", 7),
        ("connections_accepted_total", 40),
    ];
    expect(&server, &samples);
    expect(&server, &samples[..6]);
}

#[test]
fn an_upstream_has_its_answers_bytes_latency_and_reuse_counted() {
    let app = App::listen().answer(|_| {
        thread::sleep(Duration::from_millis(30));
        reply(201, &[], "made")
    });
    let config =
        format!("{WATCH}{}[upstream.app]\nservers = '$APP'\nkeepalive.idle = '1m'", site("a", "proxy = 'app'"));
    let server = Setup::new().var("APP", app.address()).start(&config);
    (0..3).for_each(|_| assert_eq!(server.ask("PUT /", &["Host: a"], "12345").status, 201));
    let samples = [
        ("upstream_responses_total{upstream='app',code='201'}", 3),
        ("upstream_sent_bytes_total{upstream='app'}", 15),
        ("upstream_received_bytes_total{upstream='app'}", 12),
        ("upstream_connections_total{upstream='app',reused='false'}", 1),
        ("upstream_connections_total{upstream='app',reused='true'}", 2),
        ("upstream_duration_seconds_bucket{upstream='app',le='0.025'}", 0),
        ("upstream_duration_seconds_bucket{upstream='app',le='60'}", 3),
        ("request_duration_seconds_bucket{site='a',le='0.025'}", 0),
        ("received_bytes_total{site='a'}", 15),
    ];
    expect(&server, &samples);
}

#[test]
fn failures_health_and_requests_in_flight_are_shown() {
    let app = App::listen();
    let upstream = "[upstream.app]\nservers = ['$DEAD', { address = '$APP', backup = true }]\nmax_fails = 1";
    let setup = Setup::new().var("APP", app.address()).var("DEAD", free_address());
    let server = setup.start(&format!("{WATCH}{}{upstream}", site("a", "proxy = 'app'")));
    let mut client = server.connect();
    client.send_request("POST /", &["Host: a"], "x");
    let mut held = app.accept();
    held.read_request();
    let samples = [
        ("upstream_failures_total{upstream='app',cause='connect'}", 1),
        ("upstream_server_up{upstream='app',server='$DEAD'}", 0),
        ("upstream_server_up{upstream='app',server='$APP'}", 1),
        ("upstream_server_in_flight{upstream='app',server='$APP'}", 1),
    ];
    expect(&server, &samples);
    let status = server.cli(&["status"]).stdout;
    assert!(status.lines().any(|line| line.contains(&server.fill("$DEAD")) && line.contains(" down ")), "{status}");

    drop(held);
    assert_eq!(client.read_response().status, 502);
    expect(&server, &[("upstream_failures_total{upstream='app',cause='broken'}", 1), (samples[3].0, 0)]);
}

#[test]
fn connections_are_counted_by_state() {
    let server = Server::start(&format!("{WATCH}{}", site("a", "respond = 204")));
    let mut clients: Vec<_> = (0..5).map(|_| server.connect()).collect();
    clients[..3].iter_mut().for_each(|client| drop(client.ask("GET /", &["Host: a"], "")));
    clients[3].send("GET /unfinished");
    wait_until("the states to settle", || {
        let all = scrape(&server);
        ["idle", "active", "new"].map(|state| all[&format!("connections{{state='{state}'}}")]) == [3.0, 2.0, 1.0]
    });
}

#[test]
fn a_worker_tells_of_its_loop_pool_cache_and_logs() {
    let config =
        format!("{WATCH}{}[server]\nfile_cache.check_every = '1h'", site("a", "root = '.'\naccess_log = '/dev/full'"));
    let server = Setup::new().file("file", noise(5000)).start(&config);
    (0..4).for_each(|_| assert_eq!(server.ask("GET /file", &["Host: a"], "").status, 200));
    wait_until("the lines to be dropped", || scrape(&server)["log_lines_dropped_total"] == 4.0);
    let lookups = |result| format!("worker_file_cache_lookups_total{{worker='0',result='{result}'}}");
    let all = scrape(&server);
    assert!(all[&lookups("miss")] >= 1.0 && all[&lookups("hit")] + all[&lookups("miss")] == 4.0, "{all:#?}");
    assert!(all["worker_file_cache_bytes{worker='0'}"] >= 5000.0);
    assert_eq!(all["worker_queued_jobs{worker='0',lane='disk'}"], 0.0);
    let lag = all["worker_loop_lag_seconds{worker='0'}"];
    assert!(0.0 < lag && lag < all["worker_busy_seconds_total{worker='0'}"]);
}

#[test]
fn no_counter_goes_backwards_at_a_reload_an_upgrade_or_a_crash() {
    let config = |workers| format!("{WATCH}{}[server]\nworkers = {workers}", site("a", "respond = 204"));
    let server = Server::start(&config(3));
    let (mut earlier, mut visits) = (scrape(&server), 0.0);
    for change in ["shrink", "upgrade", "crash", "grow"] {
        (0..20).for_each(|_| assert_eq!(visit(&server, "a"), 204));
        visits += 20.0;
        match change {
            "shrink" => server.reload(&config(1)),
            "grow" => server.reload(&config(2)),
            "upgrade" => assert_eq!(server.cli(&["upgrade"]).code, Some(0)),
            _ => {
                earlier = scrape(&server);
                let worker = server.worker();
                worker.signal(Signal::SIGKILL);
                wait_gone(&[worker]);
            }
        }
        let now = scrape(&server);
        assert_eq!(now["requests_total{site='a',code='204'}"], visits, "{change}");
        assert_eq!(now["start_time_seconds"], earlier["start_time_seconds"]);
        for (series, value) in
            earlier.iter().filter(|(series, _)| series.contains("_total") || series.contains("duration"))
        {
            assert!(now[series] >= *value, "{series} fell at the {change}");
        }
        earlier = now;
    }
}

#[test]
fn a_site_that_is_removed_loses_its_series_and_stays_in_the_sum() {
    let server = Server::start(&format!("{WATCH}{}", site("gone", "respond = 410")));
    visit(&server, "gone");
    server.reload(WATCH);
    assert!(scrape(&server).keys().all(|series| !series.contains("gone")));
    let status: Value = serde_json::from_str(&server.cli(&["status", "--json"]).stdout).unwrap();
    assert_eq!(status["traffic"]["statuses"][1], serde_json::json!([410, 1]));
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_there_are() {
    let manual = include_str!("../../docs/metrics.md").split("\n## ").nth(1).unwrap();
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let listed: BTreeSet<_> = rows.flat_map(|names| names.split('`').step_by(2)).collect();
    let config = format!(
        "[server]\ncache_dir = 'cache'\n{WATCH}[[site]]\nlisten_tls = 'unix:$DIR/tls.sock'
        tls = {{ cert = 'site.crt', key = 'site.key' }}\nroute = {{ proxy = 'unix:$DIR/app.sock', cache = true }}"
    );
    let setup = Setup::new().identity("site", &Authority::new("metrics").issue(&["example.com"]));
    let response = setup.start(&config).get("/metrics");
    let served = response.text().lines().filter_map(|line| line.strip_prefix("# TYPE turnpike_")?.split(' ').next());
    assert_eq!(listed, served.collect());
}

#[test]
fn a_label_is_escaped() {
    let setup = Setup::new();
    let socket = setup.fill(r#"unix:$DIR/a"b\c"#);
    let server = setup.start(&format!("{WATCH}[[site]]\nlisten = '{socket}'\n[[site.route]]\nrespond = 204"));
    Conn::open(&socket).get("/");
    expect(&server, &[(r"requests_total{site='unix:$DIR/a\'b\\c',code='204'}", 1)]);
}

#[test]
fn idle_sites_take_no_room_and_a_thousand_busy_ones_are_all_there() {
    let sites: String = (0..1000).map(|n| site(&format!("s{n}"), "respond = 204")).collect();
    let server = Server::start(&format!("{WATCH}{sites}"));
    assert!(server.cli(&["status", "--json"]).stdout.len() < 2000);
    let mut client = server.connect();
    (0..1000).for_each(|n| drop(client.ask("GET /", &[&format!("Host: s{n}")], "")));
    let all = scrape(&server);
    assert!((0..1000).all(|n| all[&format!("request_duration_seconds_count{{site='s{n}'}}")] == 1.0));
}

#[test]
fn scrapes_that_wait_together_share_a_question_and_outlast_a_stuck_master() {
    let server = Server::start(&format!("{WATCH}{}", site("a", "respond = 204")));
    scrape(&server);
    server.master().pause();
    assert_eq!(server.get("/metrics").status, 503);

    let mut clients: Vec<_> = (0..50).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send_request("GET /", &["Accept: application/json"], ""));
    assert_eq!(visit(&server, "a"), 204);
    server.master().resume();
    let mut answers: Vec<_> = clients.iter_mut().map(|client| client.read_response().text().to_owned()).collect();
    assert!(answers.iter().all(|answer| serde_json::from_str::<Value>(answer).unwrap()["generation"] == 1));
    answers.dedup();
    assert!(answers.len() <= 5, "{} questions", answers.len());
}

#[test]
fn status_prints_a_row_for_each_site_with_requests() {
    let server =
        Server::start(&[site("a", "respond = { status = 500, body = 'oops' }"), site("b", "respond = 204")].concat());
    (0..3).for_each(|_| assert_eq!(visit(&server, "a"), 500));
    let status = server.cli(&["status"]).stdout;
    assert!(status.contains("requests: 3, 3 of them 5xx; 0B received, 12B sent"), "{status}");
    let row: Vec<_> = status.lines().last().unwrap().split_whitespace().collect();
    assert_eq!((&row[..4], row[7]), (&["a", "3", "0", "3"][..], "12B"), "{status}");
}

#[test]
fn both_routes_only_read_and_are_never_cached() {
    let server = Server::start(WATCH);
    for (target, kind) in [("/metrics", "text/plain; version=0.0.4; charset=utf-8"), ("/", "text/html; charset=utf-8")]
    {
        let mut client = server.connect();
        for method in ["HEAD", "GET"] {
            let response = client.ask(&format!("{method} {target}"), &[], "");
            assert_eq!(
                (response.header("content-type"), response.header("cache-control")),
                (Some(kind), Some("no-store"))
            );
        }
        let response = client.ask(&format!("POST {target}"), &[], "");
        assert_eq!((response.status, response.header("allow")), (405, Some("GET, HEAD")));
    }
}
