//! Bytes, closes and resets between a client and its backend.

use std::{thread, time::Duration};

use super::*;
use crate::harness::*;

#[test]
fn a_server_that_speaks_first_is_heard_before_the_client_has_sent_a_byte() {
    let app = App::listen().script(|mut conn| conn.send("220 ready\r\n"));
    let server = relaying(&app, "");
    for _ in 0..200 {
        assert_eq!(read_all(&mut server.connect()), (b"220 ready\r\n".into(), false));
    }
}

#[test]
fn bulk_data_passes_both_ways_at_once_over_tcp_and_unix_sockets() {
    for (listen, backend) in [("$ADDR", free_address()), ("unix:$DIR/in.sock", "unix:$DIR/open/app.sock".into())] {
        let setup = Setup::new();
        setup.open_dir("open");
        let app = App::listen_on(&setup.fill(&backend));
        setup.shell("chmod -R a+rw open");
        let server = setup.start(&format!("[[stream]]\nlisten = '{listen}'\nproxy = '{backend}'"));
        let ends = [Conn::open(&server.fill(listen)), app.accept()];
        let bytes = noise(8 << 20);
        thread::scope(|scope| {
            for mut end in ends {
                let (mut writer, bytes) = (end.writer(), &bytes);
                scope.spawn(move || {
                    writer.send(bytes);
                    writer.half_close();
                });
                scope.spawn(move || assert!(read_all(&mut end) == (bytes.clone(), false)));
            }
        });
        assert!(server.wait_access(" closed").contains(r#"" 200 8388608 ""#));
    }
}

#[test]
fn either_side_may_half_close_and_go_on_reading() {
    let app = App::listen();
    let server = relaying(&app, "");
    for client_first in [true, false] {
        let (client, backend) = open(&server, &app);
        let (mut first, mut second) = if client_first { (client, backend) } else { (backend, client) };
        first.send("last words");
        first.half_close();
        assert_eq!(read_all(&mut second), (b"last words".into(), false));
        server.sync_workers();
        second.send("an answer");
        first.expect("an answer");
        drop(second);
        assert_eq!(read_all(&mut first), (Vec::new(), false));
    }
}

#[test]
fn a_reset_is_passed_on_after_the_bytes_before_it() {
    let app = App::listen();
    let server = relaying(&app, "");
    for end in ["client_reset", "upstream_reset"] {
        let (client, backend) = open(&server, &app);
        let (mut first, mut second) = if end == "client_reset" { (client, backend) } else { (backend, client) };
        let worker = server.worker();
        worker.pause();
        first.send("fatal error");
        first.reset();
        // The worker meets the reset as it writes this, before it has read the last bytes.
        second.send("more");
        worker.resume();
        assert_eq!(read_all(&mut second), (b"fatal error".into(), true), "{end}");
        server.wait_access(end);
    }
}

#[test]
fn a_reset_after_a_half_close_ends_the_stream() {
    let app = App::listen();
    let server = relaying(&app, "");
    let (client, mut backend) = open(&server, &app);
    client.half_close();
    backend.expect_close();
    client.reset();
    server.wait_access("client_reset");
}

#[test]
fn silence_closes_a_stream_and_bytes_in_either_direction_keep_it_open() {
    let app = App::listen();
    let server = relaying(&app, "timeouts.tunnel = '1500ms'");
    let ((mut silent, _backend), (mut client, mut backend)) = (open(&server, &app), open(&server, &app));
    while !silent.is_readable() {
        backend.send("tick");
        client.expect("tick");
        thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(read_all(&mut silent), (Vec::new(), false));
    server.wait_access(" idle");
    ping(&mut client, &mut backend);
}

#[test]
fn a_client_that_takes_nothing_is_reset_after_its_timeout() {
    let app = App::listen();
    let server = relaying(&app, "timeouts.send = '300ms'");
    let (mut client, mut backend) = open(&server, &app);
    assert!((0..1024).any(|_| backend.write_all(&[0; 1 << 20]).is_err()));
    server.wait_access(" stalled");
    assert!(read_all(&mut client).1);
}

#[test]
fn a_client_that_takes_nothing_can_still_send_and_half_close() {
    let app = App::listen();
    let server = relaying(&app, "");
    let (mut client, mut backend) = open(&server, &app);
    stall(&server, &backend);
    for _ in 0..3 {
        client.send("cancel");
        backend.expect("cancel");
    }
    client.half_close();
    backend.expect_close();
}

#[test]
fn an_idle_stream_takes_at_most_512_bytes_and_no_pipe() {
    assert_idle_cost("", b"");
}

#[test]
fn bytes_behind_an_urgent_mark_are_not_held_up() {
    let app = App::listen();
    let server = relaying(&app, "");
    for before in [noise(6), noise(20_000)] {
        let (mut client, mut backend) = open(&server, &app);
        client.send(&before);
        backend.expect(&before);
        server.worker().pause();
        client.send("before");
        client.stream().send_out_of_band(b"!").unwrap();
        client.send("after");
        server.worker().resume();
        backend.expect("beforeafter");
    }
}

#[test]
fn a_stop_lets_streams_go_on_until_its_timeout_and_logs_them() {
    let app = App::listen();
    let mut server = relaying(&app, "[server]\nstop_timeout = '3s'");
    let (mut client, mut backend) = open(&server, &app);
    server.signal(Signal::SIGTERM);
    wait_until("the listener to close", || Conn::try_open(&server.address()).is_err());
    ping(&mut client, &mut backend);
    assert!(server.wait_exit().success());
    client.expect_close();
    server.wait_access(" stopped");
}

#[test]
fn a_stop_resets_a_stream_whose_bytes_it_drops() {
    let app = App::listen();
    let mut server = relaying(&app, "[server]\nstop_timeout = '100ms'");
    let (mut client, backend) = open(&server, &app);
    stall(&server, &backend);
    server.signal(Signal::SIGTERM);
    assert!(server.wait_exit().success());
    assert!(read_all(&mut client).1);
    server.wait_access(" cut_off");
}
