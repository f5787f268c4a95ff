//! Reloads, upgrades and stops lose no request.

use super::{HELLO, connect};
use crate::harness::{
    App, Conn, Load, Server, Signal,
    h2::{Event, H2Conn, code::*, head_frames, request_fields},
    reply, wait_gone,
};

const ANY_STREAM: u32 = i32::MAX as u32;

#[test]
fn a_reload_finishes_the_streams_in_flight_and_one_that_crosses_its_goaway() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let (old, mut client) = (server.worker(), connect(&server));
    let early = client.open("GET /early", &[], true);
    let mut first = app.accept();
    server.configure(HELLO);
    server.signal(Signal::SIGHUP);
    assert_eq!(client.event(0), Event::GoAway(ANY_STREAM, NO_ERROR));

    // The client has not yet read the PING behind the GOAWAY, so the server sees this request as sent before both.
    let crossing = client.open("GET /crossing", &[], true);
    let mut second = app.accept();
    assert_eq!(client.event(0), Event::GoAway(crossing, NO_ERROR));
    for (upstream, stream) in [(&mut first, early), (&mut second, crossing)] {
        let target = upstream.read_request().target;
        upstream.send(reply(200, &[], &target));
        assert_eq!(client.read_message(stream).text(), target);
    }
    client.read_to_close();
    drop(client);
    wait_gone(&[old]);
}

#[test]
fn a_connection_that_has_sent_no_request_yet_gets_its_first_one_in() {
    let server = Server::start(HELLO);
    let (mut fresh, mut used) = (connect(&server), connect(&server));
    assert!(fresh.ping() && used.get("/").status == 200);
    server.configure("[[site.route]]\nrespond = 204");
    server.signal(Signal::SIGHUP);
    assert_eq!(used.event(0), Event::GoAway(ANY_STREAM, NO_ERROR));
    assert_eq!((fresh.get("/").text(), fresh.read_to_close()), ("hello", Some((1, NO_ERROR))));
    assert_eq!(used.read_to_close(), Some((1, NO_ERROR)));
}

#[test]
fn once_a_reload_has_returned_a_client_that_ignores_the_goaway_has_its_streams_refused() {
    let server = Server::start(HELLO);
    let [mut used, mut fresh] = [connect(&server), connect(&server)];
    (used.answers_pings, fresh.answers_pings) = (false, false);
    assert!(used.get("/").status == 200 && fresh.ping());
    server.reload("[[site.route]]\nrespond = 403");
    for (client, last_stream) in [(&mut used, 1), (&mut fresh, 0)] {
        let stream = client.open("POST /", &[], true);
        assert_eq!(client.event(stream), Event::Reset(REFUSED_STREAM));
        let goaways = [client.event(0), client.event(0)];
        assert_eq!(goaways, [Event::GoAway(ANY_STREAM, NO_ERROR), Event::GoAway(last_stream, NO_ERROR)]);
    }
}

#[test]
fn a_stop_does_not_wait_for_an_idle_client_that_says_nothing() {
    let mut server = Server::start(&format!("{HELLO}[server]\nstop_timeout = '5s'"));
    let mut client = connect(&server);
    assert_eq!(client.get("/").status, 200);
    server.signal(Signal::SIGTERM);
    assert!(server.wait_exit().success());
    assert_eq!(client.read_to_close(), Some((1, NO_ERROR)));
    assert!(!server.error_log().contains("cut off"), "{}", server.error_log());
}

/// Returns a client step that sends several POSTs at a time. It never retries, and reconnects only after a GOAWAY.
fn posting(address: String) -> impl FnMut() {
    let mut client = H2Conn::client(Conn::open(&address), &[]);
    move || {
        if !client.unread().is_empty() {
            client = H2Conn::client(Conn::open(&address), &[]);
        }
        let streams = [(); 4].map(|()| client.new_stream());
        client.send(streams.map(|stream| head_frames(stream, &request_fields("POST /", &[]), false)).concat());
        streams.iter().for_each(|&stream| client.send_data(stream, stream.to_string(), true));
        streams.iter().for_each(|&stream| assert_eq!(client.read_message(stream).text(), stream.to_string()));
    }
}

#[test]
fn reloads_and_upgrades_under_load_lose_no_request() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let server = Server::proxying(&app, "[server]\nworkers = 2");
    let load = (0..3).fold(Load::default(), |load, _| load.with(posting(server.address())));
    for command in ["reload", "upgrade"].repeat(4) {
        load.progress();
        let old = server.workers();
        assert_eq!(server.cli(&[command]).code, Some(0));
        wait_gone(&old);
    }
    assert_eq!(load.finish() * 4, app.requests().len());
}

#[test]
fn a_connection_that_moves_between_its_proxy_header_and_its_preface_still_gets_http2() {
    let config = format!("[[site]]\nlisten = {{ address = '$ADDR', proxy_protocol = true }}\n{HELLO}");
    let server = Server::start(&config);
    let (old, mut clients) = (server.worker(), [server.connect(), server.connect()]);
    clients.iter_mut().for_each(|client| client.send("PROXY UNKNOWN\r\n"));
    let [moved, mut later] = clients;
    // The worker has read the first header by the time it answers a later connection.
    later.get("/");
    server.reload(&config);
    wait_gone(&[old]);
    assert_eq!(H2Conn::client(moved, &[]).get("/").text(), "hello");
}
