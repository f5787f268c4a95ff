//! Chromium, which must find HTTP/3 by itself, and its way back.

use serde_json::json;

use super::*;
use crate::{
    harness::{noise, wait_until},
    observers::browser::Browser,
    tls::shell,
};

const ASSETS: usize = 40;

#[test]
fn a_page_of_40_assets_moves_to_http3_stays_through_a_reload_and_moves_back() {
    let setup = setup();
    let scripts: String = (0..ASSETS).map(|n| format!("<script src={n}.js></script>")).collect();
    setup.write("www/index.html", format!("<link rel=icon href=data:,><script>ran = 0</script>{scripts}"));
    (0..ASSETS).for_each(|n| drop(setup.write(&format!("www/{n}.js"), format!("ran++ //{}", "x".repeat(n * n * 80)))));
    let (server, app) = start(setup.file("www/big", noise(3_000_000)));

    let key_hash = "openssl pkey -in site.key -pubout -outform der | openssl dgst -sha256 -binary | base64";
    let browser = Browser::start_with(
        &[
            &format!("--ignore-certificate-errors-spki-list={}", shell(&server, key_hash).trim()),
            // Chromium accepts a private authority over QUIC only for a host in this list. With another port, it forces nothing.
            "--origin-to-force-quic-on=127.0.0.1:1",
            "--enable-quic",
        ],
        None,
    );
    browser.devtools("Network.enable", json!({}));
    browser.devtools("Network.setCacheDisabled", json!({ "cacheDisabled": true }));
    // Returns the protocol of the page, and those of its assets.
    let load = || {
        browser.open(&server.fill("https://$ADDR/"));
        assert_eq!(browser.evaluate("ran"), ASSETS);
        let protocols =
            |kind| browser.evaluate(&format!("performance.getEntriesByType('{kind}').map(it => it.nextHopProtocol)"));
        (protocols("navigation"), protocols("resource"))
    };
    let all = |protocol: &str| (json!([protocol]), json!(vec![protocol; ASSETS]));

    assert_eq!(load().0, json!(["h2"]));
    wait_until("the page to come over HTTP/3", || load() == all("h3"));
    let round_trip = "fetch('/big').then(answer => answer.arrayBuffer())
        .then(body => fetch('/app', { method: 'POST', body })).then(answer => answer.arrayBuffer())
        .then(body => body.byteLength)";
    assert_eq!(browser.evaluate(round_trip), 3_000_000);
    assert!(app.last_request().body == noise(3_000_000) && app.last_request().header("via") == Some("3 turnpike"));

    server.reload(&config("http3 = true\nworkers = 3"));
    wait_until("the page to come from a new worker over HTTP/3", || load() == all("h3"));
    server.reload(&config("http3 = false"));
    assert_eq!(load(), all("h2"));
}
