//! Chromium, over TLS.

use serde_json::json;

use super::{setup_with_certificate, start};
use crate::{
    harness::{App, noise, reply},
    observers::browser::Browser,
};

#[test]
fn a_page_with_large_cookies_fetches_uploads_and_cancels_on_one_connection() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let setup = setup_with_certificate().var("APP", app.address()).file("www/index.html", "<title>page</title>");
    let routes = "path = '/echo'\nproxy = '$APP'\n[[site.route]]\nroot = 'www'";
    let server = start(setup.file("www/big", noise(3_000_000)), routes);
    let browser = Browser::start();
    browser.devtools("Security.setIgnoreCertificateErrors", json!({ "ignore": true }));
    browser.open(&server.fill("https://$TLS/"));
    assert_eq!(browser.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol"), "h2");

    browser.evaluate("[1, 2, 3].forEach(name => document.cookie = `${name}=${'v'.repeat(4000)}`)");
    let echoes = "Promise.all(Array.from({ length: 100 }, (_, n) =>
        fetch('/echo', { method: 'POST', body: n }).then(answer => answer.json())))";
    assert_eq!(browser.evaluate(echoes), json!((0..100).collect::<Vec<_>>()));
    let request = app.last_request();
    assert!(request.header("cookie").unwrap().len() > 12_000 && request.header("priority").is_some());

    browser.evaluate(
        "Promise.all(Array.from({ length: 20 }, (_, n) => fetch(`/big?${n}`).then(answer => answer.body.cancel())))",
    );
    let round_trip = "fetch('/big').then(answer => answer.arrayBuffer())
        .then(body => fetch('/echo', { method: 'POST', body })).then(answer => answer.arrayBuffer())
        .then(body => body.byteLength)";
    assert_eq!(browser.evaluate(round_trip), 3_000_000);
    assert!(app.last_request().body == noise(3_000_000));
    assert!(!server.error_log().contains("HTTP/2"), "{}", server.error_log());
}
