//! The formats of the access log.

use jiff::{Timestamp, fmt::strtime};
use serde_json::{Value, json};

use super::{logging, stop};
use crate::harness::*;

const HOSTILE: &[u8] = b"GET /a\"b HTTP/1.1\r\nHost: x\r\nUser-Agent: \"\\\t\xc3\xb6\xff\xc2\x85\r\n\r\n";

fn send_hostile(server: &Server) {
    let mut client = server.connect();
    client.send(HOSTILE);
    assert_eq!(client.read_response().status, 200);
}

#[test]
fn a_combined_line_has_the_request_as_it_was_sent_and_the_local_time() {
    let server = Setup::new().env("TZ", "NPT-5:45").start(&logging(""));
    let before = Timestamp::now().as_second();
    server.ask("GET /x/../a%20b?c=1", &["Referer: http://r/", "User-Agent: tester/1 (x)"], "");
    let line = server.wait_access("/a%20b");
    let (time, rest) = line.strip_prefix("127.0.0.1 - - [").unwrap().split_once("] ").unwrap();
    assert_eq!(rest, r#""GET /x/../a%20b?c=1 HTTP/1.1" 200 5 "http://r/" "tester/1 (x)""#);
    assert!(time.ends_with(" +0545"), "{time}");
    let time = strtime::parse("%d/%b/%Y:%H:%M:%S %z", time).unwrap().to_timestamp().unwrap();
    assert!((before..=Timestamp::now().as_second()).contains(&time.as_second()), "{time}");

    server.ask("HEAD /bare", &[], "");
    assert!(server.wait_access("/bare").ends_with(r#""HEAD /bare HTTP/1.1" 200 0 "-" "-""#));
}

#[test]
fn nothing_that_a_client_sends_ends_a_field_or_a_line() {
    let server = Server::start(&logging(""));
    send_hostile(&server);
    let expected = r#""GET /a\x22b HTTP/1.1" 200 5 "-" "\x22\x5C\x09\xC3\xB6\xFF\xC2\x85""#;
    assert!(server.wait_access("GET /a").ends_with(expected), "{}", server.access_log());

    let mut client = server.connect();
    client.send("\x1b[2J\" /\x07 x\r\n\r\n");
    assert_eq!(client.read_response().status, 400);
    assert!(server.wait_access(" 400 ").contains(r#""\x1B[2J\x22 /\x07 HTTP/1.1""#), "{}", server.access_log());
}

#[test]
fn a_json_line_tells_of_the_request_and_its_upstream() {
    let app = App::listen().answer(|_| reply(201, &[], "made"));
    let server = Server::proxying(&app, "[log]\nformat = 'json'");
    server.ask("POST /a?b", &["Host: Example.com:80", "Referer: r", "User-Agent: u"], "12345");
    let mut line: Value = serde_json::from_str(&server.wait_access("/a?b")).unwrap();
    let mut take = |key| line.as_object_mut().unwrap().remove(key).unwrap();
    take("time").as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(take("duration").as_f64().unwrap() >= take("upstream_duration").as_f64().unwrap());
    assert_eq!(take("request_id").as_str(), app.last_request().header("x-request-id"));
    let expected = json!({
        "client_ip": "127.0.0.1", "user": "", "site": server.address(), "scheme": "http", "host": "example.com",
        "method": "POST", "uri": "/a?b", "protocol": "HTTP/1.1", "status": 201, "bytes_sent": 4, "bytes_received": 5,
        "referer": "r", "user_agent": "u", "upstream": app.address(), "upstream_status": 201,
    });
    assert_eq!(line, expected);
}

#[test]
fn json_stays_json_whatever_a_client_sends() {
    let own = r#"'{ "uri": "{uri}", "user_agent": "{header.user-agent}", "upstream_status": {upstream_status} }'"#;
    for format in ["'json'", own] {
        let server = Server::start(&logging(&format!("format = {format}")));
        send_hostile(&server);
        let line: Value = serde_json::from_str(&server.wait_access("/a")).unwrap();
        assert_eq!((&line["uri"], &line["user_agent"]), (&json!("/a\"b"), &json!("\"\\\tö\u{fffd}\u{85}")));
        assert_eq!(line.get("upstream_status"), Some(&Value::Null));
    }
}

#[test]
fn a_template_has_a_dash_for_what_is_missing() {
    let format = "{method} {path} {query} {status} {header.X-A} {header.X-B} {cookie.c} {upstream} {upstream_status}";
    let server = Server::start(&logging(&format!("format = '{format}'")));
    server.ask("GET /a", &["X-A: \"1\"", "Cookie: b=1; c=2"], "");
    assert_eq!(server.wait_access("/a"), r"GET /a - 200 \x221\x22 - 2 - -");
}

#[test]
fn a_redacted_value_is_in_no_format() {
    for format in ["combined", "json", "{uri} {query} {header.referer} {header.X-Original-URI}"] {
        let server = Server::start(&logging(&format!("format = '{format}'\nredact_query = ['token', 'api_key']")));
        let headers = ["Referer: https://r/?%54oken=secret#x", "X-Original-URI: /?a;token=secret"];
        server.ask("GET /a?token=secret&kept=1&API.KEY[]=secret", &headers, "");
        let line = server.wait_access("/a?token=REDACTED&kept=1&API.KEY[]=REDACTED");
        assert!(!line.contains("secret") && line.contains("https://r/?%54oken=REDACTED"), "{line}");

        let mut client = server.connect();
        client.send("GET /../refused?token=secret HTTP/1.1\r\n\r\n");
        assert!(!server.wait_access("/refused").contains("secret"));
    }
}

#[test]
fn a_site_or_a_route_may_have_its_own_log_or_none() {
    let mut server = Server::start(
        "[[site]]\nlisten = '$ADDR'\nhosts = 'a'\naccess_log = 'a.log'
         [[site.route]]\npath = '/quiet'\nrespond = 204\naccess_log = false
         [[site]]\nlisten = '$ADDR'\nhosts = 'b'\n[[site.route]]\nrespond = 204
         [log]\nformat = '{site} {uri} {status}'",
    );
    for (host, line) in [("a", "GET /quiet"), ("a", "GET /1"), ("b", "GET /2"), ("c", "GET /3")] {
        server.ask(line, &[&format!("Host: {host}")], "");
    }
    stop(&mut server);
    assert_eq!(server.read("a.log"), "a /1 404\n");
    assert_eq!(server.access_log(), "b /2 204\n- /3 421\n");
}

#[test]
fn the_usual_secrets_are_redacted_unless_that_is_turned_off() {
    for (setting, is_redacted) in [("", true), ("redact_query = 'mine'", true), ("redact_query = false", false)] {
        let setup = Setup::new().var("DOWN", crate::harness::free_address());
        let server = setup.start(&format!("[log]\n{setting}\n[[site.route]]\nproxy = '$DOWN'"));
        server.ask(
            "GET /a?q=1&access_token=hush&Password=hush&newPassword=hush",
            &["Referer: http://a.test/?token=hush"],
            "",
        );
        for line in [server.wait_access("/a?q=1"), server.wait_error("GET /a")] {
            assert!(!is_redacted || !line.contains("hush"), "{line}");
        }
        assert_eq!(server.access_log().matches("hush").count(), if is_redacted { 0 } else { 4 });
    }
}
