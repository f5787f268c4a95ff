//! Plain TCP streams move to the new workers at a reload or an upgrade.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use super::*;
use crate::harness::*;

#[track_caller]
fn replace_workers(server: &Server, command: &str, config: &str) {
    let old = server.workers();
    server.configure(config);
    let outcome = server.cli(&[command]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    wait_gone(&old);
}

#[test]
fn streams_outlive_reloads_and_upgrades_with_their_counters_and_keep_no_old_worker() {
    let app = App::listen();
    let server = relaying(&app, "");
    let mut streams: Vec<_> = (0..300).map(|_| (server.connect(), app.accept())).collect();
    for (command, workers) in [("reload", 3), ("upgrade", 2), ("reload", 1)] {
        replace_workers(&server, command, &format!("{STREAM}[server]\nworkers = {workers}"));
        streams.iter_mut().for_each(|(client, backend)| ping(client, backend));
        assert_eq!(status_row(&server, "IN FLIGHT", app.address()).last().unwrap(), "300");
    }
    assert_eq!(server.access_log(), "");
    drop(streams);
    wait_until("a line for each stream", || server.access_log().lines().count() == 300);
    assert!(server.access_log().lines().all(|line| line.contains(r#"" 200 15 ""#) && line.contains(r#""-" 12 "#)));
}

#[test]
fn a_busy_stream_loses_no_byte() {
    let app = App::listen().script(|conn| drop(std::io::copy(&mut conn.writer(), &mut conn.writer())));
    let server = relaying(&app, "");
    let (mut client, block, done) = (server.connect(), noise(1_000_003), AtomicBool::new(false));
    let mut writer = client.writer();
    thread::scope(|scope| {
        let sent = scope.spawn(|| {
            let count = (0..100_000).take_while(|_| !done.load(Relaxed)).map(|_| writer.send(&block)).count();
            writer.half_close();
            count
        });
        let echoed = scope.spawn(|| {
            let mut check = || client.has_more().then(|| assert!(client.read_bytes(block.len()) == block));
            std::iter::from_fn(&mut check).count()
        });
        (0..5).for_each(|_| replace_workers(&server, "reload", STREAM));
        done.store(true, Relaxed);
        assert_eq!(sent.join().unwrap(), echoed.join().unwrap());
    });
}

#[test]
fn a_stalled_and_half_closed_stream_moves_with_its_unsent_bytes() {
    let app = App::listen();
    let server = relaying(&app, "");
    let (mut client, mut backend) = open(&server, &app);
    client.half_close();
    backend.expect_close();
    let bytes = noise(32 << 20);
    thread::scope(|scope| {
        scope.spawn(|| { backend }.send(&bytes));
        let mut last = Vec::new();
        wait_until("the stream to stall", || {
            let row = status_row(&server, "STREAM", &server.address());
            client.is_readable() && std::mem::replace(&mut last, row) == last
        });
        (0..2).for_each(|_| replace_workers(&server, "reload", STREAM));
        assert!(read_all(&mut client) == (bytes.clone(), false));
    });
    server.wait_access(" closed");
}

#[test]
fn a_stream_closes_if_the_new_config_no_longer_admits_it() {
    let app = App::listen();
    let server = relaying(&app, "");
    let [mut banned, mut kept] =
        ["127.0.0.8", "127.0.0.9"].map(|ip| (Conn::open_from(ip, &server.address()), app.accept()));
    // A session stays with its backend, wherever new ones go.
    replace_workers(
        &server,
        "reload",
        &format!("[[stream]]\nlisten = $PORT\nproxy = '{}'\ndeny = '127.0.0.8'", free_address()),
    );
    banned.0.expect_close();
    banned.1.expect_close();
    assert!(server.wait_access(" denied").starts_with("127.0.0.8 "));
    ping(&mut kept.0, &mut kept.1);

    replace_workers(&server, "reload", "[[site.route]]\nrespond = 204");
    kept.0.expect_close();
    assert!(server.wait_access(" removed").starts_with("127.0.0.9 "));
}

#[test]
fn a_stream_that_a_reload_closes_with_unsent_bytes_is_reset() {
    let app = App::listen();
    let server = relaying(&app, "");
    let (mut client, backend) = open(&server, &app);
    stall(&server, &backend);
    replace_workers(&server, "reload", &format!("{STREAM}allow = []"));
    server.wait_access(" denied");
    assert!(read_all(&mut client).1);
}

#[test]
fn drain_waits_for_a_stream_whose_backend_has_left_the_config() {
    let app = App::listen();
    let name = app.address().replace("127.0.0.1", "localhost");
    let server = Setup::new().var("APP", &name).start(STREAM);
    let stream = open(&server, &app);
    let moved = format!("{}[upstream.u]\nservers = '{}'", STREAM.replace("$APP", "u"), free_address());
    for command in ["reload", "upgrade"] {
        replace_workers(&server, command, &moved);
        for address in [app.address(), &name] {
            wait_until("drain to count the stream", || {
                let outcome = server.cli(&["drain", address, "--timeout", "100ms"]);
                assert!(outcome.stderr.contains("gave up waiting"), "{outcome:?}");
                outcome.stderr.contains("1 request is still in flight")
            });
        }
    }
    let is_shown =
        || server.cli(&["status"]).stdout.lines().any(|it| it.contains(app.address()) && it.contains("draining"));
    assert!(is_shown());
    drop(stream);
    wait_until("the backend to leave the status", || !is_shown());
}

#[test]
fn an_idle_http_connection_does_not_become_a_stream() {
    let app = App::listen();
    let server = Setup::new().var("APP", app.address()).start("[[site.route]]\nrespond = 204");
    let mut client = server.connect();
    assert_eq!(client.get("/").status, 204);
    replace_workers(&server, "reload", STREAM);
    client.expect_close();
    open(&server, &app);
}
