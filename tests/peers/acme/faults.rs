//! Faults of the authority, the names, the disk, the clock and the server's own processes.

use std::{
    fs,
    process::Command,
    sync::{Mutex, mpsc},
};

use serde_json::json;

use super::{BOTH_PORTS, NAME, config, pebble::Pebble, simple};
use crate::harness::{BINARY, PATIENCE, Server, Signal, reply, wait_gone, wait_until};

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

/// The kill comes when Pebble has acted on a request, and the helper has not heard of it.
#[test]
fn a_kill_at_any_step_of_an_order_issues_no_second_certificate() {
    for (number, step) in ["/sign-me-up", "/order-plz", "/authZ", "/chalZ", "/my-order", "/finalize-order", "/certZ"]
        .into_iter()
        .enumerate()
    {
        let pebble = Pebble::start();
        let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = Mutex::new(released);
        pebble.gateway.filter(move |request, response| {
            if request.target.starts_with(step) && response.is_some() && arrive.send(()).is_ok() {
                _ = released.lock().unwrap().recv();
            }
            None
        });
        let mut server = pebble.serve(&simple());
        arrived.recv_timeout(PATIENCE).unwrap();
        let helper = server.certificate_helper();
        let victims = if number % 2 == 0 { vec![helper] } else { server.workers() };
        if number % 2 == 0 { helper } else { server.master() }.signal(Signal::SIGKILL);
        wait_gone(&victims);
        drop(release);
        if number % 2 == 1 {
            server = server.restart();
        }
        pebble.wait_certificate(NAME);
        assert_eq!(pebble.gateway.issued(), 1, "{step}\n{}", server.error_log());
    }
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

#[test]
fn a_jump_of_the_clock_costs_one_renewal_at_most() {
    let pebble = Pebble::start();
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let setup = pebble.setup().file("clock", "+0");
    let clock = setup.fill("FAKETIME_TIMESTAMP_FILE=$DIR/clock");
    let variables =
        [&*format!("LD_PRELOAD={library}"), &clock, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
            .map(String::from);
    let program: Vec<_> = ["env"].into_iter().chain(variables.iter().map(String::as_str)).chain([BINARY]).collect();
    let server = setup.program(&program).start(&simple());
    let first = pebble.wait_certificate(NAME);
    let set_clock = |offset: &str| {
        fs::rename(server.write("next", offset), server.path("clock")).unwrap();
        server.reload(&simple());
    };
    set_clock("+400d");
    server.wait_error("set the clock");
    wait_until("the renewal", || pebble.wait_certificate(NAME) != first);
    let now = jiff::Timestamp::now().as_second();
    let days_to_renewal = || (server.certificate(NAME)["renew_at"].as_i64().unwrap() - now) / 86400;
    assert!(days_to_renewal() > 450);
    set_clock("+0");
    wait_until("a renewal that is due in time", || (50..80).contains(&days_to_renewal()));
    assert_eq!(pebble.gateway.issued(), 2);
}
