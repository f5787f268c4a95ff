//! Reloads, upgrades, stops and crashes.

use quinn_proto::{ConnectionError, Dir};

use super::*;
use crate::harness::{
    Load, Signal,
    h2::request_fields,
    h3::{Event, code::*, head_frame},
    noise, reply, wait_gone, wait_until,
};

fn saying(workers: usize, body: &str) -> String {
    let routes =
        format!("path = '/app'\nproxy = '$APP'\n[[site.route]]\nrespond = {{ status = 200, body = '{body}' }}");
    config(&format!("workers = {workers}"), &routes)
}

#[test]
fn requests_in_flight_finish_on_their_workers_through_reloads_upgrades_and_new_addresses() {
    let app = App::listen();
    let server = setup().var("APP", app.address()).start(&saying(2, "0"));
    let mut waiting = Vec::new();
    for (generation, (workers, command)) in (1..).zip([(4, "reload"), (1, "upgrade"), (3, "reload"), (2, "upgrade")]) {
        for _ in 0..3 {
            let mut client = connect(&server);
            assert_eq!(client.get("/").text(), (generation - 1).to_string());
            let stream = client.open("GET /app", &[], true);
            waiting.push((client, stream, app.accept()));
        }
        server.configure(&saying(workers, &generation.to_string()));
        assert_eq!(server.cli(&[command]).code, Some(0));
    }
    let body = noise(200_000);
    for (mut client, stream, mut upstream) in waiting {
        assert_eq!([client.goaway(true), client.goaway(true)], [Some((1 << 62) - 4), Some(8)]);
        client.quic().rebind("127.0.0.1");
        client.quic().connection.ping();
        upstream.read_request();
        upstream.send(reply(200, &[], &body));
        assert!(client.read_response(stream).body == body);
    }
    wait_until("the old workers to exit", || server.workers().len() == 2);
}

#[test]
fn no_request_begins_under_the_old_config_once_the_reload_has_returned() {
    let server = setup().var("APP", "127.0.0.1:1").start(&saying(1, "old"));
    let mut client = connect(&server);
    assert_eq!(client.get("/").text(), "old");
    // The client acknowledges nothing during the reload.
    let mut frozen = client.quic();
    server.reload(&saying(1, "new"));
    let late = frozen.connection.streams().open(Dir::Bi).unwrap();
    drop(frozen);
    client.send(late, head_frame(&request_fields("GET /", &[])), true);
    // On a slow machine the connection has closed by now, and its GOAWAY has rejected the request.
    if let Ok(code) = client.wait(|quic| quic.connection.recv_stream(late).received_reset().unwrap()) {
        assert_eq!(code.into_inner(), REQUEST_REJECTED);
        server.wait_error("refused an HTTP/3 stream from 127.0.0.1");
    }
    assert_eq!(connect(&server).get("/").text(), "new");
    assert_eq!(client.close_code(), NO_ERROR);
    wait_until("the old worker to exit", || server.workers().len() == 1);
    wait_until("both answers to be logged", || server.access_log().lines().count() >= 2);
    assert_eq!(server.access_log().lines().count(), 2);
}

#[test]
fn clients_that_obey_goaway_lose_no_request() {
    let server = setup().var("APP", "127.0.0.1:1").start(&saying(2, "hello"));
    let visitor = |requests: usize| {
        let (address, mut kept) = (server.address(), None);
        move || {
            let mut client = kept.take().unwrap_or_else(|| CA.client().connect_h3(&address, "localhost"));
            for _ in 0..requests {
                if client.goaway(false).is_some() {
                    return;
                }
                let stream = client.open("GET /", &[], true);
                match client.event(stream) {
                    // A client on a loaded machine may be slow to see the GOAWAY, and may then send its request again.
                    Event::Reset(REQUEST_REJECTED) => return assert!(client.goaway(true).is_some()),
                    event => assert!(matches!(event, Event::Fields(_)), "{event:?}"),
                }
                assert_eq!([client.event(stream), client.event(stream)], [Event::Data("hello".into()), Event::End]);
            }
            kept = (requests > 1).then_some(client);
        }
    };
    let load = Load::default().with(visitor(1)).with(visitor(5));
    for workers in [3, 1, 2, 2] {
        load.progress();
        server.reload(&saying(workers, "hello"));
    }
    load.finish();
}

#[test]
fn the_sockets_of_exited_workers_are_used_again() {
    let server = setup().var("APP", "127.0.0.1:1").start(&saying(2, ""));
    let sockets_after_reload = || {
        let old = server.workers();
        server.reload(&saying(2, ""));
        wait_gone(&old);
        assert_eq!(connect(&server).get("/").status, 200);
        let address = format!("0100007F:{:04X} 00000000:0000", server.port());
        std::fs::read_to_string("/proc/net/udp").unwrap().matches(&address).count()
    };
    // The master may reap a worker a moment after it is gone, and then needs a third bank.
    let counts = [(); 6].map(|()| sockets_after_reload());
    assert!(counts[5] <= 6, "{counts:?}");
}

#[test]
fn the_clients_of_a_killed_worker_get_a_stateless_reset_whether_it_served_or_drained() {
    for drains in [false, true] {
        let app = App::listen();
        let server = setup().var("APP", app.address()).start(&saying(1, ""));
        let mut clients: Vec<_> = (0..10).map(|_| connect(&server)).collect();
        let _upstreams: Vec<_> =
            clients.iter_mut().map(|client| (client.open("GET /app", &[], true), app.accept())).collect();
        let worker = server.worker();
        if drains {
            server.reload(&saying(1, ""));
        }
        worker.signal(Signal::SIGKILL);
        wait_gone(&[worker]);
        for client in &clients {
            client.quic().connection.ping();
            assert_eq!(client.wait(|_| None::<()>), Err(ConnectionError::Reset));
        }
        assert_eq!(connect(&server).get("/").status, 200);
    }
}

#[test]
fn a_stop_finishes_requests_and_closes_what_outlasts_its_timeout() {
    let app = App::listen();
    let mut server = proxying(&app, "stop_timeout = '3s'", "");
    let [mut idle, mut quick, mut slow] = [(); 3].map(|()| connect(&server));
    assert_eq!(idle.get("/ok").status, 200);
    let (stream, mut upstream) = (quick.open("GET /", &[], true), app.accept());
    let _never_answered = (slow.open("GET /", &[], true), app.accept());
    server.signal(Signal::SIGTERM);
    assert!(quick.goaway(true).is_some());
    upstream.send(reply(200, &[], "done"));
    assert_eq!(quick.read_response(stream).text(), "done");
    assert_eq!([idle, quick, slow].map(|client| client.close_code()), [NO_ERROR; 3]);
    assert!(server.wait_exit().success());
}
