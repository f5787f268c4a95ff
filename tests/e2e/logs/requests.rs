//! Finding out why one request failed: its id, its error line, and the recent errors of the status views.

use serde_json::Value;

use super::stop;
use crate::harness::{h2::H2Conn, *};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn status(server: &Server) -> Value {
    serde_json::from_str(&server.cli(&["status", "--json"]).stdout).unwrap()
}

#[test]
fn the_recipe_leads_from_the_error_page_to_the_cause() {
    let recipe =
        Recipe::read("troubleshooting.md", "Find out why a request failed").with("127.0.0.1:3000", free_address());
    let server = Setup::new().start(&recipe.config(0));
    server.ask("GET /other", &["Host: example.com"], "");
    let traceparent = format!("traceparent: 00-{TRACE}-00f067aa0ba902b7-01");
    let response = server.ask("GET /a?b", &["Host: Example.com", &traceparent], "");
    let [id] = response.all("x-request-id")[..] else { panic!("{response:?}") };
    assert!(response.status == 502 && id.len() == 32 && response.text().contains(id), "{response:?}");

    server.wait_access(id);
    let found = server.shell(&format!("id={id}\n{}", recipe.block("sh", 0))).stdout;
    let [error, access] = found.lines().collect::<Vec<_>>()[..] else { panic!("{found}") };
    let label =
        format!("for GET /a request_id={id} trace_id={TRACE} site=example.com host=example.com client=127.0.0.1");
    assert!(error.contains("Connection refused") && error.ends_with(&label), "{error}");
    assert!(access.ends_with(&format!("{id} {TRACE}")), "{access}");
}

#[test]
fn each_kind_of_own_error_has_a_line_with_its_id() {
    let config = "[[site]]\nlisten = '$ADDR'\nhosts = 'localhost'\nmax_body = 1
        [[site.route]]\npath = '/denied'\ndeny = '127.0.0.1'\nrespond = 200
        [[site.route]]\npath = '/limited'\nrate_limit.rate = '1/h'\nrespond = 200
        [[site.route]]\npath = '/login'\nbasic_auth.file = 'users'\nrespond = 200
        [[site.route]]\npath = '/asks'\nforward_auth.url = 'http://$DEAD/'\nrespond = 200
        [[site.route]]\nproxy = '$DEAD'";
    let server = Setup::new().file("users", ANN).var("DEAD", free_address()).start(config);
    assert_eq!(server.get("/limited").status, 200);
    for (line, header, body, status, end) in [
        ("GET /denied", "Accept: */*", "", 403, "site=localhost host=localhost"),
        ("GET /limited", "Accept: */*", "", 429, "site=localhost host=localhost"),
        ("GET /login", &basic("ann", "guess"), "", 401, "site=localhost host=localhost"),
        ("GET /asks", "Accept: */*", "", 502, "site=localhost host=localhost"),
        ("POST /long", "Accept: */*", "long", 413, "site=localhost host=localhost"),
        ("GET /../up", "Accept: */*", "", 400, "site=localhost host=localhost"),
        ("GET /lost", "Host: other.test:81", "", 421, "site=- host=other.test"),
    ] {
        let response = server.ask(line, &[header], body);
        let id = response.header("x-request-id").unwrap();
        assert!(response.status == status && response.text().contains(id), "{response:?}");
        assert_eq!(response.text().contains("other.test"), status == 421);
        let logged = server.wait_error(id);
        assert!(logged.ends_with(&format!(", for {line} request_id={id} {end} client=127.0.0.1")), "{logged}");
    }
}

#[test]
fn a_proxys_id_is_kept_and_stays_text_in_pages_and_lines() {
    let config = "[server]\ntrusted_proxies = '127.0.0.1'\ntrusted_headers = ['X-Request-Id', 'X-Forwarded-For']
        [[site.route]]\nproxy = '$DEAD'\nerror_pages.502 = 'down.json'";
    let page = r#"{"id": "{request_id}", "again": "{request_id}"}"#;
    let server = Setup::new().file("down.json", page).var("DEAD", free_address()).start(config);
    let headers = [r#"X-Request-Id: <b>" client=192.0.2.9"#, "X-Forwarded-For: 203.0.113.7"];
    let response = server.ask(&format!("GET /{}", "long".repeat(5000)), &headers, "");
    assert_eq!(response.header("x-request-id"), Some(r#"<b>" client=192.0.2.9"#));
    assert_eq!(response.text(), page.replace("{request_id}", "%3Cb%3E%22%20client=192.0.2.9"));
    let line = server.wait_error(r#"... request_id=<b>"\x20client=192.0.2.9 site="#);
    assert!(line.ends_with(" client=203.0.113.7"), "{line}");
}

#[test]
fn traceparent_is_passed_on_and_only_a_valid_one_is_logged() {
    let (app, service) = (App::listen().saying("ok"), App::listen().saying("ok"));
    let more = format!("forward_auth.url = 'http://{}/'\n[log]\nformat = '{{path}} {{trace_id}}'", service.address());
    let server = Server::proxying(&app, &more);
    for (number, (value, is_valid)) in [
        (format!("00-{TRACE}-00f067aa0ba902b7-01"), true),
        (format!("01-{TRACE}-00f067aa0ba902b7-00-later"), true),
        (format!("00-{TRACE}-00f067aa0ba902b7-01-more"), false),
        (format!("ff-{TRACE}-00f067aa0ba902b7-01"), false),
        (format!("00-{TRACE}-0000000000000000-01"), false),
        (format!("00-{}-00f067aa0ba902b7-01", "0".repeat(32)), false),
        (format!("00-{}-00f067aa0ba902b7-01", "\"".repeat(32)), false),
    ]
    .into_iter()
    .enumerate()
    {
        server.ask(&format!("GET /{number}"), &[&format!("Traceparent: {value}"), "tracestate: a=b"], "");
        for seen in [app.last_request(), service.last_request()] {
            assert_eq!((seen.header("traceparent"), seen.header("tracestate")), (Some(&*value), Some("a=b")));
        }
        assert_eq!(
            server.wait_access(&format!("/{number}")),
            format!("/{number} {}", if is_valid { TRACE } else { "-" })
        );
    }
}

#[test]
fn requests_that_a_drain_cuts_off_are_named_in_both_logs() {
    for setting in ["drain_timeout", "stop_timeout"] {
        let app = App::listen();
        let config = format!(
            "[server]\n{setting} = '200ms'\n[[site.route]]\npath = '/auth'\nforward_auth.url = 'http://$APP/'\nrespond = 200
            [[site.route]]\nproxy = '$APP'"
        );
        let mut server = Setup::new().var("APP", app.address()).start(&config);
        let (mut waiting, mut reading, mut h2) =
            (server.connect(), server.connect(), H2Conn::client(server.connect(), &[]));
        reading.send_request("GET /begun", &[], "");
        let mut upstream = app.accept();
        upstream.read_request();
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nsome");
        reading.read_head();
        waiting.send_request("GET /auth", &[], "");
        h2.open("GET /stream", &[], true);
        let _held = [app.accept(), app.accept()];

        if setting == "stop_timeout" {
            stop(&mut server)
        } else {
            server.reload(&config)
        }
        for (path, status) in [("/begun", "200 4"), ("/auth", "503 0"), ("/stream", "503 0")] {
            let line = server.wait_error(&format!("for GET {path} request_id="));
            assert!(line.contains("cut off a request") && line.contains(setting), "{line}");
            assert!(server.wait_access(path).contains(&format!("\" {status} ")));
        }
        waiting.expect_close();
    }
}

#[test]
fn a_refused_stream_has_a_line() {
    let server = Server::proxying(&App::listen(), "");
    let mut client = H2Conn::client(server.connect(), &[]);
    (0..129).for_each(|number| _ = client.open(&format!("POST /{number}"), &[], false));
    let line = server.wait_error("REFUSED_STREAM");
    assert!(line.contains("SETTINGS_MAX_CONCURRENT_STREAMS allows, for POST /128 request_id="), "{line}");
    assert!(line.contains(&server.fill(" site=$ADDR ")), "{line}");
}

#[test]
fn status_shows_the_latest_errors_of_all_workers_across_reloads_and_upgrades() {
    let config =
        "[server]\nworkers = 2\n[upstream.app]\nservers = '$DEAD'\n[[site.route]]\nproxy = 'app'\nerror_log = 'own'";
    let server = Setup::new().var("DEAD", free_address()).start(config);
    let ids: Vec<_> = (0..30).map(|_| server.get("/a;token=hush").header("x-request-id").unwrap().to_owned()).collect();
    (0..30).for_each(|_| assert_eq!(server.get("/../x").status, 400));
    server.reload(config);
    assert_eq!(server.cli(&["upgrade"]).code, Some(0));

    let text = server.cli(&["status"]).stdout;
    assert!(text.contains(&ids[29]) && !text.contains(&ids[0]) && !text.contains("hush"), "{text}");
    let errors = status(&server)["errors"].take();
    let count = |level: &str| errors.as_array().unwrap().iter().filter(|line| line["level"] == level).count();
    assert_eq!([count("error"), count("info")], [20, 5]);

    let worker = wait_for("the old workers to exit", || Some(server.workers()).filter(|all| all.len() == 2))[0];
    worker.signal(Signal::SIGKILL);
    wait_until("the master's own line", || server.cli(&["status"]).stdout.contains("SIGKILL"));
}

#[test]
fn a_failed_reload_shows_until_one_succeeds() {
    let config = "[[site.route]]\nmetrics = true";
    let server = Server::start(config);
    let has_metric = |sample: &str| server.get("/").text().contains(&format!("\nturnpike_{sample}\n"));
    assert!(has_metric("last_reload_successful 1") && !server.cli(&["status"]).stdout.contains("last reload"));

    server.configure("[[site.route]]\nmetrics = true\nrequest_heeders = { Authorization = 'hush' }");
    server.signal(Signal::SIGHUP);
    wait_until("the reload to fail", || has_metric("last_reload_successful 0"));
    let text = server.cli(&["status"]).stdout;
    let line = text.lines().find(|line| line.starts_with("last reload: failed at ")).unwrap();
    assert!(
        line.contains("`request_heeders`") && line.contains("turnpike.toml:5:1") && !text.contains("hush"),
        "{text}"
    );

    server.reload(config);
    assert!(server.cli(&["status"]).stdout.contains("last reload: succeeded at "));
    let samples =
        ["last_reload_successful 1", r#"reloads_total{result="failure"} 1"#, r#"reloads_total{result="success"} 1"#];
    assert_eq!(samples.map(has_metric), [true; 3]);
}

#[test]
fn the_status_page_does_not_count_its_own_polling() {
    let server = Server::start("[[site.route]]\nstatus = true");
    (0..5).for_each(|_| assert_eq!(server.ask("GET /", &["Accept: application/json"], "").status, 200));
    assert_eq!(server.ask("POST /", &[], "").status, 405);
    let totals = status(&server);
    assert_eq!(totals["traffic"]["statuses"], serde_json::json!([[405, 1]]));
    assert_eq!(totals["slots"][0]["requests"], 1);
}
