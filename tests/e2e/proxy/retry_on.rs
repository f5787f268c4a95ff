//! `retry_on`, and when a sticky session moves.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

use super::{answers, upstream};
use crate::harness::*;

const FIRST: &str = "servers = ['$0', { address = '$1', backup = true }]\nretry_on = [503]";

fn stopping(name: &'static str) -> App {
    App::listen().answer(move |_| reply(503, &["Retry-After: 5"], name))
}

/// Returns the body, and the cookie that the response sets.
fn visit(server: &Server, cookie: &str) -> (String, Option<String>) {
    let response = server.ask("GET /", &[&format!("Cookie: {cookie}")], "");
    (response.text().into(), response.header("set-cookie").map(|set| set.split(';').next().unwrap().into()))
}

#[test]
fn only_a_request_that_is_safe_to_repeat_goes_to_another_backend() {
    let (a, b) = (stopping("a"), App::listen().saying("b"));
    let server = upstream(&[a.address(), b.address()], FIRST);
    assert_eq!(answers(&server, 5), "bbbbb");
    server.wait_error("answers 503, so another server is tried (retry_on), for GET / request_id=");
    let body = noise(300_000);
    assert_eq!(server.ask("PUT /", &[], &body).text(), "b");
    assert!(b.last_request().body == body);
    for method in ["POST", "PATCH"] {
        let response = server.ask(&format!("{method} /"), &[], "once");
        assert_eq!((response.status, response.text()), (503, "a"));
    }
    assert_eq!((a.requests().len(), b.requests().len()), (8, 6));
}

#[test]
fn other_statuses_and_streamed_bodies_are_not_retried() {
    let (a, b) = (stopping("a"), App::listen().saying("b"));
    let server = upstream(&[a.address(), b.address()], &FIRST.replace("503", "502, 404"));
    assert_eq!(server.get("/").text(), "a");
    let server = upstream(&[a.address(), b.address()], &format!("{FIRST}\n[defaults]\nbuffer_request = false"));
    assert_eq!((server.ask("PUT /", &[], "body").text(), server.get("/").text()), ("a", "b"));
}

#[test]
fn the_last_backends_response_reaches_the_client_as_it_is() {
    let apps = [stopping("a"), stopping("b"), stopping("c")];
    for (keys, last) in [
        ("servers = '$0'", "a"),
        ("servers = ['$0', '$1', '$2']", "c"),
        ("servers = ['$0', '$1', '$2']\ntries = 2", "b"),
    ] {
        let server = upstream(&apps.each_ref().map(App::address), &format!("{keys}\nretry_on = '5xx'"));
        let response = server.get("/");
        assert_eq!((response.status, response.header("retry-after"), response.text()), (503, Some("5"), last));
    }
}

#[test]
fn explain_shows_the_statuses_and_the_backends_that_are_down() {
    let setup = Setup::new();
    setup.configure(&super::upstream_config("servers = [1, { address = 2, down = true }]\nretry_on = [429, '5xx']"));
    let [get, post] = ["GET", "POST"].map(|method| setup.cli(&["explain", "-X", method, "http://$ADDR/"]).stdout);
    assert!(get.contains("127.0.0.1:1, 127.0.0.1:2 (down)") && get.contains("429, 5xx"), "{get}");
    assert!(post.contains("(down)") && !post.contains("retry_on"), "{post}");
}

#[test]
fn forward_auth_and_php_retry_too() {
    let (service, other) = (stopping("a"), App::listen().saying("b"));
    let pool = App::listen().script(|mut script| {
        Cgi::read(&mut script);
        script.send([Cgi::stdout("Status: 503\n\nstopping"), Cgi::end()].concat());
    });
    let spare = App::listen().echoing_cgi();
    let setup = Setup::new().file("www/index.php", "<?php").var("0", service.address()).var("1", other.address());
    let server = setup.var("2", pool.address()).var("3", spare.address()).start(&format!(
        "[[site.route]]\nroot = 'www'\nphp = 'php'\nforward_auth.url = 'http://auth/'\n[upstream.auth]\n{FIRST}\n[upstream.php]\n{}",
        FIRST.replace("$0", "$2").replace("$1", "$3")
    ));
    assert_eq!((server.get("/").status, service.connections(), pool.connections()), (200, 1, 1));
}

#[test]
fn a_sticky_session_outlasts_one_failed_request() {
    let status = Arc::new(AtomicU16::new(200));
    let current = Arc::clone(&status);
    let a = App::listen().answer(move |_| match current.load(Relaxed) {
        0 => Vec::new(),
        status => reply(status, &[], "a"),
    });
    let b = App::listen().saying("b");
    let server = upstream(&[a.address(), b.address()], "servers = ['$0', '$1']\nbalance = 'sticky'\nretry_on = 503");
    let cookie = visit(&server, "none").1.unwrap();
    for failure in [503, 0] {
        status.store(failure, Relaxed);
        assert_eq!(visit(&server, &cookie), ("b".into(), None));
        status.store(200, Relaxed);
        assert_eq!(visit(&server, &cookie), ("a".into(), None));
    }
    status.store(0, Relaxed);
    let moves = [(); 3].map(|()| visit(&server, &cookie).1.is_some());
    assert_eq!(moves, [false, false, true], "it moves at max_fails");
}

#[test]
fn a_sticky_session_moves_at_a_drain_and_then_stays_even_on_a_backup() {
    let (a, b) = (App::listen().saying("a"), App::listen().saying("b"));
    let server = upstream(&[a.address(), b.address()], &format!("{FIRST}\nbalance = 'sticky'"));
    let on_a = visit(&server, "none").1.unwrap();
    assert_eq!(server.cli(&["drain", "$0"]).code, Some(0));
    let on_b = visit(&server, &on_a).1.unwrap();
    assert_eq!(server.cli(&["undrain", "$0"]).code, Some(0));
    assert_eq!([visit(&server, &on_a), visit(&server, &on_b)], [("a".into(), None), ("b".into(), None)]);
    assert_eq!(visit(&server, "none").0, "a");
}

#[test]
fn all_requests_of_one_session_move_to_one_backend_and_sessions_spread() {
    let apps = ["a", "b", "c"].map(|name| App::listen().saying(name));
    let server = upstream(&apps.each_ref().map(App::address), "servers = ['$0', '$1', '$2']\nbalance = 'sticky'");
    let on_a = visit(&server, "none").1.unwrap();
    assert_eq!(server.cli(&["drain", "$0"]).code, Some(0));
    let moved = (0..40).map(|session| {
        let [first, second] = [(); 2].map(|()| visit(&server, &format!("session={session}; {on_a}")));
        assert_eq!(first, second);
        first.0
    });
    assert_eq!(moved.collect::<BTreeSet<_>>(), ["b".into(), "c".into()].into());
}
