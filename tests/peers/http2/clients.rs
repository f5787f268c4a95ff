//! curl, nghttp and h2load, by ALPN and by prior knowledge.

use std::fs;

use super::{setup_with_certificate, start};
use crate::{
    harness::{App, Server, noise, reply},
    tls::shell,
};

const CURL: &str = "curl -sS -m 60 --noproxy '*' -w '%{http_version} %{http_code}'";
const CURL_WAYS: [&str; 2] = ["--http2-prior-knowledge http://$ADDR", "--cacert site.crt -4 https://$NAMED"];
const URLS: [&str; 2] = ["http://$ADDR", "https://$TLS"];

/// Starts a site with files, an app that echoes, and a route that refuses requests.
fn site() -> (Server, App) {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let setup = setup_with_certificate()
        .var("APP", app.address())
        .file("www/big", noise(3_000_000))
        .file("www/small", noise(1000));
    let routes = "path = '/echo'\nproxy = '$APP'\n[[site.route]]\npath = '/refuse'\nrespond = 401
        [[site.route]]\nroot = 'www'";
    (start(setup, routes), app)
}

#[test]
fn curl_downloads_and_uploads() {
    let (server, _app) = site();
    for way in CURL_WAYS {
        for rest in ["/big", "/echo --data-binary @www/big", "/echo -T - < www/big"] {
            assert_eq!(shell(&server, &format!("rm -f got; {CURL} -o got {way}{rest}")), "2 200");
            assert!(fs::read(server.path("got")).unwrap() == noise(3_000_000), "{way}{rest}");
        }
    }
}

#[test]
fn curl_gets_an_answer_that_comes_before_its_upload_has_ended() {
    let (server, _app) = site();
    for way in CURL_WAYS {
        for file in ["small", "big"] {
            assert_eq!(shell(&server, &format!("{CURL} -o got {way}/refuse --data-binary @www/{file}")), "2 401");
        }
    }
}

#[test]
fn nghttp_works_with_small_windows_padding_continuations_and_trailers() {
    let (server, app) = site();
    for url in URLS {
        for options in ["-w 10 -W 12", "--padding 200 --continuation", "--trailer 'x-sum: 1' --expect-continue"] {
            shell(&server, &format!("nghttp -t 60 {options} -d www/big {url}/echo > got"));
            assert!(fs::read(server.path("got")).unwrap() == noise(3_000_000), "{options} {url}");
        }
        assert_eq!(app.last_request().trailer("x-sum"), Some("1"));
    }
}

#[test]
fn h2load_gets_every_answer_on_many_streams_at_once() {
    let (server, _app) = site();
    for url in URLS {
        for rest in ["/small", "/echo -d www/small"] {
            let report = shell(&server, &format!("h2load -n 1000 -c 2 -m 100 {url}{rest}"));
            assert!(report.contains("1000 2xx") && report.contains("(1000000) data"), "{report}");
        }
    }
}
