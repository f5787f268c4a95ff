//! The examples for GitLab, PeerTube, Puma, Home Assistant and Laravel.

use super::{Example, with_php};
use crate::harness::{App, Setup, chunk, noise, reply};

impl Example {
    /// Asserts that the app gets the start of a body with this length while the client has yet to send the rest.
    #[track_caller]
    fn assert_streams(&self, line: &str, length: u64, app: &App) {
        let mut client = self.connect("example.com");
        client.send(format!("{line} HTTP/1.1\r\nHost: example.com\r\nContent-Length: {length}\r\n\r\nstart"));
        let mut upstream = app.accept();
        upstream.read_head();
        upstream.expect("start");
    }

    #[track_caller]
    fn assert_passes_websocket(&self, target: &str, app: &App) {
        let (mut client, upgrade) = (self.connect("example.com"), ["Connection: upgrade", "Upgrade: websocket"]);
        client.send_request(&format!("GET {target}"), &[&["Host: example.com"], &upgrade[..]].concat(), "");
        let mut upstream = app.accept();
        assert_eq!(upstream.read_head().header("upgrade"), Some("websocket"));
        upstream.send("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhello");
        assert_eq!(client.read_head().status, 101);
        client.expect("hello");
    }
}

#[test]
fn gitlab_gets_pushes_as_they_arrive_and_its_tokens_stay_out_of_the_log() {
    let setup = Setup::new();
    let workhorse = App::listen_on(&setup.fill("unix:$DIR/gitlab-workhorse.sock"));
    let site = Example::start("gitlab.toml", setup, &["gitlab/public/502.html"], &[]);
    site.assert_streams("POST /group/app.git/git-receive-pack", 1 << 30, &workhorse);
    site.assert_passes_websocket("/-/cable", &workhorse);

    let mut client = site.connect("example.com");
    client.send_request("GET /api/v4/projects/a%2Fb?private_token=hush", &["Host: example.com"], "");
    let mut upstream = workhorse.accept();
    let head = upstream.read_head();
    assert_eq!(
        (&*head.target, head.header("x-forwarded-ssl")),
        ("/api/v4/projects/a%2Fb?private_token=hush", Some("on"))
    );
    upstream.send(reply(200, &["Connection: close"], "[]"));
    assert_eq!(client.read_response().text(), "[]");
    assert!(!site.server.wait_access("/api/v4/projects").contains("hush"));
    drop(workhorse);
    assert_eq!(site.get("/").text(), "gitlab/public/502.html");
}

#[test]
fn peertube_has_public_videos_served_from_disk_and_checks_private_ones() {
    let files = [
        "peertube/storage/client-overrides/logo.svg",
        "peertube/peertube-latest/client/dist/logo.svg",
        "peertube/peertube-latest/client/dist/main.js",
        "peertube/storage/web-videos/a.mp4",
        "peertube/storage/web-videos/private/b.mp4",
        "peertube/storage/streaming-playlists/hls/private/c/0.ts",
        "peertube/storage/logs/peertube.log",
    ];
    let app = App::listen().answer(|request| reply(200, &[], &request.target));
    let site = Example::start("peertube.toml", Setup::new(), &files, &[("127.0.0.1:9000", &app)]);
    assert_eq!([site.get("/client/logo.svg").text(), site.get("/client/main.js").text()], [files[0], files[2]]);
    let part = site.ask("GET /static/web-videos/a.mp4", &["Range: bytes=0-7"], "");
    assert_eq!((part.status, part.text(), part.header("access-control-allow-origin")), (206, "peertube", Some("*")));
    let private = ["web-videos/private/b.mp4", "web-videos//private%2Fb.mp4", "streaming-playlists/hls/private/c/0.ts"];
    for target in private.iter().chain(&["logs/peertube.log", "web-videos/none.mp4"]).map(|it| format!("/static/{it}"))
    {
        assert_eq!(site.get(&target).text(), target);
    }
    for (path, status) in [("videos/upload-resumable", 200), ("videos/upload", 200), ("users/me/avatar/pick", 200)] {
        assert_eq!(site.ask(&format!("POST /api/v1/{path}"), &[], noise(200_000)).status, status, "{path}");
    }
    assert_eq!(site.ask("POST /inbox", &[], noise(110_000)).status, 413);
}

#[test]
fn puma_gets_what_is_no_file_or_cached_page_and_may_have_a_file_sent() {
    let setup = Setup::new();
    let puma = App::listen_on(&setup.fill("unix:$DIR/puma.sock")).answer(|request| match &*request.target {
        "/download" => reply(200, &["X-Accel-Redirect: /storage/a.pdf"], ""),
        "/crash" => reply(500, &[], "trace"),
        _ => [&b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"[..], &chunk("rails"), b"0\r\n\r\n"].concat(),
    });
    let files = ["app/public/500.html", "app/public/about.html", "app/public/assets/a-1.css", "app/storage/a.pdf"];
    let site = Example::start("puma.toml", setup, &files, &[]);
    let targets = ["/crash", "/about", "/assets/a-1.css", "/download"];
    assert_eq!(targets.map(|target| site.get(target).text().to_owned()), files);
    assert_eq!((site.get("/assets/none.css").status, site.get("/storage/a.pdf").text()), (404, "rails"));
    assert_eq!(site.ask("POST /about", &["X-Accel-Mapping: /=/storage/"], "").text(), "rails");
    assert!(puma.last_request().all("x-accel-mapping").concat().ends_with("/app/storage/=/storage/"));
}

#[test]
fn home_assistant_has_its_websocket_takes_backups_and_slows_guessers() {
    let home = App::listen();
    let site = Example::start("home-assistant.toml", Setup::new(), &[], &[("127.0.0.1:8123", &home)]);
    site.assert_passes_websocket("/api/websocket", &home);
    site.assert_streams("POST /api/backup/upload", 5 << 30, &home);
    let home = home.saying("ok");
    assert!((0..20).any(|_| site.ask("POST /auth/login_flow/1", &[], "{}").status == 429));
    assert_eq!((site.get("/").text(), home.last_request().header("x-forwarded-for")), ("ok", Some("127.0.0.1")));
}

#[test]
fn laravel_runs_only_its_front_controller() {
    let files = ["index.php", "info.php", ".env", "build/assets/a-1.js", "storage/a.html", "storage/a.php"];
    let files = files.map(|name| format!("laravel/current/public/{name}"));
    let (_fpm, site) = with_php("laravel.toml", &files.each_ref().map(String::as_str));
    for target in ["/", "/posts/1?page=2", "/info.php", "/.env", "/storage/a.php", "/storage/temporary"] {
        let response = site.get(target);
        assert_eq!((response.param("SCRIPT_NAME"), response.param("REQUEST_URI")), (Some("/index.php"), Some(target)));
    }
    assert!(site.get("/build/assets/a-1.js").header("cache-control").unwrap().contains("immutable"));
    let upload = site.get("/storage/a.html");
    assert_eq!(
        ["content-security-policy", "x-frame-options"].map(|it| upload.all(it).concat()),
        ["sandbox", "SAMEORIGIN"]
    );
}
