//! How a path maps to a file, and the response when there is no such file.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
        net::UnixListener,
    },
};

use nix::{
    sys::stat::Mode,
    unistd::{geteuid, mkfifo},
};

use super::{assert_statuses, get, serving};
use crate::harness::*;

#[test]
fn files_of_every_size_arrive_whole_and_head_gives_their_length() {
    let lengths = [0, 1, 8 << 10, 64 << 10, (64 << 10) + 1, (512 << 10) + 1, (5 << 20) + 7];
    for cache in ["", "[server]\nfile_cache = false"] {
        let server = serving(Setup::new(), cache);
        let mut client = server.connect();
        for length in lengths {
            server.write(&format!("www/{length}"), noise(length));
            for _ in 0..2 {
                assert!(client.get(&format!("/{length}")).body == noise(length), "{length}");
                let head = client.ask(&format!("HEAD /{length}"), &[], "");
                assert_eq!(head.header("content-length"), Some(&*length.to_string()));
            }
        }
    }
}

#[test]
fn a_path_is_decoded_once_and_a_plus_is_no_space() {
    let setup = ["a+b", "c d", "%41", "größe", "q?", "b\\c"]
        .iter()
        .fold(Setup::new(), |setup, name| setup.file(&format!("www/{name}"), name));
    fs::write(setup.path("www").join(OsStr::from_bytes(b"\xff")), "").unwrap();
    let server = serving(setup.file("secret", ""), "");
    for target in ["/a+b", "/a%2Bb", "/c%20d", "/%2541", "/gr%C3%B6%C3%9Fe", "/q%3F", "/b%5Cc", "/%FF", "//x/../a+b?x"]
    {
        assert_eq!(server.get(target).status, 200, "{target}");
    }
    assert_statuses(&server, &[("/c+d", 404), ("/%41", 404), ("/a+b/", 404), ("/a+b/c", 404), ("/A+B", 404)]);
    assert_statuses(&server, &[(&format!("/{}", "n".repeat(300)), 404), (&"/n".repeat(3000), 404)]);
    assert_statuses(&server, &[("/../secret", 400), ("/%2e%2e/secret", 400), ("/..%2fsecret", 400)]);
}

#[test]
fn the_type_follows_the_extension_in_any_case() {
    let server = serving(Setup::new(), "mime_types = { note = 'text/x-note', png = 'image/x-own' }");
    for (name, expected) in [
        ("a.HTML", "text/html; charset=utf-8"),
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("a.js.map", "application/json"),
        ("a.wasm", "application/wasm"),
        ("a.svg", "image/svg+xml"),
        ("a.woff2", "font/woff2"),
        ("a.webmanifest", "application/manifest+json"),
        ("a.ts", "video/mp2t"),
        ("a.tar.gz", "application/gzip"),
        ("a.Note", "text/x-note"),
        ("a.png", "image/x-own"),
        ("b.html/html", "application/octet-stream"),
    ] {
        server.write(&format!("www/{name}"), "x");
        assert_eq!(server.get(&format!("/{name}")).header("content-type"), Some(expected), "{name}");
    }
}

#[test]
fn a_directory_is_answered_by_its_first_index() {
    let setup =
        Setup::new().file("www/a/one", "1").file("www/a/two", "2").file("www/b/two", "2").file("www/b/one/x", "");
    let server = serving(setup.file("www/none/x", ""), "index = ['one', 'two']");
    assert_eq!((server.get("/a/").text(), server.get("/b/").text()), ("1", "2"));
    assert_statuses(&server, &[("/none/", 404), ("/none", 404), ("/", 404), ("/gone/", 404)]);
}

#[test]
fn a_directory_without_its_slash_redirects_on_the_same_host() {
    let setup =
        Setup::new().file("www/dir/index.html", "").file("www/\\evil/index.html", "").file("www/a b/index.html", "");
    let server = serving(setup, "");
    for (target, location) in [
        ("/dir?x=1", "/dir/?x=1"),
        ("//dir", "/dir/"),
        ("/\\evil", "/%5Cevil/"),
        ("//other/../dir", "/dir/"),
        ("/a%20b", "/a%20b/"),
    ] {
        let response = server.get(target);
        assert_eq!((response.status, response.header("location")), (308, Some(location)), "{target}");
        assert_eq!(server.get(location).status, 200);
    }
}

#[test]
fn a_redirect_keeps_a_stripped_prefix_and_a_rewrite_makes_no_loop() {
    let setup = Setup::new().file("www/index.html", "top").file("www/dir/index.html", "dir");
    let server = serving(setup, "prefix = '/s'\nstrip_prefix = true\n[[site.route]]\nroot = 'www'\nrewrite = '/dir'");
    assert_eq!(server.get("/s").header("location"), Some("/s/"));
    assert_eq!(server.get("/s/dir").header("location"), Some("/s/dir/"));
    assert_eq!((server.get("/s/").text(), server.get("/other/").text()), ("top", "dir"));
}

#[test]
fn the_fallback_answers_for_what_is_missing_and_says_no_cache() {
    let setup = Setup::new().file("www/index.html", "app").file("www/dir/x", "x").file("www/.env", "");
    let server = serving(setup, "fallback = '/index.html'\ncache_control = 'max-age=9'");
    for target in
        ["/deep/link", "/", "/dir", "/dir/", "/users/jane.doe", "/u/a@example.com", "/v1.2", "/a.js/b", "/a.html"]
    {
        let (response, cache_control) = (server.get(target), if target == "/" { "max-age=9" } else { "no-cache" });
        assert_eq!((response.text(), response.all("cache-control")), ("app", vec![cache_control]), "{target}");
    }
    let hidden = server.get("/.env");
    assert_eq!((hidden.status, hidden.header("cache-control")), (404, Some("no-store")));
    fs::remove_file(server.path("www/index.html")).unwrap();
    wait_until("the fallback to be missed", || server.get("/deep").status == 404);
}

#[test]
fn a_page_stands_in_for_a_missing_asset_only_if_the_client_asks_for_a_page() {
    let setup = Setup::new().file("www/index.html", "app").file("www/anyone.png", "png");
    let avatars = "prefix = '/avatars'\nfallback = '/anyone.png'";
    let server = serving(setup, &format!("{avatars}\n[[site.route]]\nroot = 'www'\nfallback = '/index.html'"));
    let assets = "/assets/gone.js /a.CSS?v=1 /a.js.map /favicon.ico /a.woff2 /robots.txt /a.wasm /a.glb /a.deb /a.7z \
                  /.well-known/openid-configuration /.well-known/acme-challenge/token";
    for target in assets.split(' ') {
        for accept in ["Accept: */*", "Accept: text/css,*/*;q=0.1", "Accept: text/html;q=0"] {
            assert_eq!(get(&server, target, &[accept]).status, 404, "{target}");
        }
    }
    let page = get(&server, "/blob/main.js", &["Accept: text/html,application/xml;q=0.9,*/*;q=0.8"]);
    assert!(page.text() == "app" && page.all("vary").contains(&"Accept"), "{page:?}");
    assert_eq!(server.get("/avatars/gone.png").text(), "png");
}

#[test]
fn only_a_format_that_clients_must_unpack_is_sent_with_a_coding() {
    let server = serving(Setup::new().file("www/a.svgz.br", "br"), "compress = true");
    for (name, media_type, coding) in [
        ("a.svgz", "image/svg+xml", vec!["gzip"]),
        ("a.tar.gz", "application/gzip", vec![]),
        ("a.tgz", "application/gzip", vec![]),
        ("a.json.gz", "application/gzip", vec![]),
        ("a.css.zst", "application/zstd", vec![]),
        ("a.js.br", "application/octet-stream", vec![]),
    ] {
        server.write(&format!("www/{name}"), [b'x'; 999]);
        for accepted in ["Accept-Encoding: gzip, br, zstd", "Accept-Encoding: identity"] {
            let response = get(&server, &format!("/{name}"), &[accepted]);
            assert_eq!(
                (response.header("content-type"), response.all("content-encoding")),
                (Some(media_type), coding.clone())
            );
            assert_eq!(response.body, [b'x'; 999], "{name}");
        }
    }
}

#[test]
fn with_a_proxy_the_app_gets_all_that_is_not_a_file_to_read() {
    let app = App::listen().saying("app");
    let setup = Setup::new().var("APP", app.address()).file("www/dir/a", "file").file("www/.env", "secret");
    let server = serving(setup, "proxy = '$APP'\ncache_control = 'max-age=9'");
    assert_eq!(server.get("/dir/a").text(), "file");
    for line in ["GET /", "GET /dir", "GET /dir/", "GET /b", "GET /.env", "POST /dir/a"] {
        let response = server.ask(line, &[], "");
        assert_eq!((response.text(), response.header("cache-control")), ("app", None), "{line}");
    }
}

#[test]
fn other_methods_get_405() {
    let server = serving(Setup::new().file("www/a", ""), "fallback = '/a'");
    for line in ["POST /a", "PUT /b", "DELETE /a", "OPTIONS /"] {
        let response = server.ask(line, &[], "body");
        assert_eq!((response.status, response.header("allow")), (405, Some("GET, HEAD")), "{line}");
    }
}

#[test]
fn dotfiles_are_hidden_but_for_well_known() {
    let hidden = ["/.env", "/.git/config", "/a/.b", "/.well-known/.c", "/a/.well-known/d", "/.well-knowns/e"];
    for (setting, status) in [("", 404), ("dotfiles = true", 200)] {
        let setup = hidden.iter().fold(Setup::new(), |setup, path| setup.file(&format!("www{path}"), ""));
        let server = serving(setup.file("www/.well-known/f", ""), setting);
        assert_statuses(&server, &hidden.map(|path| (path, status)));
        assert_statuses(&server, &[("/%2eenv", status), ("/.well-known/f", 200)]);
    }
}

#[test]
fn symlinks_inside_refuses_only_those_that_lead_out() {
    let setup = Setup::new().file("release/dir/a", "").file("outside/b", "").file("release/c.css", "plain");
    symlink("release", setup.path("www")).unwrap();
    let links = [
        ("relative", "dir/a".into()),
        ("absolute", setup.path("www/dir/a")),
        ("round", "../release/dir/a".into()),
        ("out", "../outside/b".into()),
        ("outdir", setup.path("outside")),
        ("c.css.gz", "../outside/b".into()),
        ("loop", "loop".into()),
    ];
    links.iter().for_each(|(name, target)| symlink(target, setup.path("www").join(name)).unwrap());
    let inside = "prefix = '/in'\nstrip_prefix = true\nsymlinks = 'inside'\nlisting = true";
    let server = serving(setup, &format!("{inside}\n[[site.route]]\nroot = 'www'"));
    assert_statuses(&server, &[("/out", 200), ("/outdir/b", 200), ("/loop", 404)]);
    assert_statuses(&server, &[("/in/relative", 200), ("/in/absolute", 200), ("/in/round", 200)]);
    assert_statuses(&server, &[("/in/out", 404), ("/in/outdir/b", 404), ("/in/outdir/", 404), ("/in/loop", 404)]);
    assert_eq!(get(&server, "/in/c.css", &["Accept-Encoding: gzip"]).text(), "plain");
    let listing = server.get("/in/");
    assert!(listing.text().contains(">absolute<") && !listing.text().contains(">out"), "{listing:?}");
}

#[test]
fn what_is_not_a_regular_file_is_missing() {
    let server = serving(Setup::new().file("www/a.css", "plain"), "");
    for name in ["www/fifo", "www/index.html", "www/a.css.gz"] {
        mkfifo(&server.path(name), Mode::from_bits_truncate(0o666)).unwrap();
    }
    symlink("/dev/zero", server.path("www/device")).unwrap();
    let _socket = UnixListener::bind(server.path("www/socket")).unwrap();
    assert_statuses(&server, &[("/fifo", 404), ("/device", 404), ("/socket", 404), ("/", 404)]);
    assert_eq!(get(&server, "/a.css", &["Accept-Encoding: gzip"]).text(), "plain");
}

#[test]
fn an_unreadable_file_gets_403_and_a_log_line_even_if_it_was_cached() {
    let user = if geteuid().is_root() { "user = 'nobody'" } else { "" };
    let server = serving(Setup::new().file("www/a", "").file("www/dir/b", ""), &format!("[server]\n{user}"));
    assert_eq!(server.get("/a").status, 200);
    for (name, target) in [("www/a", "/a"), ("www/dir", "/dir/b")] {
        fs::set_permissions(server.path(name), Permissions::from_mode(0o000)).unwrap();
        wait_until("the refusal", || server.get(target).status == 403);
        assert!(server.wait_error(&format!("www{target}")).contains("Permission denied"));
        fs::set_permissions(server.path(name), Permissions::from_mode(0o755)).unwrap();
    }
}
