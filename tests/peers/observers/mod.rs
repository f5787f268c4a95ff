//! The programs that read our logs and metrics: GoAccess, Prometheus and Chromium.

pub mod browser;
mod monitoring;
mod status_page;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// Runs a program that prints JSON.
#[track_caller]
fn json_of(command: &mut Command) -> Value {
    let output = command.output().expect("the program is missing");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn goaccess_reads_the_combined_log_as_it_is() {
    let server = Server::start(
        "[server]\ntrusted_proxies = '127.0.0.1'\n[[site.route]]\nprefix = '/a'\nrespond = { status = 200, body = 'hello' }",
    );
    server.ask("GET /a?x=1", &["User-Agent: Mozilla/5.0 Firefox/130.0", "Referer: https://example.com/"], "");
    server.ask("GET /a/\"quoted\"", &["User-Agent: \" 500 1 \"größe\\"], "");
    server.ask("POST /a", &["X-Forwarded-For: 2001:db8::7"], "body");
    let missing = server.get("/missing");
    server.wait_access("/missing");

    let report =
        json_of(Command::new("goaccess").arg(server.path("access.log")).args(["--log-format=COMBINED", "-o", "json"]));
    let general =
        ["valid_requests", "failed_requests", "bandwidth"].map(|key| report["general"][key].as_u64().unwrap());
    assert_eq!(general, [4, 0, 15 + missing.body.len() as u64]);
    let names = |panel: &str| {
        report[panel]["data"].as_array().unwrap().iter().map(|row| row["data"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names("not_found"), ["/missing"]);
    assert_eq!(names("hosts"), ["127.0.0.1", "2001:db8::7"]);
}

#[test]
fn the_python_client_parses_every_metric() {
    const PARSE: &str = "import json, sys
from prometheus_client.parser import text_string_to_metric_families as families
print(json.dumps({f.name: [f.type, [[s.labels, s.value] for s in f.samples]] for f in families(sys.argv[1])}))";

    let setup = Setup::new();
    let socket = setup.fill(r#"unix:$DIR/a"b\c"#);
    let app = App::listen_on(&socket).saying("hello");
    let server = setup.var("APP", app.address()).start(
        "[upstream.app]\nservers = '$APP'\n[[site.route]]\npath = '/metrics'\nmetrics = true\n[[site.route]]\nproxy = 'app'",
    );
    assert_eq!(server.get("/").text(), "hello");
    let metrics = server.get("/metrics");
    let parsed = json_of(Command::new("/usr/bin/python3").args(["-c", PARSE, metrics.text()]));
    assert_eq!(parsed.as_object().unwrap().len(), metrics.text().matches("# TYPE").count());
    assert_eq!(parsed["turnpike_requests"], json!(["counter", [[{ "site": server.address(), "code": "200" }, 1.0]]]));
    assert_eq!(
        parsed["turnpike_upstream_server_up"],
        json!(["gauge", [[{ "upstream": "app", "server": socket }, 1.0]]])
    );
    assert_eq!(parsed["turnpike_upstream_duration_seconds"][0], "histogram");
}
