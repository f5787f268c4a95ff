//! The local authority, as real clients see it.

use std::{fs, process::Command};

use crate::{
    harness::{App, Setup, reply, wait_for},
    observers::browser::Browser,
};

#[test]
fn chromium_and_curl_accept_a_local_name_once_its_root_is_trusted() {
    let app = App::listen().answer(|_| reply(200, &["Content-Type: text/html"], "<title>app</title>"));
    let flags = ["--host", "app.localhost", "--listen", "$ADDR", "--state-dir", "state"];
    let server = Setup::new().start_exactly(&[&["proxy", app.address()][..], &flags].concat());
    let print_root = || server.cli_exactly(&["certs", "--root", "--state-dir", "state"]).stdout;
    server.write("root.crt", wait_for("the root", || Some(print_root()).filter(|pem| !pem.is_empty())));
    let url = server.fill("https://app.localhost:$PORT/");
    let run = |line: &str| {
        let output = Command::new("sh").args(["-ec", line]).current_dir(server.dir()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run(&format!(
        "curl -fsS --noproxy '*' --cacert root.crt --resolve app.localhost:{}:127.0.0.1 {url}",
        server.port()
    ));

    fs::create_dir_all(server.path("home/.pki/nssdb")).unwrap();
    run("certutil -d sql:home/.pki/nssdb -N --empty-password");
    let title = || {
        let browser = Browser::start_with(&["--disable-quic"], Some(&server.path("home")));
        browser.devtools("Page.navigate", serde_json::json!({ "url": url }));
        wait_for("a title", || {
            browser.evaluate("document.title").as_str().filter(|it| !it.is_empty()).map(String::from)
        })
    };
    assert_ne!(title(), "app");
    run("certutil -d sql:home/.pki/nssdb -A -t C,, -n turnpike -i root.crt");
    assert_eq!(title(), "app");
}
