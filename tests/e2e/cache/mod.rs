//! The response cache.

mod collapsing;
mod faults;
mod hits;
mod observing;
mod privacy;
mod purging;
mod stale;
mod store;

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::harness::{App, Conn, Message, Server, Setup, reply, wait_for, wait_until};

const FRESH: &str = "Cache-Control: max-age=600";

/// Returns a config with one route to `$APP`. `route` and `server` are further keys.
fn config(route: &str, server: &str) -> String {
    format!("[server]\ncache_dir = 'cache'\n{server}\n[[site.route]]\nproxy = '$APP'\n{route}")
}

#[track_caller]
fn start(app: &App, route: &str, server: &str) -> Server {
    Setup::new().var("APP", app.address()).start(&config(route, server))
}

/// Returns an app whose bodies count its responses from 1. It sends back each `X-Send` of a request as a header, and
/// else these `headers`.
fn counting(headers: &'static [&'static str]) -> App {
    let count = AtomicUsize::new(1);
    App::listen().answer(move |request| {
        let asked = request.all("x-send");
        reply(200, if asked.is_empty() { headers } else { &asked }, count.fetch_add(1, SeqCst).to_string())
    })
}

/// Returns the body of a GET with these headers.
#[track_caller]
fn text(server: &Server, target: &str, headers: &[&str]) -> String {
    server.ask(&format!("GET {target}"), headers, "").text().into()
}

/// Asks until the one worker has the response in memory, and returns its body.
#[track_caller]
fn hot(server: &Server, target: &str, headers: &[&str]) -> String {
    text(server, target, headers);
    wait_until("the response to be stored", || {
        files(server, "filling").is_empty() && !files(server, "response").is_empty()
    });
    // The round trip to the helper lets the fill end, which would else answer from its own copy.
    purge(server, &["http://elsewhere.test/"]);
    text(server, target, headers)
}

/// Returns the parameters of our member of `Cache-Status`, without `ttl`.
#[track_caller]
fn status(response: &Message) -> String {
    let member = response.all("cache-status").pop().and_then(|member| member.strip_prefix("Turnpike; ")).unwrap();
    member.split("; ").filter(|parameter| !parameter.starts_with("ttl=")).collect::<Vec<_>>().join("; ")
}

/// Returns the store's files with this extension.
fn files(setup: &Setup, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(setup.path("cache")).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

#[track_caller]
fn wait_stored(setup: &Setup, count: usize) {
    wait_until("the responses to be stored", || {
        files(setup, "filling").is_empty() && files(setup, "response").len() == count
    });
}

#[track_caller]
fn purge(server: &Server, arguments: &[&str]) -> String {
    let outcome = server.cli(&[&["purge"], arguments].concat());
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout.trim().into()
}

/// Sends a GET on each of `count` new connections, and waits until the workers have all of them in hand.
#[track_caller]
fn crowd(server: &Server, count: usize, target: &str, headers: &[&str]) -> Vec<Conn> {
    let send = |_| {
        let mut client = server.connect();
        client.send_request(&format!("GET {target}"), headers, "");
        client
    };
    let clients = (0..count).map(send).collect();
    wait_until("the workers to read the requests", || {
        let workers = totals(server)["workers"].as_array().unwrap().clone();
        workers.iter().filter_map(|it| it["vitals"]["connections"]["active"].as_u64()).sum::<u64>() >= count as u64
    });
    // A purge of another URL is a round trip to the helper, after which it has had the claims.
    purge(server, &["http://elsewhere.test/"]);
    clients
}

#[track_caller]
fn totals(server: &Server) -> serde_json::Value {
    serde_json::from_str(&server.cli(&["status", "--json"]).stdout).unwrap()
}

/// Accepts the app's next connection, and reads a request from it.
#[track_caller]
fn next_request(app: &App) -> (Conn, Message) {
    let mut upstream = app.accept();
    let request = upstream.read_request();
    (upstream, request)
}

#[track_caller]
fn helper(server: &Server) -> crate::harness::Process {
    wait_for("the cache helper", || server.helper("cache"))
}
