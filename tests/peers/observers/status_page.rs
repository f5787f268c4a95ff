//! The status page in Chromium.

use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::*;

/// A config with the status page under its own path and query. All other requests go to an upstream.
const CONFIG: &str = "[server]\nworkers = 2
    [upstream.app]\nservers = ['$APP', 'unix:$DIR/<b>dead']\nmax_fails = 1\nfail_timeout = '1h'
    [[site.route]]\npath = '/ops/a b'\nquery = { key = 'k' }\nstatus = true
    [[site.route]]\nproxy = 'app'";

fn open_status_page(app: &App) -> (Server, Browser) {
    let (server, browser) = (Setup::new().var("APP", app.address()).start(CONFIG), Browser::start());
    browser.open(&server.fill("http://$ADDR/ops/a%20b?key=k#top"));
    wait_verdict(&browser, "Serving");
    (server, browser)
}

fn wait_verdict(browser: &Browser, start: &str) {
    wait_until(start, || browser.evaluate("verdict.textContent").as_str().unwrap().starts_with(start));
}

fn column(browser: &Browser, table: &str, column: usize) -> Value {
    browser.evaluate(&format!("[...{table}.querySelector('tbody').rows].map((row) => row.cells[{column}].innerText)"))
}

#[test]
fn the_page_follows_traffic_health_reloads_and_a_stop() {
    let app = App::listen().saying("hello");
    let (server, browser) = open_status_page(&app);
    assert_eq!(column(&browser, "servers", 2), json!(["unknown", "unknown"]));

    let rate = || browser.evaluate("document.querySelector('figure b').textContent").as_str().unwrap().parse();
    wait_until("the plot to show the traffic", || {
        (0..20).for_each(|_| assert_eq!(server.get("/").status, 200));
        rate().is_ok_and(|rate: f64| rate > 5.0)
    });
    wait_until("a line", || browser.evaluate("document.querySelector('.line.first').getTotalLength() > 5") == true);
    wait_verdict(&browser, "1 upstream server down");
    assert_eq!(column(&browser, "servers", 1), json!([server.fill("unix:$DIR/<b>dead"), app.address()]));
    assert_eq!(column(&browser, "servers", 2), json!(["down", "up"]));
    assert_eq!(column(&browser, "sites", 0), json!([server.address()]));

    server.reload(CONFIG);
    wait_until("the new workers", || column(&browser, "workers", 3) == json!(["2", "2"]));
    assert_eq!(browser.console(), json!([]));
    let fetched = "performance.getEntriesByType('resource').every(({ name }) => name.endsWith('/ops/a%20b?key=k'))";
    assert_eq!(browser.evaluate(fetched), true);

    server.signal(Signal::SIGINT);
    wait_verdict(&browser, "No answer");
}

#[test]
fn the_page_shows_errors_a_failed_reload_and_a_drain_but_not_its_own_polling() {
    let app = App::listen();
    let (server, browser) = open_status_page(&app);
    wait_until("a few polls", || browser.evaluate("performance.getEntriesByType('resource').length > 2") == true);
    assert_eq!(browser.evaluate("document.querySelector('figure b').textContent"), "0");
    let shown = "['sites', 'reload', 'errors'].map((id) => document.getElementById(id).checkVisibility())";
    assert_eq!(browser.evaluate(shown), json!([false, false, false]));

    let mut client = server.connect();
    client.send_request("POST /<img/src=x>", &[], "");
    let held = app.accept();
    server.cli(&["drain", "unix:$DIR/<b>dead"]);
    assert_eq!(server.cli(&["drain", app.address(), "--timeout", "0s"]).code, Some(1));
    wait_until("the drain to show", || column(&browser, "servers", 2) == json!(["draining", "drained"]));
    wait_verdict(&browser, "Serving");
    drop(held);
    let id = client.read_response().header("x-request-id").unwrap().to_owned();
    let label = format!("for POST /<img/src=x> request_id={id}");
    wait_until("the error to show", || column(&browser, "errors", 2).to_string().contains(&label));

    server.configure(&format!("{CONFIG}\n'<b>wrong' = 1"));
    server.signal(Signal::SIGHUP);
    wait_verdict(&browser, "The last reload failed");
    assert!(column(&browser, "reload", 1)[0].as_str().unwrap().contains("`<b>wrong`"));
    assert_eq!(browser.evaluate("document.querySelectorAll('td *').length"), 0);
    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true });
    browser.devtools("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);

    server.reload(CONFIG);
    wait_verdict(&browser, "Serving");
    assert_eq!(browser.evaluate(shown), json!([true, false, true]));
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn the_page_fits_a_phone_and_follows_its_colour_scheme() {
    let (_server, browser) = open_status_page(&App::listen());
    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true });
    browser.devtools("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);
    for (scheme, is_dark) in [("dark", true), ("light", false)] {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.devtools("Emulation.setEmulatedMedia", features);
        let dark =
            |property| browser.evaluate(&format!(r"getComputedStyle(document.body).{property}.match(/\d+/)[0] < 64"));
        assert_eq!((dark("backgroundColor"), dark("color")), (json!(is_dark), json!(!is_dark)));
    }
}

#[test]
fn the_page_shows_each_certificate_with_those_in_trouble_first() {
    let problem = r#"{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "<b>too many"}"#;
    let authority = App::listen().answer(move |_| reply(429, &["Retry-After: 7200"], problem));
    let config = "[server]\nstate_dir = 'state'\n[acme]\ndirectory = 'http://$CA/dir'
        [[site]]\nlisten = '$ADDR'\n[[site.route]]\nstatus = true
        [[site]]\nhosts = ['a.test', 'www.example.com']\nlisten_tls = '$TLS'\ntls = 'auto'
        [[site.route]]\nrespond = 200";
    let server = Setup::new().var("CA", authority.address()).var("TLS", free_address()).start(config);
    server.wait_error("got a certificate");
    server.certificate_error("www.example.com");
    let browser = Browser::start();
    browser.open(&server.fill("http://$ADDR/"));
    wait_verdict(&browser, "1 certificate in trouble");
    let cell = |row: usize, number| column(&browser, "certificates", number)[row].as_str().unwrap().to_owned();
    assert_eq!([cell(0, 0), cell(0, 2), cell(1, 0), cell(1, 4)], ["www.example.com", "none yet", "a.test", ""]);
    assert!(cell(0, 4).contains("<b>too many") && cell(1, 2).contains(", in 29") && cell(1, 3).starts_with("in 19"));
    assert_eq!(browser.console(), json!([]));
}
