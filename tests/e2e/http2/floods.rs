//! Clients that exceed a limit. Each is stopped, while a normal client is served and the worker's memory stays bounded.

use std::{iter, thread, time::Duration};

use super::{OK, beside_a_normal_client, connect, serving};
use crate::harness::{
    App, Server, Setup,
    h2::{Event, H2Conn, code::*, frame, head_frames, request_fields},
};

/// A request for `/` in HPACK, which leaves the dynamic table as it is.
const POST: &[u8] = b"\x83\x86\x84\x01\x09localhost";
/// The newest entry of the dynamic table.
const NEWEST: u8 = 0xbe;
const X_BIG: &[u8] = b"\x40\x05x-big";
const COOKIE: &[u8] = b"\x60";

/// A field of 3,500 bytes that goes into the dynamic table, after which one byte names it.
fn big_entry(name: &[u8]) -> Vec<u8> {
    [name, b"\x7f\xad\x1a", &[b'v'; 3500]].concat()
}

/// Makes the server add a large field to its HPACK dynamic table.
fn load_table(client: &mut H2Conn) {
    let stream = client.new_stream();
    let block = [b"\x82\x86\x04\x03/ok\x01\x09localhost", &big_entry(X_BIG)[..]].concat();
    client.send(frame(HEADERS, END_HEADERS | END_STREAM, stream, &block));
    assert_eq!(client.read_message(stream).status, 200);
}

/// Sends a bounded flood, and expects that the connection ends with a line in the log.
#[track_caller]
fn assert_flood_is_stopped(
    server: &Server,
    mut client: H2Conn,
    mut batch: impl FnMut(&mut H2Conn) -> Vec<u8>,
    reason: &str,
) {
    let lasts = (0..100).all(|_| {
        let bytes = batch(&mut client);
        client.send(bytes);
        client.ping()
    });
    assert!(!lasts, "the connection stays open");
    // Closing with unread input sends a TCP reset, which may overtake the GOAWAY.
    assert!(matches!(client.read_to_close(), None | Some((_, ENHANCE_YOUR_CALM))));
    server.wait_error(reason);
}

fn count_resets(client: &H2Conn, code: u32) -> usize {
    client.unread().iter().filter(|(_, event)| *event == Event::Reset(code)).count()
}

#[test]
fn heads_that_are_too_long_get_an_error_page_and_the_connection_goes_on() {
    let server = serving(&App::listen(), "");
    beside_a_normal_client(&server, 3, || {
        let (mut client, long) = (connect(&server), "x".repeat(70_000));
        for _ in 0..10 {
            assert_eq!(client.get(&format!("/{long}")).status, 414);
            assert_eq!(client.ask("GET /", &[&format!("x-a: {long}")], "").status, 431);
            assert_eq!(client.ask("GET /", &["x-a: 1"; 257], "").status, 431);
        }
        assert_eq!(client.get("/ok").status, 200);
    });
}

#[test]
fn a_block_that_decodes_to_megabytes_ends_the_connection() {
    let server = serving(&App::listen(), "");
    beside_a_normal_client(&server, 3, || {
        // The last two are made of empty fields and of empty cookie crumbs.
        for entry in [big_entry(X_BIG), big_entry(COOKIE), [X_BIG, b"\0"].concat(), [COOKIE, b"\0"].concat()] {
            let mut client = connect(&server);
            assert!(client.ping());
            client.send(frame(HEADERS, END_HEADERS, 1, &[POST, &entry, &[NEWEST; 12_000]].concat()));
            assert_eq!(client.read_to_close().map(|(_, code)| code), Some(ENHANCE_YOUR_CALM));
        }
        server.wait_error("a head is far longer than server.max_header_size");
    });
}

#[test]
fn endless_continuation_frames_end_the_connection_whether_they_are_full_or_empty() {
    let server = serving(&App::listen(), "");
    beside_a_normal_client(&server, 3, || {
        for (size, reason) in [(16_384, "a head is far longer"), (0, "a head comes in too many HTTP/2 frames")] {
            let batch = |client: &mut H2Conn| {
                client.send(frame(HEADERS, 0, 1, POST));
                frame(CONTINUATION, 0, 1, &vec![0; size]).repeat(1000)
            };
            assert_flood_is_stopped(&server, connect(&server), batch, reason);
        }
    });
}

#[test]
fn large_heads_in_flight_share_one_budget_and_those_past_it_are_refused() {
    let app = App::listen();
    let server = serving(&app, "");
    beside_a_normal_client(&server, 4, || {
        let mut client = connect(&server);
        load_table(&mut client);
        // Each head decodes to 28 kB, so the fifteenth exceeds the budget.
        let streams: Vec<_> = (0..128).map(|_| client.new_stream()).collect();
        let head = |&stream: &u32| frame(HEADERS, END_HEADERS, stream, &[POST, &[NEWEST; 8]].concat());
        client.send(streams.iter().flat_map(head).collect::<Vec<_>>());
        assert!(client.ping());
        assert_eq!(count_resets(&client, REFUSED_STREAM), 128 - 15);

        client.send_data(streams[0], "late", true);
        assert_eq!(app.accept().read_request().all("x-big").len(), 8);
    });
}

#[test]
fn large_trailers_count_towards_that_budget() {
    let app = App::listen();
    let server = serving(&app, "");
    beside_a_normal_client(&server, 6, || {
        let mut client = connect(&server);
        load_table(&mut client);
        let streams: Vec<_> = (0..32).map(|_| client.open("POST /", &[], false)).collect();
        let trailers = |&stream: &u32| frame(HEADERS, END_HEADERS | END_STREAM, stream, &[NEWEST; 8]);
        client.send(streams.iter().flat_map(trailers).collect::<Vec<_>>());
        assert!(client.ping());
        assert_eq!(count_resets(&client, ENHANCE_YOUR_CALM), 32 - 15);
    });
}

#[test]
fn streams_past_the_limit_are_refused_and_still_leave_tables_and_windows_in_step() {
    let app = App::listen().saying("ok");
    let server = serving(&app, "");
    beside_a_normal_client(&server, 6, || {
        let mut client = connect(&server);
        let held: Vec<_> = (0..128).map(|_| client.open("POST /", &[], false)).collect();
        // Together these streams send twice the connection's window, and the last adds a field to the dynamic table.
        for entry in iter::repeat_n(&b""[..], 31).chain([&b"\x40\x03x-a\x07refused"[..]]) {
            let stream = client.new_stream();
            client.send(frame(HEADERS, END_HEADERS, stream, &[POST, entry].concat()));
            client.send_data(stream, vec![0; 256 << 10], false);
            assert_eq!(client.event(stream), Event::Reset(REFUSED_STREAM));
        }
        assert!(client.ping() && client.window(held[0]) == 512 << 10);

        client.send_data(held[0], "", true);
        assert_eq!(client.read_message(held[0]).text(), "ok");
        let stream = client.new_stream();
        client.send(frame(HEADERS, END_HEADERS | END_STREAM, stream, &[POST, &[NEWEST]].concat()));
        assert_eq!((client.read_message(stream).text(), app.last_request().header("x-a")), ("ok", Some("refused")));
    });
}

#[test]
fn handlers_that_outlive_their_streams_count_until_they_end() {
    // A reset does not end the check of a password, and this one takes longer than the test.
    let setup = Setup::new().file("users", format!("a:$2y$17${}\n", ".".repeat(53)));
    let guarded = "[[site.route]]\nrespond = 200\nbasic_auth.file = 'users'";
    let server = setup.start(&format!("[server]\ntrusted_proxies = '127.0.0.1'\n{OK}{guarded}"));
    beside_a_normal_client(&server, 16, || {
        let mut client = connect(&server);
        // Each batch has an address of its own, since only so many checks of one client may wait.
        for batch in 0..4 {
            let fields = ["authorization: Basic YTpi", &format!("x-forwarded-for: 10.0.0.{batch}")];
            assert!(client.open_and_reset_with(100, &fields, false));
        }
        assert_eq!(count_resets(&client, REFUSED_STREAM), 400 - 256);
    });
}

#[test]
fn resets_without_pause_end_the_connection_whoever_sends_them() {
    let server = serving(&App::listen(), "");
    beside_a_normal_client(&server, 6, || {
        // The cases are the client's own reset, and three errors for which the server resets the stream.
        for (kind, payload) in [
            (RST_STREAM, CANCEL.to_be_bytes()),
            (WINDOW_UPDATE, [0; 4]),
            (WINDOW_UPDATE, i32::MAX.to_be_bytes()),
            (DATA, *b"more"),
        ] {
            let batch = |client: &mut H2Conn| {
                let pair = |id| [frame(HEADERS, END_HEADERS | END_STREAM, id, POST), frame(kind, 0, id, &payload)];
                (0..100).flat_map(|_| pair(client.new_stream()).concat()).collect()
            };
            assert_flood_is_stopped(&server, connect(&server), batch, "resets its HTTP/2 streams without pause");
        }
    });
}

#[test]
fn frames_that_do_no_work_end_the_connection() {
    let server = serving(&App::listen(), "");
    beside_a_normal_client(&server, 3, || {
        for idle in [
            frame(PING, 0, 0, &[1; 8]),
            frame(SETTINGS, 0, 0, &[]),
            frame(SETTINGS, ACK, 0, &[]),
            frame(PRIORITY, 0, 1, &[0; 5]),
            frame(PRIORITY_UPDATE, 0, 0, b"\0\0\0\x01u=1"),
            frame(WINDOW_UPDATE, 0, 0, &[0, 0, 0, 1]),
            frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 1]),
            frame(DATA, 0, 1, &[]),
            frame(GOAWAY, 0, 0, &[0; 8]),
            frame(0xee, 0, 0, b"unknown"),
        ] {
            let mut client = connect(&server);
            client.open("POST /", &[], false);
            client.send(idle.repeat(1000));
            // The server also acknowledges the flood's PINGs, so another ACK shows only that it still reads.
            assert!(client.ping() && client.get("/ok").status == 200);
            client.send(idle.repeat(20_000));
            assert!(matches!(client.read_to_close(), None | Some((_, ENHANCE_YOUR_CALM))));
        }
        server.wait_error("frames that do no work without pause");
    });
}

#[test]
fn uploads_that_no_app_takes_shut_the_window_and_a_client_that_ignores_it_is_closed() {
    let app = App::listen();
    let server = serving(&app, "[[site.route]]\npath = '/h2'\nproxy = 'h2c://$APP'");
    beside_a_normal_client(&server, 24, || {
        let mut client = connect(&server);
        let streams: Vec<_> = (0..64).map(|_| client.open("POST /h2", &[], false)).collect();
        let mut sent = 0;
        for &stream in &streams {
            assert!(client.ping());
            let window = client.window(stream);
            assert!(window <= 512 << 10);
            if window > 0 {
                client.send_data(stream, vec![0; window], false);
            }
            sent += window;
        }
        assert_eq!(sent, 16 << 20);
        client.send(frame(DATA, 0, streams[63], b"x"));
        assert_eq!(client.read_to_close().map(|(_, code)| code), Some(FLOW_CONTROL_ERROR));
    });
}

#[test]
fn a_client_that_asks_on_and_reads_no_head_is_not_read_and_then_closed() {
    let far = format!("https://example.com/{}", "~".repeat(6000));
    let server =
        serving(&App::listen(), &format!("[[site.route]]\npath = '/far'\nredirect = '{far}'\ntimeouts.send = '1s'"));
    beside_a_normal_client(&server, 4, || {
        let (mut client, mut other) = (connect(&server), connect(&server));
        let fields = request_fields("HEAD /far", &[]);
        // The server's replies would add up to 60 MB.
        for _ in 0..200 {
            let heads: Vec<_> = (0..50).flat_map(|_| head_frames(client.new_stream(), &fields, true)).collect();
            client.send(heads);
            assert!(other.ping());
        }
        server.wait_error("it took nothing for timeouts.send");
    });
}

#[test]
fn a_window_that_opens_by_a_byte_now_and_then_does_not_renew_the_send_timeout() {
    let route = format!("[[site.route]]\npath = '/a'\nrespond = {{ status = 200, body = '{}' }}", "x".repeat(70_000));
    let server = serving(&App::listen(), &format!("{route}\ntimeouts.send = '300ms'"));
    beside_a_normal_client(&server, 3, || {
        // The first case dribbles the stream's window, and the second the connection's.
        for (first_window, dribbled) in [(0, 1), (1 << 20, 0)] {
            let mut client = H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, first_window)]);
            client.grants = false;
            client.open("GET /a", &[], true);
            let is_reset = (0..500).any(|_| {
                client.grant(dribbled, 1);
                thread::sleep(Duration::from_millis(20));
                client.ping() && count_resets(&client, INTERNAL_ERROR) == 1
            });
            assert!(is_reset);
        }
    });
}
