//! A server that has run out of descriptors.

use std::{
    mem::MaybeUninit,
    thread,
    time::{Duration, Instant},
};

use crate::{daemon::started, harness::*};

/// Starts a server with descriptors for far fewer than its 200 clients. Their heads are unfinished, so that none counts
/// as idle.
fn start_overloaded(settings: &str) -> (Server, Vec<Conn>) {
    let setup = Setup::new().ulimit("-n 64");
    let server = started(setup, &format!("[server]\nheader_timeout = '1h'\n{settings}\n[[site.route]]\nrespond = 200"));
    let mut clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send("GET / HTTP/1.1\r\nHost: a\r\n"));
    wait_until("the shortage to be logged", || warning_count(&server) > 0);
    (server, clients)
}

fn warning_count(server: &Server) -> usize {
    server.error_log().lines().filter(|line| line.contains("max_connections") || line.contains("open files")).count()
}

fn assert_served(clients: &mut [Conn]) {
    for client in clients {
        client.send("\r\n");
        assert_eq!(client.read_response().status, 200);
    }
}

#[test]
fn http2_streams_for_an_app_that_hangs_leave_descriptors_for_others_and_are_all_served_in_the_end() {
    let (hung, working) = (App::listen(), App::listen().saying("ok"));
    let setup = Setup::new().ulimit("-n 128").var("HUNG", hung.address()).var("APP", working.address());
    let server = setup.start("[[site.route]]\npath = '/hung'\nproxy = '$HUNG'\n[[site.route]]\nproxy = '$APP'");
    let mut client = h2::H2Conn::client(server.connect(), &[]);
    let streams = [(); 128].map(|()| client.open("GET /hung", &[], true));
    assert!(client.ping());
    assert_eq!(server.get("/").text(), "ok");
    let _recovered = hung.saying("late");
    assert!(streams.into_iter().all(|stream| client.read_message(stream).text() == "late"));
}

/// By default `max_connections` is reached first. If it is set too high, the kernel's limit on open files is.
const LIMITS: [&str; 2] = ["", "max_connections = 1000"];

#[test]
fn the_last_clients_are_served_once_the_crowd_leaves_with_no_spinning_or_flood() {
    for limit in LIMITS {
        let (server, mut clients) = start_overloaded(limit);
        let before = server.worker().cpu_time();
        // A busy loop shows only as CPU time over an interval. Load on the machine lowers that time, so it cannot fail
        // the test.
        thread::sleep(Duration::from_secs(1));
        assert!(server.worker().cpu_time() - before < Duration::from_millis(100));
        clients.drain(..190);
        assert_served(&mut clients);
        assert!(warning_count(&server) <= 20, "{}", server.error_log());
    }
}

#[test]
fn a_reload_during_a_shortage_still_retires_the_old_worker() {
    for limit in LIMITS {
        let (server, mut clients) = start_overloaded(limit);
        let old = server.worker();
        assert_eq!(server.cli(&["reload"]).code, Some(0));
        clients.drain(..190);
        assert_served(&mut clients);
        wait_gone(&[old]);
    }
}

#[test]
fn the_soft_limit_on_descriptors_is_raised_to_the_hard_one() {
    let setup = Setup::new().program(&["/bin/sh", "-c", "ulimit -n 512 && ulimit -Sn 64 && exec \"$@\"", "sh", BINARY]);
    let server = started(setup, "[[site.route]]\nrespond = 200");
    let mut clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    for _ in 0..2 {
        clients.iter_mut().for_each(|client| assert_eq!(client.get("/").status, 200));
    }
}

#[test]
fn a_request_that_finds_no_descriptor_gets_that_of_the_longest_idle_connection() {
    let app = App::listen().saying("ok");
    let server = Setup::new().ulimit("-n 64").var("APP", app.address()).file("file", "ok").start(
        "[server]\nmax_connections = 1000\n[[site.route]]\npath = '/'\nrespond = 200\n\
         [[site.route]]\npath = '/file'\nroot = '.'\n[[site.route]]\nproxy = '$APP'",
    );
    let (worker, mut idle) = (server.worker(), Vec::new());
    for (line, body) in [("GET /file", 0), ("GET /app", 0), ("POST /spooled", 1 << 20)] {
        while idle.is_empty() || worker.descriptors().len() < 64 {
            idle.push(server.connect());
            assert_eq!(idle.last_mut().unwrap().get("/").status, 200);
        }
        assert_eq!(idle.last_mut().unwrap().ask(line, &[], noise(body)).text(), "ok", "{line}");
    }
    idle[0].expect_close();
    server.wait_error("raise the limit on open files");
}

#[test]
fn more_busy_clients_than_max_connections_take_turns_and_lose_nothing() {
    let server = Server::start("[server]\nmax_connections = 4\n[[site.route]]\nrespond = 200");
    let mut load = Load::default();
    for _ in 0..8 {
        let (address, mut kept) = (server.address(), None::<(Conn, Instant)>);
        load = load.with(move || {
            let (mut client, since) = kept.take().unwrap_or_else(|| (Conn::open(&address), Instant::now()));
            let asked = Instant::now();
            // On a busy machine, a client may pause for long enough to count as idle.
            let sent = client.try_send(request("POST /", &[], "once"));
            let paused = since.elapsed() > Duration::from_millis(200);
            if !paused || sent.is_ok() && client.stream().peek(&mut [MaybeUninit::uninit()]).is_ok_and(|n| n > 0) {
                let stays = client.read_response().header("connection").is_none();
                kept = stays.then_some((client, asked));
            }
        });
    }
    (0..20).for_each(|_| load.progress());
    load.finish();
    server.wait_error("server.max_connections (4) is reached");
}

#[test]
fn clients_that_all_proxy_at_once_take_turns_for_descriptors_and_none_gets_503() {
    let app = App::listen().answer(|request| {
        thread::sleep(Duration::from_millis(150));
        reply(200, &[], request.body.len().to_string())
    });
    for (limit, count, size) in [("max_connections = 64", 64, 0), ("", 104, 0), ("", 104, 200_000)] {
        let config = format!("[server]\nkeepalive_timeout = '1h'\n{limit}\n[[site.route]]\nproxy = '$APP'");
        let server = started(Setup::new().ulimit("-n 128").var("APP", app.address()), &config);
        let (mut clients, body) = ((0..count).map(|_| server.connect()).collect::<Vec<_>>(), noise(size));
        let head = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", size + 1);
        // Every upload is spooled before the first is complete.
        thread::scope(|scope| {
            for client in &mut clients {
                scope.spawn(|| {
                    client.send([head.as_bytes(), &body].concat());
                    thread::sleep(Duration::from_millis(200));
                    client.send("x");
                    assert_eq!(client.read_response().text(), (size + 1).to_string());
                });
            }
        });
    }
}

#[test]
fn the_wait_for_a_descriptor_does_not_count_against_the_connect_timeout() {
    let app = App::listen();
    let config = "[upstream.app]\nservers = '$APP'\n[[site.route]]\nproxy = 'app'\ntimeouts = { connect = '500ms' }";
    let server = started(Setup::new().ulimit("-n 64").var("APP", app.address()), config);
    let mut clients: Vec<_> = (0..40).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send_request("GET /", &[], ""));
    server.wait_error("requests wait for descriptors");
    thread::sleep(Duration::from_millis(500));
    let _app = app.saying("ok");
    clients.iter_mut().for_each(|client| assert_eq!(client.read_response().text(), "ok"));
}
