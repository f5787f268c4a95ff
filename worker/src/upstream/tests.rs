//! Retries, against servers on unix sockets and on a frozen clock.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use futures_lite::future;

use super::{Subrequest, UpstreamError, UpstreamRequest, Upstreams};
use crate::{
    cluster::tests::{leak, load},
    master::MasterLink,
    message::{Client, Fields, Method, Request, RequestHead, Status, Uri, Version},
    prepare::Prepared,
    runtime::{
        testing::{advance, run},
        yield_now,
    },
};

/// What a server does with a request.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Script {
    Responds,
    Closes,
    Hangs,
    /// The server does not listen at all.
    Down,
}
use Script::*;

/// Sends one request to servers that round-robin takes in this order. Returns the status, and who got the request.
fn send(method: Method, tries: u32, scripts: &[Script]) -> (Status, Vec<Script>) {
    let (directory, seen) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let start = |(index, &script): (usize, &Script)| {
        let (path, seen) = (directory.path().join(index.to_string()), Arc::clone(&seen));
        if script != Down {
            let listener = UnixListener::bind(&path).unwrap();
            thread::spawn(move || {
                let stream = listener.accept().unwrap().0;
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                lines.find(String::is_empty);
                seen.lock().unwrap().push(script);
                match script {
                    Responds => (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap(),
                    Hangs => lines.for_each(drop),
                    Closes | Down => {}
                }
            });
        }
        format!("unix:{}", path.display())
    };
    let servers: Vec<_> = scripts.iter().enumerate().map(start).collect();
    let (config, mut report) = load(&format!("servers = {servers:?}\ntries = {tries}"));
    let prepared: &Prepared = Box::leak(Box::new(Prepared::new(config, &mut report, || Ok(())).unwrap()));
    run(async move {
        let (upstreams, timeouts) = (
            Upstreams::new(prepared, leak(), MasterLink::detached().unwrap(), leak()),
            &prepared.config.defaults.timeouts,
        );
        let head = RequestHead::new(method, Version::Http11, Uri::parse("/").unwrap(), Fields::default());
        let request = Request::new(head, Client::new([127, 0, 0, 1].into(), false));
        let head = UpstreamRequest {
            method: &request.method,
            target: "/",
            fields: &request.fields,
            length: Some(0),
            params: None,
        };
        let mut subrequest = Subrequest::new(Some(&request), 0);
        let time_out_once = async {
            while !seen.lock().unwrap().contains(&Hangs) {
                yield_now().await;
            }
            advance(timeouts.upstream + Duration::from_secs(1)).await;
            future::pending().await
        };
        let status = match future::or(
            upstreams.all[0].exchange(&head, &request, timeouts, &mut subrequest),
            time_out_once,
        )
        .await
        {
            Ok(()) => subrequest.response.unwrap().status,
            Err(UpstreamError::Upstream(status)) => status,
        };
        (status, seen.lock().unwrap().clone())
    })
}

#[test]
fn a_request_that_was_never_sent_goes_to_the_next_server_whatever_its_method() {
    assert_eq!(send(Method::Post, 2, &[Down, Responds]), (Status::OK, vec![Responds]));
}

#[test]
fn a_request_that_a_server_has_seen_is_repeated_only_if_it_is_idempotent() {
    assert_eq!(send(Method::Get, 2, &[Closes, Responds]), (Status::OK, vec![Closes, Responds]));
    assert_eq!(send(Method::Post, 2, &[Closes, Responds]), (Status::BAD_GATEWAY, vec![Closes]));
}

#[test]
fn a_silent_server_costs_a_try_and_the_last_failure_gives_the_status() {
    assert_eq!(send(Method::Get, 2, &[Hangs, Responds]), (Status::OK, vec![Hangs, Responds]));
    assert_eq!(send(Method::Get, 2, &[Closes, Hangs, Responds]), (Status::GATEWAY_TIMEOUT, vec![Closes, Hangs]));
}
