//! `gtlsclient`, the example client of ngtcp2 and nghttp3.

use std::{fs, thread};

use super::*;
use crate::{harness::noise, tls::shell};

/// Fetches `path` from a port of 127.0.0.1 into the directory `into`, and returns the body of the last response.
#[track_caller]
pub fn fetch(setup: &Setup, port: u16, options: &str, path: &str, into: &str) -> Vec<u8> {
    let client = format!("timeout 400 gtlsclient -q --exit-on-all-streams-close --download={into} {options}");
    shell(setup, &format!("mkdir {into} && {client} 127.0.0.1 {port} https://localhost:{port}/{path}"));
    fs::read(setup.path(into).join(path)).unwrap()
}

#[test]
fn transfers_survive_loss_a_key_update_and_a_new_address() {
    let big = noise(5_000_000);
    let (server, _app) = start(setup().file("www/big", &big));
    let troubles = [
        "",
        "-t 0.03 -r 0.03",
        "--key-update=20ms --delay-stream=300ms",
        "--change-local-addr=20ms --delay-stream=300ms",
        "--change-local-addr=20ms --nat-rebinding --delay-stream=300ms",
    ];
    for (n, options) in troubles.iter().enumerate() {
        assert!(fetch(&server, server.port(), options, "big", &format!("down{n}")) == big, "{options}");
        let options = format!("{options} -m POST -d www/big");
        assert!(fetch(&server, server.port(), &options, "app", &format!("up{n}")) == big, "{options}");
    }
}

#[test]
fn one_connection_carries_thousands_of_requests() {
    let (server, _app) = start(setup().file("www/small", "small"));
    assert_eq!(fetch(&server, server.port(), "-n 3000", "small", "got"), b"small");
    crate::harness::wait_until("all to be logged", || server.access_log().matches("HTTP/3.0\" 200 5").count() == 3000);
}

#[test]
fn a_response_arrives_through_an_upgrade_and_a_reload() {
    let (app, body) = (App::listen(), noise(1_000_000));
    let server = setup().var("APP", app.address()).start(&config("http3 = true\nworkers = 2"));
    thread::scope(|scope| {
        let client = scope.spawn(|| fetch(&server, server.port(), "", "app", "got"));
        let (mut upstream, response) = (app.accept(), reply(200, &[], &body));
        upstream.read_request();
        upstream.send(&response[..1000]);
        assert_eq!(server.cli(&["upgrade"]).code, Some(0));
        server.reload(&config("http3 = true\nworkers = 3"));
        upstream.send(&response[1000..]);
        assert!(client.join().unwrap() == body);
    });
}
