//! httpbin on gunicorn with two sync workers, each of which one slow client could hold.

use std::process::Command;

use serde_json::Value;

use super::behind_proxy;
use crate::harness::{Group, Message, Server, chunk};

fn httpbin() -> (Group, Server) {
    behind_proxy(|address| {
        let mut command = Command::new("gunicorn");
        // `--timeout=0` keeps gunicorn from freeing a worker that a slow client holds, which would hide the fault.
        command.args(["--workers=2", "--timeout=0", "--log-level=warning", "--bind", address, "httpbin:app"]);
        command
    })
}

#[track_caller]
fn json(response: &Message) -> Value {
    assert_eq!(response.status, 200, "{response:?}");
    serde_json::from_slice(&response.body).unwrap()
}

#[test]
fn the_app_sees_the_request_as_the_client_made_it() {
    let (_app, server) = httpbin();
    let mut client = server.connect();
    let seen = json(&client.ask("GET /get?a=b%26c", &["Host: shop.test", "X-Forwarded-For: 192.0.2.1"], ""));
    assert_eq!(seen["url"], "http://shop.test/get?a=b%26c");
    assert_eq!((&seen["args"]["a"], &seen["origin"]), (&"b&c".into(), &"127.0.0.1".into()));

    let text = "0123456789".repeat(200_000);
    assert!(json(&client.ask("PUT /put", &[], &text))["data"] == text);
    let chunks = [chunk(&text), chunk("")].concat();
    assert!(json(&client.ask("POST /post", &["Transfer-Encoding: chunked"], chunks))["data"] == text);
}

#[test]
fn the_client_sees_each_kind_of_answer_on_one_connection() {
    let (_app, server) = httpbin();
    let mut client = server.connect();
    for status in [204, 304, 404, 418, 503] {
        assert_eq!(client.get(&format!("/status/{status}")).status, status);
    }
    assert_eq!(client.ask("HEAD /html", &[], "").status, 200);
    assert_eq!(client.get("/cookies/set?a=1&b=2").all("set-cookie").len(), 2);
    assert_eq!(client.get("/stream/20").text().lines().count(), 20);
    assert_eq!(client.get("/gzip").header("content-encoding"), Some("gzip"));
    assert_eq!(client.ask("GET /range/26", &["Range: bytes=2-4"], "").text(), "cde");
    assert_eq!(client.get("/absolute-redirect/1").header("location"), Some("http://localhost/get"));
}

#[test]
fn two_hundred_slow_uploaders_do_not_hold_up_a_normal_request() {
    let (_app, server) = httpbin();
    let mut uploaders: Vec<_> = (0..200).map(|_| server.connect()).collect();
    for uploader in &mut uploaders {
        uploader.send_request("POST /post", &["Content-Length: 8"], "slow");
    }
    for _ in 0..10 {
        json(&server.get("/get"));
    }
    for uploader in &mut uploaders {
        uploader.send("poke");
        assert_eq!(json(&uploader.read_response())["data"], "slowpoke");
    }
}
