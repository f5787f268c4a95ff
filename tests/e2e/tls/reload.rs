//! Certificates, sessions and connections across workers, reloads and upgrades.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use super::{CA, OK, SITE, VERSIONS, client, connect, is_resumed, presents, setup};
use crate::harness::{Server, TlsClient, wait_gone, wait_until};

/// Runs `reload` or `upgrade`, and waits until the old workers have exited.
#[track_caller]
fn replace_workers(server: &Server, command: &str) {
    let old = server.workers();
    let outcome = server.cli(&[command]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    wait_gone(&old);
}

#[test]
fn a_reload_takes_a_renewed_certificate_and_refuses_half_of_one() {
    let (old, new) = (CA.issue(&["localhost"]), CA.issue(&["localhost"]));
    let server = setup().identity("site", &old).start(&format!("{SITE}{OK}"));
    server.write("site.crt", &new.cert);
    let outcome = server.cli(&["reload"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("does not match"), "{outcome:?}");
    assert!(presents(&connect(&server), &old));
    server.write("site.key", &new.key);
    replace_workers(&server, "reload");
    assert!(presents(&connect(&server), &new));
}

#[test]
fn a_session_resumes_on_every_worker_and_after_reloads_and_upgrades() {
    let server = setup().start(&format!("{SITE}{OK}[server]\nworkers = 3"));
    let clients = VERSIONS.map(|version| client(version, None));
    let visit = |client: &TlsClient| {
        let mut conn = client.connect(&server.address(), "localhost");
        assert_eq!(conn.get("/").status, 200);
        is_resumed(&conn)
    };
    assert_eq!(clients.each_ref().map(visit), [false; 2]);
    for command in ["reload", "upgrade", "reload"] {
        // The kernel spreads these connections over the workers.
        let outcomes: HashSet<_> = (0..20).flat_map(|_| clients.each_ref().map(visit)).collect();
        assert_eq!(outcomes, [true].into(), "before {command}");
        replace_workers(&server, command);
    }
}

#[test]
fn keep_alive_clients_that_never_retry_lose_nothing_to_reloads_and_upgrades() {
    let server = setup().start(&format!("{SITE}{OK}[server]\nworkers = 2"));
    let (address, done, answered) = (server.address(), AtomicBool::new(false), AtomicUsize::new(0));
    let load = |version, per_connection| {
        let client = client(version, None);
        while !done.load(Relaxed) {
            let mut conn = client.connect(&address, "localhost");
            for _ in 0..per_connection {
                let response = conn.ask("POST /", &[], "data");
                assert_eq!(response.text(), "ok");
                answered.fetch_add(1, Relaxed);
                if response.header("connection") == Some("close") || done.load(Relaxed) {
                    break;
                }
            }
        }
    };
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    thread::scope(|scope| {
        let _stop = Stop(&done);
        for (version, per_connection) in [(VERSIONS[0], usize::MAX), (VERSIONS[1], usize::MAX), (VERSIONS[1], 1)] {
            scope.spawn(move || load(version, per_connection));
        }
        for command in ["reload", "upgrade"].repeat(3) {
            let before = answered.load(Relaxed);
            wait_until("some answers", || answered.load(Relaxed) > before + 30);
            replace_workers(&server, command);
        }
    });
}
