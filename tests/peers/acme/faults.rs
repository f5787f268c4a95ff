//! Faults of the authority, the names, the disk and the server's own processes.

use std::{
    fs,
    process::Command,
    sync::{Arc, OnceLock},
};

use serde_json::json;

use super::{
    BOTH_PORTS, NAME, config,
    gateway::{Held, Hold},
    pebble::Pebble,
    simple,
};
use crate::harness::{BINARY, Server, Signal, TlsClient, reply, wait_gone, wait_until};

#[test]
fn half_the_nonces_may_be_rejected() {
    let pebble = Pebble::with(json!({}), &[("PEBBLE_WFE_NONCEREJECT", "50")]);
    let names: Vec<_> = (0..10).map(|number| format!("n{number}.example.com")).collect();
    let server = pebble.serve(&config(&format!("{names:?}"), BOTH_PORTS));
    names.iter().for_each(|name| drop(pebble.wait_certificate(name)));
    assert_eq!((pebble.gateway.accepted("/order-plz").len(), pebble.gateway.issued()), (10, 10));
    assert!(!server.error_log().contains("cannot get"));
}

#[test]
fn a_name_that_fails_says_what_to_check_and_blocks_no_other() {
    let pebble = Pebble::with(json!({ "domainBlocklist": ["blocked.example.com"] }), &[]);
    pebble.dns("add-a", json!({ "host": "elsewhere.example.com", "addresses": ["127.0.0.9"] }));
    pebble.dns("set-servfail", json!({ "host": "typo.example.com" }));
    let hosts = "['blocked.example.com', 'elsewhere.example.com', 'typo.example.com', 'www.example.com']";
    let server = pebble.serve(&config(hosts, BOTH_PORTS));
    pebble.wait_certificate(NAME);
    for (name, said, advice) in [
        ("blocked", "rejectedIdentifier", "check the name"),
        ("elsewhere", "connection refused", "port 80"),
        ("typo", "typo", "DNS"),
    ] {
        let error = server.certificate_error(&format!("{name}.example.com"));
        assert!(error.contains("the authority said") && error.contains(said) && error.contains(advice), "{error}");
    }
    let failed = server.certificate("elsewhere.example.com");
    server.cli(&["stop"]);
    let server = server.restart();
    server.certificate_error("elsewhere.example.com");
    assert_eq!(server.certificate("elsewhere.example.com"), failed, "the back-off outlives a restart");
    pebble.dns("clear-a", json!({ "host": "elsewhere.example.com" }));
    assert_eq!(server.cli(&["certs", "--renew", "elsewhere.example.com"]).code, Some(0));
}

/// Calls `kill` at each step of an order, when Pebble has acted on the request and the helper has not heard of it.
fn kill_at_each_step(kill: impl Fn(Server, Held) -> Server) {
    for step in ["/sign-me-up", "/order-plz", "/authZ", "/chalZ", "/my-order", "/finalize-order", "/certZ"] {
        let pebble = Pebble::start();
        let held = pebble.gateway.hold(step, Hold::Response);
        let server = pebble.serve(&simple());
        held.wait();
        let server = kill(server, held);
        pebble.wait_certificate(NAME);
        assert_eq!(pebble.gateway.issued(), 1, "{step}\n{}", server.error_log());
    }
}

#[test]
fn killing_the_helper_at_any_step_of_an_order_issues_no_second_certificate() {
    kill_at_each_step(|server, _held| {
        let helper = server.certificate_helper();
        helper.signal(Signal::SIGKILL);
        wait_gone(&[helper]);
        server
    });
}

#[test]
fn killing_the_master_at_any_step_of_an_order_issues_no_second_certificate() {
    kill_at_each_step(|server, held| {
        let children = [server.workers(), vec![server.certificate_helper()]].concat();
        server.master().signal(Signal::SIGKILL);
        wait_gone(&children);
        drop(held);
        server.restart()
    });
}

/// Eight orders run at once, so each kill finds them at other steps, and some in the middle of a write.
#[test]
fn repeated_kills_among_many_orders_tear_no_file_and_issue_each_certificate_once() {
    let pebble = Pebble::with(json!({}), &[("PEBBLE_WFE_NONCEREJECT", "50")]);
    let names: Vec<_> = (0..60).map(|number| format!("n{number}.example.com")).collect();
    let mut server = pebble.serve(&config(&format!("{names:?}"), BOTH_PORTS));
    for round in 1..=6 {
        wait_until("more certificates", || pebble.gateway.issued() >= round * 7);
        let children = [server.workers(), vec![server.certificate_helper()]].concat();
        server.master().signal(Signal::SIGKILL);
        wait_gone(&children);
        server = server.restart();
    }
    names.iter().for_each(|name| drop(pebble.wait_certificate(name)));
    assert_eq!(pebble.gateway.issued(), names.len());
}

#[test]
fn a_stalled_authority_holds_up_no_site_no_reload_and_no_stop() {
    let pebble = Pebble::start();
    let server = pebble.serve(&simple());
    let first = pebble.wait_certificate(NAME);
    let held = pebble.gateway.hold("/finalize-order", Hold::Response);
    // These orders take all of the helper's places.
    let slow: Vec<_> = (0..8).map(|number| format!("n{number}.example.com")).collect();
    let with_hosts = |more: &[&str]| {
        config(
            &format!("{:?}", slow.iter().map(String::as_str).chain(more.iter().copied()).collect::<Vec<_>>()),
            BOTH_PORTS,
        )
    };
    server.reload(&with_hosts(&[NAME]));
    slow.iter().for_each(|_| held.wait());

    server.reload(&with_hosts(&[NAME, "a.test"]));
    TlsClient::trusting(&server.local_root()).wait_certificate(&pebble.tls, "a.test");
    assert_eq!(pebble.client.certificate(&pebble.tls, NAME), Some(first.clone()));
    assert_eq!(server.cli(&["stop"]).code, Some(0));
    let _server = server.restart();
    assert_eq!(pebble.wait_certificate(NAME), first);
    drop(held);
    slow.iter().for_each(|name| drop(pebble.wait_certificate(name)));
    assert_eq!((pebble.gateway.accepted("/order-plz").len(), pebble.gateway.issued()), (9, 9));
}

#[test]
fn an_order_outlasts_any_outage_but_is_replaced_if_only_it_keeps_failing() {
    let pebble = Pebble::start();
    let server = pebble.serve(&simple());
    pebble.wait_certificate(NAME);
    let renews = || server.cli(&["certs", "--renew", NAME]).code == Some(0);
    // Leaves an order whose certificate has been issued, and can never be downloaded.
    let break_download = || {
        let path = Arc::new(OnceLock::new());
        let broken = Arc::clone(&path);
        pebble.gateway.filter(move |request, _| {
            let is_broken = request.target.starts_with("/certZ")
                && *broken.get_or_init(|| request.target.clone()) == request.target;
            is_broken.then(|| reply(500, &[], ""))
        });
        assert!(!renews() && path.get().is_some());
    };

    break_download();
    pebble.gateway.filter(|_, _| Some(reply(503, &[], "")));
    assert!(!(0..15).any(|_| renews()));
    pebble.gateway.clear_filter();
    assert!(renews() && pebble.gateway.issued() == 2);

    break_download();
    assert!((0..15).any(|_| renews()) && pebble.gateway.issued() == 4);
}

#[test]
fn an_outage_in_a_renewal_keeps_the_old_certificate_and_then_resumes_the_order() {
    let pebble = Pebble::start();
    let server = pebble.serve(&simple());
    let first = pebble.wait_certificate(NAME);
    pebble.gateway.filter(|request, _| request.target.starts_with("/certZ").then(|| reply(502, &[], "<html>")));
    assert!(server.cli(&["certs", "--renew", NAME]).stderr.contains("502"));
    assert_eq!(pebble.wait_certificate(NAME), first);
    pebble.gateway.clear_filter();
    wait_until("the renewal", || pebble.wait_certificate(NAME) != first);
    assert!(pebble.gateway.issued() == 2 && server.certificate(NAME)["last_error"].is_null());
}

#[test]
fn an_account_that_the_authority_has_lost_is_registered_anew() {
    let pebble = Pebble::start();
    let server = pebble.serve(&simple());
    pebble.wait_certificate(NAME);
    server.cli(&["stop"]);
    let file = format!("state/certificates/acme/{}_dir/account.json", pebble.gateway.address().replace(':', "_"));
    server.write(&file, server.read(&file).replace("/my-account/", "/my-account/0"));
    let server = server.restart();
    assert_eq!(server.cli(&["certs", "--renew", NAME]).code, Some(0));
    assert!(server.read(&file.replace(".json", ".old.json")).contains("/my-account/0"));
}

/// Starts a server whose `state` is a small file system of its own, in a mount namespace of its own.
fn on_small_disk(pebble: &Pebble) -> Server {
    let mount = "mkdir state && mount -t tmpfs -o size=512k tmpfs state && exec \"$@\"";
    pebble.setup().program(&["unshare", "--mount", "sh", "-c", mount, "sh", BINARY]).start(&simple())
}

#[test]
fn a_full_or_read_only_disk_orders_nothing_and_loses_nothing() {
    let pebble = Pebble::start();
    let server = on_small_disk(&pebble);
    let first = pebble.wait_certificate(NAME);
    let (pid, state) = (server.master().0.to_string(), server.path("state"));
    let filler = format!("/proc/{pid}/root{}/filler", state.display());
    let remount = |mode: &str| {
        let options = format!("remount,bind,{mode}");
        let status = Command::new("nsenter").args(["-t", &pid, "-m", "mount", "-o", &options]).arg(&state).status();
        assert!(status.unwrap().success());
    };
    let expect_refusal = |words: &str| {
        let outcome = server.cli(&["certs", "--renew", NAME]);
        assert!(outcome.stderr.contains(words) && outcome.stderr.contains("server.state_dir"), "{outcome:?}");
        assert_eq!((pebble.gateway.accepted("/order-plz").len(), pebble.wait_certificate(NAME)), (1, first.clone()));
    };
    wait_until("the renewal window", || !pebble.gateway.accepted("/draft").is_empty());
    fs::write(&filler, vec![0; 1 << 20]).unwrap_err();
    expect_refusal("No space left");
    remount("ro");
    assert_eq!(server.cli(&["upgrade"]).code, Some(0));
    expect_refusal("Read-only");

    // The disk fills up between the check and the certificate's arrival.
    let late = filler.clone();
    pebble.gateway.filter(move |request, _| {
        request.target.starts_with("/certZ").then(|| fs::write(&late, vec![0; 1 << 20]).unwrap_err());
        None
    });
    remount("rw");
    fs::remove_file(&filler).unwrap();
    wait_until("the unsaved certificate", || pebble.wait_certificate(NAME) != first);
    assert!(server.certificate_error(NAME).contains("No space left"));
    fs::remove_file(&filler).unwrap();
    assert_eq!((server.cli(&["certs", "--renew", NAME]).code, pebble.gateway.issued()), (Some(0), 2));
}
