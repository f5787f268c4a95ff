//! aioquic, whose QPACK is ls-qpack. `AIOQUIC` names the directory that pip has installed it in.

use std::{env, process::Command};

use serde_json::{Value, json};

use super::*;
use crate::harness::chunk;

#[test]
fn heads_bodies_and_trailers_pass_both_ways() {
    let app = App::listen().answer(|request| {
        let long = format!("X-Long: {}", "long ".repeat(500).trim());
        let head = reply(200, &["Transfer-Encoding: chunked", "Set-Cookie: a=1", "Vary: Cookie", &long], "");
        [head, chunk(&request.body), b"0\r\nX-Sum: down\r\n\r\n".to_vec()].concat()
    });
    let server = setup().var("APP", app.address()).start(&config("http3 = true"));
    let output = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/http3/aioquic_client.py"))
        .args([server.port().to_string(), server.fill("$DIR/site.crt")])
        .env("PYTHONPATH", env::var_os("AIOQUIC").expect("AIOQUIC is not set"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
    let [head, trailers] = [0, 1].map(|index| &seen["sections"][index]);
    assert_eq!([&head[":status"], &head["set-cookie"], &head["vary"]], ["200", "a=1", "Cookie"]);
    assert_eq!((head["x-long"].as_str().unwrap().len(), trailers), (2499, &json!({ "x-sum": "down" })));
    assert_eq!(seen["body"], "ping".repeat(50_000));

    // The client sends these as indices of the static table, from both ends of it.
    let request = app.last_request();
    let indexed = ["accept-encoding", "content-type", "x-frame-options"].map(|name| request.header(name).unwrap());
    assert_eq!(indexed, ["gzip, deflate, br", "application/json", "sameorigin"]);
    assert_eq!((request.header("cookie"), request.trailer("x-sum")), (Some("a=1; b=2"), Some("up")));
}
