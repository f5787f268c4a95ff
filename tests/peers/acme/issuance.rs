//! Each challenge, and each option of an order.

use std::sync::Mutex;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{BOTH_PORTS, NAME, config, gateway::Hold, pebble::Pebble, simple};
use crate::harness::{Authority, Conn, Message, Server, reply, wait_until};

/// Returns the payload of a signed request.
fn payload(request: &Message) -> Value {
    let signed: Value = serde_json::from_slice(&request.body).unwrap();
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed["payload"].as_str().unwrap()).unwrap()).unwrap()
}

fn proven_challenge(server: &Server, pebble: &Pebble, name: &str) -> Value {
    let authority = pebble.gateway.address().replace(':', "_");
    let state = server.read(&format!("state/certificates/acme/{authority}_dir/names/{name}/state.json"));
    serde_json::from_str::<Value>(&state).unwrap()["challenge"].take()
}

#[test]
fn each_challenge_passes_every_guard_and_survives_a_reload_and_an_upgrade() {
    let guards = "allow = []\ntls.client_ca = 'clients.crt'";
    let cases = [
        ("http-01", NAME, BOTH_PORTS),
        ("tls-alpn-01", NAME, "listen_tls = '$TLS'"),
        ("dns-01", "*.example.com", BOTH_PORTS),
    ];
    for (challenge, host, listeners) in cases {
        for command in ["reload", "upgrade"] {
            let pebble = Pebble::start();
            // The command runs after the answer is in place, and before the authority looks for it.
            let held = pebble.gateway.hold("/chalZ", Hold::Request);
            let config = config(&format!("'{host}'"), &format!("{listeners}\n{guards}")) + "dns_hook = 'hook'";
            let server = pebble.setup().file("clients.crt", Authority::new("clients").pem()).start(&config);
            held.wait();
            server.wait_error("started");
            assert_eq!(server.cli(&[command]).code, Some(0));
            drop(held);

            server.wait_error("got a certificate");
            let first = pebble.wait_certificate(NAME);
            assert!((0..20).all(|_| pebble.client.certificate(&pebble.tls, NAME).as_ref() == Some(&first)));
            assert_eq!(proven_challenge(&server, &pebble, &host.replace('*', "+")), challenge, "{command}");
            assert_eq!(
                (pebble.gateway.accepted("/order-plz").len(), pebble.gateway.issued()),
                (1, 1),
                "{challenge} {command}"
            );
        }
    }
}

#[test]
fn the_first_handshake_waits_for_the_certificate_and_other_tokens_go_to_the_routes() {
    let pebble = Pebble::start();
    let certbot = "[[site.route]]\nprefix = '/.well-known/acme-challenge'\nroot = 'webroot'";
    let setup = pebble.setup().file("webroot/.well-known/acme-challenge/token", "certbot's");
    let _server = setup.start(&config(&format!("'{NAME}'"), &format!("{BOTH_PORTS}\n{certbot}")));
    let get = |path| Conn::open(&pebble.http).ask(&format!("GET {path}"), &[&format!("Host: {NAME}")], "");
    assert!(pebble.client.certificate(&pebble.tls, NAME).is_some());
    assert_eq!((get("/.well-known/acme-challenge/token").text(), get("/").status), ("certbot's", 308));
}

#[test]
fn a_closed_port_80_falls_back_to_tls_alpn_and_that_is_remembered() {
    let pebble = Pebble::start();
    let server = pebble.serve(&config(&format!("'{NAME}'"), "listen = '$ADDR'\nlisten_tls = '$TLS'"));
    pebble.wait_certificate(NAME);
    assert_eq!(server.cli(&["certs", "--renew", NAME]).code, Some(0));
    assert_eq!((pebble.gateway.accepted("/order-plz").len(), pebble.gateway.issued()), (3, 2));
}

#[test]
fn a_validation_that_the_authority_reuses_needs_no_challenge() {
    let pebble = Pebble::with(json!({}), &[("PEBBLE_AUTHZREUSE", "100")]);
    let server = pebble.serve(&simple());
    pebble.wait_certificate(NAME);
    assert_eq!(server.cli(&["certs", "--renew", NAME]).code, Some(0));
    assert_eq!((pebble.gateway.accepted("/chalZ").len(), pebble.gateway.issued()), (1, 2));
}

#[test]
fn the_hook_sets_and_clears_the_record_and_its_failure_is_quoted() {
    let pebble = Pebble::start();
    let server =
        pebble.serve(&(config("['*.example.com', 'example.com']", "listen_tls = '$ADDR'") + "dns_hook = 'hook'"));
    ["a.example.com", "example.com"]
        .iter()
        .for_each(|name| drop(pebble.client.wait_certificate(&server.address(), name)));
    assert_eq!(
        server.read("calls/log"),
        "set _acme-challenge.example.com\nclear _acme-challenge.example.com\n".repeat(2)
    );
    server.write("hook", "#!/bin/sh\necho the token has expired >&2; exit 3");
    let outcome = server.cli(&["certs", "--renew", "*.example.com"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("3, and said \"the token has expired"), "{outcome:?}");
    assert!(pebble.client.certificate(&server.address(), "a.example.com").is_some());
}

#[test]
fn a_failing_hook_leaves_its_order_to_the_next_challenge() {
    let pebble = Pebble::start();
    let with_listeners = |listeners| config(&format!("'{NAME}'"), listeners) + "dns_hook = 'hook'";
    let server = pebble.setup().file("hook", "#!/bin/sh\nexit 1").start(&with_listeners("listen_tls = '$ADDR'"));
    assert!(server.certificate_error(NAME).contains("DNS-01"));
    server.reload(&with_listeners(BOTH_PORTS));
    pebble.wait_certificate(NAME);
    assert_eq!(pebble.gateway.accepted("/order-plz").len(), 2);
}

#[test]
fn a_wildcard_stands_in_for_a_name_whose_own_order_fails() {
    let pebble = Pebble::start();
    let with_hosts = |hosts| config(hosts, BOTH_PORTS) + "dns_hook = 'hook'";
    let server = pebble.serve(&with_hosts("'*.example.com'"));
    let wildcard = pebble.wait_certificate(NAME);
    pebble.gateway.filter(|_, _| Some(reply(503, &[], "")));
    server.reload(&with_hosts("['*.example.com', 'www.example.com']"));
    server.certificate_error(NAME);
    assert_eq!(pebble.client.certificate(&pebble.tls, NAME), Some(wildcard.clone()));
    pebble.gateway.clear_filter();
    wait_until("the name's own certificate", || pebble.wait_certificate(NAME) != wildcard);
}

#[test]
fn an_address_gets_a_certificate_by_either_challenge() {
    for listeners in [BOTH_PORTS, "listen_tls = '$TLS'"] {
        let pebble = Pebble::start();
        let _server = pebble.serve(&config("['a.test', '127.0.0.1']", &format!("{listeners}\ntls.issuer = 'acme'")));
        assert_ne!(pebble.wait_certificate("127.0.0.1"), pebble.wait_certificate("a.test"));
    }
}

#[test]
fn the_profile_the_contact_and_the_external_account_reach_the_authority() {
    let key = "zWNDZM6eQGHWpSRTPal5eIUYFTu7EajVIoguysqZ9wG44nMEtx3MUAsUDkMTQ12W";
    let profile = |days: u32| json!({ "description": "", "validityPeriod": days * 86400 });
    let settings = json!({
        "externalAccountBindingRequired": true, "externalAccountMACKeys": { "customer": key },
        "profiles": { "default": profile(90), "shortlived": profile(6) },
    });
    let pebble = Pebble::with(settings, &[]);
    let server = pebble.serve(&simple());
    assert!(server.certificate_error(NAME).contains("set acme.eab"));
    let config = simple() + &format!("eab = {{ kid = 'customer', key = '{key}' }}\nprofile = 'shortlived'\n");
    server.reload(&format!("{config}email = 'ops@example.com'"));
    pebble.wait_certificate(NAME);
    let entry = server.certificate(NAME);
    assert_eq!((entry["not_after"].as_i64().unwrap() - entry["not_before"].as_i64().unwrap() + 1) / 86400, 6);
    assert_eq!(payload(&pebble.gateway.accepted("/sign-me-up")[0])["contact"], json!(["mailto:ops@example.com"]));

    server.reload(&format!("{config}email = 'new@example.com'"));
    assert_eq!(server.cli(&["certs", "--renew", NAME]).code, Some(0));
    assert_eq!(payload(&pebble.gateway.accepted("/my-account")[0])["contact"], json!(["mailto:new@example.com"]));
    assert_eq!(pebble.gateway.accepted("/sign-me-up").len(), 1);
}

#[test]
fn a_renewal_follows_the_authoritys_window_and_names_what_it_replaces() {
    let pebble = Pebble::start();
    let windows = Mutex::new(vec![("2020-01-01", "2020-01-02")]);
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 10 * 86400).unwrap();
    pebble.gateway.filter(move |request, _| {
        request.target.contains("renewalInfo").then(|| {
            let past = windows
                .lock()
                .unwrap()
                .pop()
                .map(|(start, end)| (format!("{start}T00:00:00Z"), format!("{end}T00:00:00Z")));
            let later = jiff::Timestamp::from_second(soon.as_second() + 60).unwrap();
            let (start, end) = past.unwrap_or((soon.to_string(), later.to_string()));
            reply(200, &[], json!({ "suggestedWindow": { "start": start, "end": end } }).to_string())
        })
    });
    let server = pebble.serve(&simple());
    let is_in_window =
        || server.certificate(NAME)["renew_at"].as_i64().is_some_and(|at| (0..=60).contains(&(at - soon.as_second())));
    wait_until("the second window", is_in_window);
    let orders = pebble.gateway.accepted("/order-plz");
    assert_eq!(orders.iter().map(|order| payload(order)["replaces"].is_string()).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn another_directory_gives_new_certificates_and_the_old_ones_stand_in_until_then() {
    let staging = Pebble::start();
    let production = staging.sibling();
    let server = staging.serve(&simple());
    let first = staging.wait_certificate(NAME);
    production.gateway.filter(|_, _| Some(Vec::new()));
    server.write("acme.crt", staging.ca_pem() + &production.ca_pem());
    server.configure(&simple().replace("$DIRECTORY", &production.directory()));
    server.cli(&["stop"]);
    let server = server.restart();
    server.certificate_error(NAME);
    assert_eq!(staging.wait_certificate(NAME), first);
    production.gateway.clear_filter();
    production.wait_certificate(NAME);
    server.reload(&simple());
    assert_eq!((staging.wait_certificate(NAME), staging.gateway.issued()), (first, 1));
}
