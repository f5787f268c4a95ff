//! Many renewals, and many names. With `--nocapture`, these print the figures that docs/certificates.md gives.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{BOTH_PORTS, NAME, config, pebble::Pebble, simple};
use crate::harness::Load;

/// Waits for something that takes minutes.
fn wait_long(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(200));
    }
}

#[test]
fn three_renewals_of_one_minute_certificates_fail_no_handshake_and_no_request() {
    let pebble = Pebble::with(json!({ "profiles": { "default": { "description": "", "validityPeriod": 60 } } }), &[]);
    let server = pebble.serve(&simple());
    let (seen, started) = (Arc::new(Mutex::new(HashSet::from([pebble.wait_certificate(NAME)]))), Instant::now());
    let host = format!("Host: {NAME}");
    let (mut kept, kept_host) = (pebble.client.connect(&pebble.tls, NAME), host.clone());
    let (mut client, address, all) = (pebble.client.clone(), pebble.tls.clone(), Arc::clone(&seen));
    client.0.resumption = rustls::client::Resumption::disabled();
    let load =
        Load::default().with(move || assert_eq!(kept.ask("GET /", &[&kept_host], "").status, 200)).with(move || {
            let mut conn = client.connect(&address, NAME);
            assert_eq!(conn.ask("GET /", &[&host], "").status, 200);
            all.lock().unwrap().insert(conn.stream().conn.peer_certificates().unwrap()[0].to_vec());
            thread::sleep(Duration::from_millis(10));
        });
    wait_long("three renewals", || {
        load.progress();
        seen.lock().unwrap().len() > 3
    });
    println!("3 renewals in {:.0?}, beside {} requests", started.elapsed(), load.finish());
    assert!(!server.error_log().contains("cannot get") && pebble.gateway.issued() <= 5);
}

#[test]
fn five_hundred_names_are_issued_once_and_served_after_a_restart_without_the_authority() {
    let pebble = Pebble::start();
    let names: Vec<_> = (0..500).map(|number| format!("n{number}.example.com")).collect();
    let (started, server) = (Instant::now(), pebble.serve(&config(&format!("{names:?}"), BOTH_PORTS)));
    wait_long("500 certificates", || server.error_log().matches("got a certificate").count() == names.len());
    println!("500 names issued in {:.1?}", started.elapsed());
    assert_eq!(pebble.gateway.issued(), names.len());
    let (client, address) = (pebble.client.clone(), pebble.tls.clone());
    assert_eq!(server.cli(&["stop"]).code, Some(0));
    drop(pebble);

    let (started, _server) = (Instant::now(), server.restart());
    // The helper reads the names in order, so this is the last to arrive.
    assert!(client.certificate(&address, "n99.example.com").is_some());
    println!("the last name served {:.2?} after the restart", started.elapsed());
    assert!(names.iter().all(|name| client.certificate(&address, name).is_some()));
    println!("a handshake with each done after {:.2?}", started.elapsed());
}
