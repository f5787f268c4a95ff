//! An ACME authority that is down or says no, played by a scripted app.

use std::time::Instant;

use super::auto_site;
use crate::harness::{
    App, Authority, Conn, Server, Setup, Signal, TlsClient, free_address, reply, wait_gone, wait_until,
};

const NAME: &str = "www.example.com";

fn config(hosts: &str) -> String {
    auto_site(hosts) + "[acme]\ndirectory = 'http://$CA/dir'\n"
}

#[test]
fn check_orders_nothing_and_creates_nothing() {
    let authority = App::listen().saying("");
    let setup = Setup::new().var("CA", authority.address());
    setup.configure(&config("['www.example.com', 'a.test']"));
    let outcome = setup.cli(&["check"]);
    assert!(outcome.code == Some(0) && outcome.stderr.is_empty(), "{outcome:?}");
    assert!(setup.cli(&["certs"]).stdout.contains("no certificate"));
    assert!(authority.connections() == 0 && !setup.path("state").exists());
    setup.configure(&(config("'*.example.com'") + "dns_hook = 'turnpike.toml'"));
    assert!(setup.cli(&["check"]).stderr.contains("acme.dns_hook: cannot run"));
}

#[test]
fn a_name_whose_authority_is_down_is_refused_with_the_reason_and_others_are_served() {
    let server = Setup::new().var("CA", free_address()).start(&config("['www.example.com', 'a.test']"));
    let client = TlsClient::trusting(&server.local_root());
    let error = client.secure(Conn::open(&server.address()), NAME).map(drop).unwrap_err();
    assert!(error.to_string().contains("InternalError"), "{error}");
    server.wait_error("there is no certificate for www.example.com yet");
    assert!(server.certificate_error(NAME).contains("cannot reach the authority"));
    assert!(client.certificate(&server.address(), "a.test").is_some());
}

#[test]
fn retries_back_off() {
    let (started, authority) = (Instant::now(), App::listen().answer(|_| reply(503, &[], "busy")));
    let server = Setup::new().var("CA", authority.address()).start(&config("'www.example.com'"));
    wait_until("a second failure", || server.certificate(NAME)["failures"].as_u64() >= Some(2));
    assert!(server.certificate_error(NAME).contains("503"));
    assert!(authority.requests().len() as u64 <= 1 + started.elapsed().as_secs());
}

#[test]
fn a_rate_limit_is_obeyed_across_reloads_and_restarts() {
    let problem = r#"{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many\u001b[0m \"orders\""}"#;
    let authority = App::listen().answer(move |_| reply(429, &["Retry-After: 7200"], problem));
    let server = Setup::new().var("CA", authority.address()).start(&config("'www.example.com'"));
    let error = server.certificate_error(NAME);
    assert!(error.contains("too many [0m \"orders\"") && error.contains("a rate limit"), "{error}");
    let before = server.certificate(NAME);
    assert!(before["renew_at"].as_i64().unwrap() > jiff::Timestamp::now().as_second() + 7000);

    server.reload(&(config("'www.example.com'") + "email = 'ops@example.com'"));
    let server = restart(server);
    server.certificate_error(NAME);
    assert_eq!((server.certificate(NAME), authority.requests().len()), (before, 1));
    assert_eq!(server.cli(&["certs", "--renew", NAME]).code, Some(1));
    assert_eq!(authority.requests().len(), 2);
}

#[test]
fn a_site_that_leaves_its_files_keeps_their_certificate_until_it_has_its_own() {
    let ca = Authority::new("root");
    let with_files = config("'www.example.com'").replace("'auto'", "{ cert = 'site.crt', key = 'site.key' }");
    let server = Setup::new().var("CA", free_address()).identity("site", &ca.issue(&[NAME])).start(&with_files);
    server.reload(&config("'www.example.com'"));
    assert!(ca.client().certificate(&server.address(), NAME).is_some());
    server.certificate_error(NAME);
    assert!(
        ca.client().certificate(&server.address(), NAME).is_some() && server.certificate(NAME)["not_after"].is_i64()
    );
}

fn restart(server: Server) -> Server {
    let children = server.workers();
    server.signal(Signal::SIGKILL);
    wait_gone(&children);
    server.restart()
}
