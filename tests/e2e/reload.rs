//! Reloads lose no request and no idle connection, and one that fails changes nothing.

use std::{fs, net::TcpListener};

use crate::{
    daemon::{InFlight, busy, saying, started, status},
    harness::*,
};

/// Builds the config of one site that listens on `addresses`, which are written as TOML.
fn listening(addresses: &str, workers: usize) -> String {
    format!("[server]\nworkers = {workers}\n[[site]]\nlisten = [{addresses}]\n[[site.route]]\nrespond = 200")
}

/// Opens keep-alive connections that have each been served once.
pub fn idle(server: &Server, count: usize) -> Vec<Conn> {
    let mut clients: Vec<_> = (0..count).map(|_| server.connect()).collect();
    assert!(ask_all(&mut clients).iter().all(|answer| answer.status == 200));
    clients
}

/// Sends a request on every connection before reading any response, since round trips in sequence are slow on a busy
/// machine.
pub fn ask_all(clients: &mut [Conn]) -> Vec<Message> {
    clients.iter_mut().for_each(|client| client.send_request("GET /", &[], ""));
    clients.iter_mut().map(Conn::read_response).collect()
}

/// How many descriptors each worker has.
fn descriptor_counts(server: &Server) -> Vec<usize> {
    server.workers().iter().map(|worker| worker.descriptors().len()).collect()
}

#[test]
fn no_request_fails_while_the_worker_count_moves() {
    let server = started(Setup::new(), &saying("first", 2));
    let load = Load::on(&server.address());
    for (round, workers) in [4, 1, 3, 2].into_iter().cycle().take(12).enumerate() {
        server.reload(&saying(&format!("round {round}"), workers));
        assert_eq!(server.get("/").text(), format!("round {round}"));
        load.progress();
    }
    wait_until("only the new workers to be left", || server.workers().len() == 2);
    load.finish();
}

#[test]
fn a_post_reaches_the_app_exactly_once_across_reloads() {
    let app = App::listen().saying("ok");
    let server = started(Setup::new().var("APP", app.address()), "[[site.route]]\nproxy = '$APP'");
    let load = Load::on(&server.address());
    for _ in 0..8 {
        assert_eq!(server.cli(&["reload"]).code, Some(0));
        load.progress();
    }
    assert_eq!(load.finish(), app.requests().len());
}

#[test]
fn a_burst_of_hups_loses_nothing_and_ends_on_the_last_config() {
    let server = started(Setup::new(), &saying("first", 2));
    let load = Load::on(&server.address());
    for round in 0..40 {
        let config = server.read("turnpike.toml").replace("first", if round == 39 { "last" } else { "first" });
        fs::rename(server.write("next.toml", config), server.path("turnpike.toml")).unwrap();
        server.signal(Signal::SIGHUP);
        server.get("/");
    }
    wait_until("the last config to serve alone", || server.workers().len() == 2 && server.get("/").text() == "last");
    load.finish();
}

#[test]
fn idle_connections_move_to_the_new_workers_and_are_spread_over_them() {
    let server = started(Setup::new(), &saying("old", 1));
    let (old, mut clients) = (server.workers(), idle(&server, 900));
    clients.push(server.connect());
    server.reload(&saying("new", 3));
    wait_gone(&old);
    assert!(ask_all(&mut clients).iter().all(|answer| answer.text() == "new"));
    assert!(descriptor_counts(&server).iter().all(|&own| own > 250), "{:?}", descriptor_counts(&server));
}

#[test]
fn more_idle_connections_than_the_master_has_descriptors_all_stay_open() {
    let server = started(Setup::new().ulimit("-n 256"), &saying("old", 4));
    let (old, mut clients) = (server.workers(), idle(&server, 640));
    server.reload(&saying("new", 4));
    wait_gone(&old);
    assert!(ask_all(&mut clients).iter().all(|answer| answer.text() == "new"));
}

#[test]
fn idle_connections_that_the_new_workers_have_no_room_for_close_with_a_warning() {
    let server = started(Setup::new().ulimit("-n 256"), &saying("old", 3));
    let (old, mut clients) = (server.workers(), idle(&server, 300));
    server.reload(&saying("new", 1));
    wait_gone(&old);
    server.wait_error("the new workers have no room for all connections");
    clients.retain(|client| !client.is_readable());
    assert!(clients.len() >= 100 && ask_all(&mut clients).iter().all(|answer| answer.text() == "new"));
}

#[test]
fn a_client_that_is_never_between_two_requests_gets_the_new_config() {
    let server = started(Setup::new(), &saying("old", 1));
    let (old, mut client, request) = (server.workers(), server.connect(), request("POST /", &[], "body"));
    client.send([&request, &request[..1]].concat());
    assert_eq!(client.read_response().text(), "old");
    for body in ["new", "newer"] {
        server.reload(&saying(body, 1));
        client.send([&request[1..], &request, &request[..1]].concat());
        assert_eq!([(); 2].map(|()| client.read_response().text().to_owned()), [body; 2]);
    }
    wait_gone(&old);
}

#[test]
fn a_request_that_is_pipelined_behind_one_in_flight_gets_the_new_config() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let mut client = server.connect();
    client.send(request("GET /", &[], "").repeat(2));
    let mut upstream = app.accept();
    upstream.read_request();
    server.reload(&saying("new", 1));
    upstream.send(reply(200, &[], "old"));
    assert_eq!([(); 2].map(|()| client.read_response().text().to_owned()), ["old", "new"]);
}

#[test]
fn a_connection_that_moves_meets_the_new_rules_for_proxy_headers() {
    let config = |server: &str, on: bool| {
        let site = format!("[[site]]\nlisten = {{ address = '$ADDR', proxy_protocol = {on} }}");
        format!("[server]\n{server}\n{site}\n[[site.route]]\nrespond = 200\nallow = '10.0.0.1'")
    };
    for (new_config, status) in [
        (config("trusted_proxies = '127.0.0.1'", true), Some(200)),
        (config("trusted_proxies = '127.0.0.2'", true), None),
        (config("", false), Some(403)),
    ] {
        let server = started(Setup::new(), &config("", true));
        let (old, mut client) = (server.workers(), server.connect());
        client.send("PROXY TCP4 10.0.0.1 10.0.0.9 5000 80\r\n");
        assert_eq!(client.get("/").status, 200);
        server.reload(&new_config);
        wait_gone(&old);
        _ = client.try_send(request("GET /", &[], ""));
        assert_eq!(client.has_more().then(|| client.read_response().status), status);
    }
}

#[test]
fn new_connections_spread_evenly_after_the_worker_count_shrinks_and_grows() {
    let server = started(Setup::new(), &saying("ok", 4));
    for workers in [3, 5] {
        let old = server.workers();
        server.reload(&saying("ok", workers));
        wait_gone(&old);
        wait_until("earlier connections to close", || descriptor_counts(&server).iter().all(|&own| own < 30));
        let _clients = idle(&server, 300 * workers);
        // The kernel's random choice makes each worker's share of 300 vary by about 15.
        assert!(
            descriptor_counts(&server).iter().all(|own| (220..410).contains(own)),
            "{:?}",
            descriptor_counts(&server)
        );
    }
}

#[test]
fn connections_queued_on_surplus_sockets_are_served() {
    let server = started(Setup::new(), &saying("old", 4));
    let old = server.workers();
    old.iter().for_each(|worker| worker.pause());
    let mut queued: Vec<_> = (0..40).map(|_| server.connect()).collect();
    server.configure(&saying("new", 1));
    server.signal(Signal::SIGHUP);
    queued.iter_mut().for_each(|client| assert_eq!(client.get("/").text(), "new"));
}

#[test]
fn a_request_in_flight_finishes_on_the_old_worker_and_its_connection_lives_on() {
    let (server, request) = busy(Setup::new(), "");
    let old = server.workers();
    server.reload(&saying("new", 1));
    server.reload(&saying("newer", 1));
    assert_eq!(status(&server)["workers"][0]["state"], "draining");
    let mut client = request.finish();
    wait_gone(&old);
    assert_eq!(client.get("/").text(), "newer");
}

#[test]
fn an_old_worker_exits_at_the_drain_timeout() {
    let (server, _request) = busy(Setup::new(), "");
    let old = server.workers();
    server.reload(&format!("[server]\ndrain_timeout = '100ms'\n{}", InFlight::CONFIG));
    wait_gone(&old);
    server.wait_error("cut off 1 connections that outlasted server.drain_timeout");
}

#[test]
fn listeners_come_and_go_without_touching_the_others() {
    let other = free_address();
    let server = started(Setup::new().var("OTHER", &other), &listening("'$ADDR'", 2));
    let load = Load::on(&server.address());
    for _ in 0..3 {
        server.reload(&listening("'$OTHER', 'unix:$DIR/web.sock', '$ADDR'", 2));
        assert_eq!(Conn::open(&other).get("/").status, 200);
        assert_eq!(Conn::open(&server.fill("unix:$DIR/web.sock")).get("/").status, 200);
        server.reload(&listening("'$ADDR'", 2));
        wait_until("the port to close", || Conn::try_open(&other).is_err());
        assert!(!server.path("web.sock").exists());
    }
    load.finish();
}

#[test]
fn a_listener_may_widen_to_all_addresses_and_narrow_again_and_keeps_its_connections() {
    let server = started(Setup::new(), &listening("'$ADDR'", 2));
    let mut clients = idle(&server, 5);
    for addresses in ["':$PORT'", "'0.0.0.0:$PORT'", "'$ADDR'"] {
        let old = server.workers();
        server.reload(&listening(addresses, 2));
        wait_gone(&old);
        clients.push(server.connect());
        clients.iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
    }
}

#[test]
fn a_reload_that_fails_at_any_step_says_why_and_changes_nothing() {
    let (taken, free) = (TcpListener::bind(free_address()).unwrap(), free_address());
    let setup = Setup::new().var("TAKEN", taken.local_addr().unwrap()).var("FREE", &free);
    let server = started(setup, &saying("old", 1));
    let (worker, load) = (server.worker(), Load::on(&server.address()));
    let grown = |extra: &str| listening("'$ADDR', '$FREE'", 4).replace("[[site]]", &format!("{extra}\n[[site]]"));
    let faults = [
        (grown("wrokers = 2"), "wrokers"),
        (grown("user = 'no-such-user-here'"), "no-such-user-here"),
        (grown("[log]\naccess = 'missing/hits'"), "missing/hits"),
        (grown("[log]\nerror = 'turnpike.toml/errors'"), "Not a directory"),
        (grown(&format!("pid_file = '{}'", "long".repeat(64))), "server.pid_file"),
        (grown("control_socket = 'missing/control'"), "server.control_socket"),
        (listening("'$ADDR', '$FREE', '$TAKEN'", 4), "address is in use"),
    ];
    for (config, cause) in faults {
        server.configure(&config);
        let outcome = server.cli(&["reload"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
        assert!(outcome.stderr.contains("turnpike.toml:"), "no line is named: {outcome:?}");
        server.wait_error(cause);
        assert!(Conn::try_open(&free).is_err());
        assert_eq!((server.workers(), server.get("/").text()), (vec![worker], "old"));
        load.progress();
    }
    load.finish();
}

#[test]
fn the_pid_file_and_the_control_socket_move_with_the_config() {
    let config =
        |n| format!("[server]\npid_file = 'pid{n}'\ncontrol_socket = 'control{n}'\n[[site.route]]\nrespond = 200");
    let server = Server::start(&config(1));
    server.wait_error("started");
    server.reload(&config(2));
    assert_eq!(
        ["pid1", "control1", "pid2", "control2"].map(|name| server.path(name).exists()),
        [false, false, true, true]
    );
    assert_eq!(status(&server)["generation"], 2);
}

#[test]
fn a_reload_restores_the_sockets_and_the_pid_file() {
    let config = "[server]\npid_file = 'pid'\n[[site]]\nlisten = 'unix:web.sock'\n[[site.route]]\nrespond = 200";
    let mut server = started(Setup::new(), config);
    let names = ["web.sock", "control.sock", "pid"];
    names.iter().for_each(|name| fs::remove_file(server.path(name)).unwrap());
    server.signal(Signal::SIGHUP);
    wait_until("the control socket", || server.cli(&["status"]).code == Some(0));
    server.wait_error("reloaded");
    assert_eq!(Conn::open(&server.fill("unix:$DIR/web.sock")).get("/").status, 200);
    assert_eq!(server.read("pid"), format!("{}\n", server.master().0));
    assert_eq!(server.cli(&["stop"]).code, Some(0));
    server.wait_exit();
    assert_eq!(names.map(|name| server.path(name).exists()), [false; 3]);
}

#[test]
fn five_hundred_reloads_leave_the_master_flat() {
    let server = started(Setup::new(), &format!("[log]\naccess = 'hits'\n{}", saying("ok", 1)));
    let mut client = server.connect();
    let mut after = |reloads| {
        for _ in 0..reloads {
            let mut control = Conn::open(&server.fill("unix:$DIR/control.sock"));
            control.send("{\"job\":\"reload\"}\n");
            assert!(control.read_to_close().starts_with(b"{\"Ok\""));
            assert_eq!(client.get("/").status, 200);
        }
        wait_until("the old workers to be reaped", || status(&server)["workers"].as_array().unwrap().len() == 1);
        let heap = server.master().status("RssAnon").unwrap();
        (server.master().descriptors().len(), heap.trim_end_matches(" kB").parse::<usize>().unwrap())
    };
    let ((descriptors, kilobytes), later) = (after(20), after(500));
    assert!(later.0 == descriptors && later.1 <= kilobytes + 128, "from {descriptors} and {kilobytes} kB to {later:?}");
}
