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
