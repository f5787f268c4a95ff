//! `precompressed` and `compress`, for files and for an app's responses.

use std::io::Read;

use crate::{
    files::{ALWAYS_REVALIDATE, get, serving},
    harness::*,
};

const CODINGS: [&str; 3] = ["zstd", "br", "gzip"];
const HTML: &str = "Content-Type: text/html";
const GZIP: &str = "Accept-Encoding: gzip";

fn text(length: usize) -> Vec<u8> {
    (0..).flat_map(|line| format!("line {line} of {length}\n").into_bytes()).take(length).collect()
}

fn decoder<'a>(coding: &str, bytes: &'a [u8]) -> Box<dyn Read + 'a> {
    match coding {
        "zstd" => Box::new(zstd::Decoder::new(bytes).unwrap()),
        "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
        _ => Box::new(flate2::read::GzDecoder::new(bytes)),
    }
}

#[track_caller]
fn assert_encodes(response: &Message, coding: &str, plain: &[u8]) {
    assert_eq!(response.header("content-encoding"), Some(coding));
    assert!(response.header("vary").unwrap().contains("Accept-Encoding"));
    let mut decoded = Vec::new();
    decoder(coding, &response.body).read_to_end(&mut decoded).unwrap();
    assert!(decoded == plain && response.body.len() < plain.len(), "{coding}");
}

fn accepting(server: &Server, target: &str, codings: &str) -> Message {
    get(server, target, &[&format!("Accept-Encoding: {codings}")])
}

#[test]
fn the_best_precompressed_file_is_sent_once_with_the_type_of_the_original() {
    for setting in ["", "compress = true"] {
        let setup = Setup::new().file("www/a.css", "plain").file("www/a.css.zst", text(999)).file("www/a.css.gz", "gz");
        let server = serving(setup, setting);
        assert_eq!(server.get("/a.css.gz").header("content-encoding"), None);
        for (accepted, coding, body) in [
            ("gzip, br, zstd", Some("zstd"), &text(999)[..]),
            ("zstd;q=0.5, gzip", Some("gzip"), b"gz"),
            ("gzip;q=0", None, b"plain"),
            ("br", None, b"plain"),
        ] {
            let response = accepting(&server, "/a.css", accepted);
            assert_eq!((response.header("content-encoding"), &response.body[..]), (coding, body), "{accepted}");
            assert_eq!(response.header("content-type"), Some("text/css; charset=utf-8"));
            assert_eq!(response.header("vary"), Some("Accept-Encoding"));
        }
    }
}

#[test]
fn precompressed_files_may_come_and_go_and_need_their_original() {
    let setup = Setup::new().file("www/index.html", "plain").file("www/alone.js.gz", "gz");
    let server = serving(setup, "");
    assert_eq!((get(&server, "/", &[GZIP]).text(), get(&server, "/alone.js", &[GZIP]).status), ("plain", 404));
    let sibling = server.write("www/index.html.gz", "gz");
    wait_until("the new file to be sent", || get(&server, "/", &[GZIP]).text() == "gz");
    std::fs::remove_file(sibling).unwrap();
    wait_until("the original to be sent", || get(&server, "/", &[GZIP]).text() == "plain");
}

#[test]
fn precompressed_can_be_turned_off() {
    let server = serving(Setup::new().file("www/a.css", "plain").file("www/a.css.gz", "gz"), "precompressed = false");
    let response = get(&server, "/a.css", &[GZIP]);
    assert_eq!((response.text(), response.header("vary")), ("plain", None));
}

#[test]
fn a_compressed_file_is_kept_with_a_length_and_a_tag_of_its_own_until_it_changes() {
    let server = serving(Setup::new(), &format!("compress = true\n{ALWAYS_REVALIDATE}"));
    for length in [1000, 200_000, 1001] {
        server.write("www/a.txt", text(length));
        let mut tags = vec![server.get("/a.txt").header("etag").unwrap().to_owned()];
        for coding in CODINGS {
            let response = accepting(&server, "/a.txt", coding);
            assert_encodes(&response, coding, &text(length));
            let (accepted, tag) = (format!("Accept-Encoding: {coding}"), response.header("etag").unwrap());
            assert!(!response.is_chunked() && !tags.iter().any(|other| other == tag));
            assert_eq!(get(&server, "/a.txt", &[&accepted, &format!("If-None-Match: {tag}")]).status, 304);
            let head = server.ask("HEAD /a.txt", &[&accepted], "");
            assert_eq!(head.header("content-length"), response.header("content-length"));
            tags.push(tag.to_owned());
        }
    }
}

#[test]
fn a_file_too_long_to_keep_is_compressed_as_it_is_sent() {
    let setup = Setup::new().file("www/a.txt", text(300_000));
    let server = serving(setup, "compress = true\nmax_rate = '1m'\n[server]\nfile_cache = { size = '1m' }");
    for coding in CODINGS {
        assert_encodes(&accepting(&server, "/a.txt", coding), coding, &text(300_000));
    }
    let head = server.ask("HEAD /a.txt", &[GZIP], "");
    assert_eq!((head.header("content-encoding"), head.header("content-length")), (Some("gzip"), None));
    let again = get(&server, "/a.txt", &[GZIP, &format!("If-None-Match: {}", head.header("etag").unwrap())]);
    assert_eq!((again.status, again.header("etag")), (304, head.header("etag")));
}

#[test]
fn ranges_images_and_short_files_are_sent_as_they_are() {
    let setup = Setup::new().file("www/a.txt", text(999)).file("www/a.txt.gz", "gz").file("www/b.png", text(999));
    let server = serving(setup.file("www/c.txt", "short"), "compress = true");
    assert_eq!(get(&server, "/a.txt", &[GZIP, "Range: bytes=100-"]).body, text(999)[100..]);
    assert_eq!(get(&server, "/b.png", &[GZIP]).body, text(999));
    assert_eq!(get(&server, "/c.txt", &[GZIP]).text(), "short");
}

#[test]
fn an_apps_response_is_compressed_with_its_tag_weakened_and_vary_extended() {
    let fields = [HTML, "ETag: \"1\"", "Vary: Cookie", "Accept-Ranges: bytes"];
    let app = App::listen().answer(move |request| reply(200, &fields, text(request.target[1..].parse().unwrap())));
    let server = Server::proxying(&app, "compress = true");
    for (coding, length) in CODINGS.into_iter().flat_map(|coding| [(coding, 300), (coding, 400_000)]) {
        let response = accepting(&server, &format!("/{length}"), coding);
        assert_encodes(&response, coding, &text(length));
        assert_eq!((response.header("etag"), response.header("accept-ranges")), (Some("W/\"1+z\""), None));
        assert_eq!(response.header("vary"), Some("Cookie, Accept-Encoding"));
    }
    let plain = accepting(&server, "/300", "gzip;q=0");
    assert_eq!((plain.header("etag"), plain.header("vary")), (Some("\"1\""), Some("Cookie, Accept-Encoding")));
    assert_eq!(plain.body, text(300));
}

#[test]
fn an_apps_page_is_not_compressed_for_a_cross_site_request_with_credentials() {
    let app = App::listen().answer(|_| reply(200, &[HTML], text(999)));
    let setup = Setup::new().file("www/a.html", text(999)).var("APP", app.address());
    let server = setup.start("[[site.route]]\nroot = 'www'\nproxy = '$APP'\ncompress = true");
    for (target, credentials, site, coding) in [
        ("/", "Cookie: a=1", "cross-site", None),
        ("/", "Authorization: Bearer a", "cross-site", None),
        ("/", "Cookie: a=1", "same-origin", Some("gzip")),
        ("/", "Accept: */*", "cross-site", Some("gzip")),
        ("/a.html", "Cookie: a=1", "cross-site", Some("gzip")),
    ] {
        let response = get(&server, target, &[GZIP, credentials, &format!("Sec-Fetch-Site: {site}")]);
        assert_eq!(response.header("content-encoding"), coding, "{target} {credentials} {site}");
    }
}

#[test]
fn the_app_gets_back_its_own_tag_in_conditions() {
    for own in ["\"1\"", "W/\"1\"", "\"a,W/b\"", "unquoted"] {
        let app = App::listen().answer(move |request| match request.header("if-none-match") {
            Some(tag) if tag == own => reply(304, &[&format!("ETag: {own}")], ""),
            _ => reply(200, &[HTML, &format!("ETag: {own}")], text(999)),
        });
        let server = Server::proxying(&app, "compress = true");
        let tag = get(&server, "/", &[GZIP]).header("etag").unwrap().to_owned();
        assert!(tag.starts_with("W/"), "{tag}");
        server.ask("PUT /", &[&format!("If-Match: W/\"other\", {tag}")], "new");
        assert_eq!(app.last_request().header("if-match").unwrap(), format!("W/\"other\", {own}"));
        let again = get(&server, "/", &[GZIP, &format!("If-None-Match: {tag}")]);
        assert_eq!((again.status, again.header("etag")), (304, Some(&*tag)));
    }
}

#[test]
fn an_apps_response_that_must_not_change_is_left_alone() {
    let cases: [(u16, &[&str]); 5] = [
        (200, &[HTML, "Content-Encoding: br"]),
        (200, &[HTML, "Cache-Control: public, No-Transform"]),
        (206, &[HTML, "Content-Range: bytes 0-998/2000"]),
        (200, &["Content-Type: application/grpc"]),
        (200, &[]),
    ];
    for (status, fields) in cases {
        let app = App::listen().answer(move |_| reply(status, fields, text(999)));
        assert_eq!(get(&Server::proxying(&app, "compress = true"), "/", &[GZIP]).body, text(999), "{fields:?}");
    }
}

#[test]
fn each_event_of_a_compressed_stream_can_be_decoded_as_it_arrives() {
    let app = App::listen();
    let server = Server::proxying(&app, "compress = true");
    for coding in CODINGS {
        let mut client = server.connect();
        client.send_request("GET /", &[&format!("Accept-Encoding: {coding}")], "");
        let mut upstream = app.accept();
        upstream.read_request();
        upstream.send(reply(200, &["Content-Type: text/event-stream", "Transfer-Encoding: chunked"], ""));
        assert_eq!(client.read_head().header("content-encoding"), Some(coding));
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        for event in [text(9), text(20_000), text(10)] {
            upstream.send(chunk(&event));
            sent.extend(event);
            let mut decoded = vec![0; sent.len()];
            while decoder(coding, &received).read_exact(&mut decoded).is_err() {
                received.extend(client.read_chunk().unwrap());
            }
            assert!(decoded == sent);
        }
    }
}

#[test]
fn when_memory_is_short_a_stream_is_sent_as_it_is() {
    let app = App::listen();
    let server = Server::proxying(&app, "compress = true\n[server]\nmax_buffer_memory = '32MiB'");
    let open = |content_type: &str| {
        let mut client = server.connect();
        client.send_request("GET /", &[GZIP], "");
        let mut upstream = app.accept();
        upstream.read_request();
        upstream.send(reply(200, &[content_type, "Transfer-Encoding: chunked"], ""));
        (client.read_head().header("content-encoding").is_some(), client, upstream)
    };
    // Each encoder is charged half a megabyte. Those of event streams may take a quarter of the memory, and all
    // encoders together half.
    let streams = ["Content-Type: text/event-stream", HTML].map(|kind| [(); 24].map(|()| open(kind)));
    assert_eq!(streams.each_ref().map(|kind| kind.iter().filter(|stream| stream.0).count()), [16, 16]);
}

#[test]
fn a_file_that_response_headers_mark_as_encoded_or_final_is_left_alone() {
    for header in ["Content-Encoding = 'gzip'", "Cache-Control = 'no-transform'"] {
        let setup = Setup::new().file("www/a.svgz", text(1000));
        let server = serving(setup, &format!("compress = true\nresponse_headers = {{ {header} }}"));
        assert!(accepting(&server, "/a.svgz", "br, gzip").body == text(1000), "{header}");
    }
}

#[test]
fn slow_downloads_keep_no_more_compressed_files_than_twice_the_cache() {
    let setup = (0..12).fold(Setup::new(), |setup, n| setup.file(&format!("www/{n}.txt"), noise(250_000)));
    let server = serving(setup, "compress = true\nmax_rate = 1000\n[server]\nfile_cache = { size = '1m' }");
    let download = |n| {
        let mut client = server.connect();
        client.send_request(&format!("GET /{n}.txt"), &[GZIP], "");
        (client.read_head().is_chunked(), client)
    };
    let downloads: Vec<_> = (0..12).map(download).collect();
    assert_eq!(downloads.iter().position(|(is_streamed, _)| *is_streamed), Some(9));
    drop(downloads);
    wait_until("files to be kept again", || !download(11).0);
}
