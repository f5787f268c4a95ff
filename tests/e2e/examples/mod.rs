//! The configs in `conf/examples`, over TLS, with their paths moved into the test's directory and scripted apps.

mod apps;

use std::{fs, path::Path};

use crate::harness::{ANN, App, Authority, Message, Server, Setup, TlsConn, basic, noise, reply};

struct Example {
    server: Server,
    authority: Authority,
}

impl Example {
    /// Starts the example `name`, with `apps` in place of its backend addresses. Each of `files` is written with its
    /// own name as content.
    #[track_caller]
    fn start(name: &str, mut setup: Setup, files: &[&str], apps: &[(&str, &App)]) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("conf/examples").join(name);
        let mut config = fs::read_to_string(path).unwrap().replace("[[site]]", "[[site]]\nlisten_tls = '$ADDR'\n");
        for (number, (address, app)) in apps.iter().enumerate() {
            config = config.replace(address, &format!("$APP{number}"));
            setup = setup.var(&format!("APP{number}"), app.address());
        }
        let config = ["/etc/turnpike/", "/srv/", "/run/"].iter().fold(config, |text, dir| text.replace(dir, "$DIR/"));
        let config = config + "\n[server]\ncache_dir = '$DIR/cache'\n";
        let authority = Authority::new("examples");
        let setup = setup.identity("site", &authority.issue(&["example.com", "*.example.com"]));
        let server = files.iter().fold(setup, |setup, name| setup.file(name, name)).start(&config);
        assert!(!server.error_log().contains("turnpike.toml:"), "it has a warning");
        Self { server, authority }
    }

    fn connect(&self, host: &str) -> TlsConn {
        self.authority.client().connect(&self.server.address(), host)
    }

    #[track_caller]
    fn ask(&self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        self.connect("example.com").ask(line, &[&["Host: example.com"], headers].concat(), body)
    }

    #[track_caller]
    fn get(&self, target: &str) -> Message {
        self.ask(&format!("GET {target}"), &[], "")
    }
}

fn with_php(name: &str, files: &[&str]) -> (App, Example) {
    let setup = Setup::new();
    fs::create_dir(setup.path("php")).unwrap();
    let fpm = App::listen_on(&setup.fill("unix:$DIR/php/php-fpm.sock")).echoing_cgi();
    (fpm, Example::start(name, setup, files, &[]))
}

#[test]
fn django_gets_what_is_no_static_file() {
    let setup = Setup::new();
    let app = App::listen_on(&setup.fill("unix:$DIR/app.sock")).saying("app");
    let site = Example::start(
        "django.toml",
        setup,
        &["app/staticfiles/a.css", "app/media/b.html", "app/media/b.html.gz"],
        &[],
    );
    assert_eq!(site.get("/static/a.css").text(), "app/staticfiles/a.css");
    assert_eq!(site.get("/media/b.html").header("content-security-policy"), Some("sandbox"));
    assert!(site.ask("GET /media/b.html", &["Accept-Encoding: gzip"], "").body == b"app/media/b.html");
    assert_eq!((site.get("/static/none").status, site.get("/admin/").text()), (404, "app"));
    assert_eq!(app.last_request().header("x-forwarded-proto"), Some("https"));
}

#[test]
fn wordpress_has_permalinks_runs_no_upload_and_slows_guessers() {
    let files = [
        "index.php",
        "xmlrpc.php",
        "wp-login.php",
        "wp-admin/index.php",
        "wp-content/uploads/a.php",
        "wp-content/uploads/a.png",
        "wp-content/debug.log",
        "wp-content/blogs.dir/2/files/a.php",
        "wp-content/plugins/a/Uploads/a.php",
    ];
    let files = files.map(|name| format!("wordpress/{name}"));
    let (_fpm, site) = with_php("wordpress.toml", &files.each_ref().map(String::as_str));
    let post = site.get("/2026/hello/");
    assert_eq!((post.param("SCRIPT_NAME"), post.param("HTTPS")), (Some("/index.php"), Some("on")));
    assert_eq!(post.header("cache-control"), None);
    assert_eq!(site.get("/wp-admin/").param("SCRIPT_NAME"), Some("/wp-admin/index.php"));
    let targets = ["/wp-content/uploads/a.png", "/wp-content/uploads/a.php", "/xmlrpc.php/x"];
    assert_eq!(targets.map(|target| site.get(target).status), [200, 404, 403]);
    for name in ["debug.log", "blogs.dir/2/files/a.php", "plugins/a/Uploads/a.php/x.png"] {
        assert_eq!(site.get(&format!("/wp-content/{name}")).status, 404, "{name}");
    }
    assert!(post.param("SERVER_SOFTWARE").unwrap().contains("nginx"));
    assert!((0..20).any(|_| site.ask("POST /wp-login.php/", &[], "pwd=guess").status == 429));
    assert_eq!(site.get("/wp-login.php").status, 200);
}

fn nextcloud(files: &[&str]) -> (App, Example) {
    let files: Vec<_> = ["index.php"].iter().chain(files).map(|name| format!("nextcloud/{name}")).collect();
    with_php("nextcloud.toml", &files.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
fn nextcloud_runs_its_entry_points_and_no_other_script() {
    let entry_points = [
        "apps/richdocumentscode/proxy.php",
        "custom_apps/richdocumentscode_arm64/proxy.php",
        "core/ajax/update.php",
        "cron.php",
        "ocs/v1.php",
        "ocs/v2.php",
        "ocs-provider/index.php",
        "public.php",
        "remote.php",
        "status.php",
        "updater/index.php",
    ];
    let others = ["apps/files/appinfo/routes.php", "ocs/providers.php", "version.php"];
    let (_fpm, site) = nextcloud(&[&entry_points[..], &others].concat());
    let script = |target: &str| site.get(&format!("/{target}")).param("SCRIPT_NAME").unwrap()[1..].to_owned();
    for name in entry_points {
        assert_eq!([script(name), script(&format!("{name}/a?b"))], [name; 2]);
    }
    assert_eq!([script("updater/"), script("ocs-provider/")], ["updater/index.php", "ocs-provider/index.php"]);
    for target in others.into_iter().chain(["apps/files/", "core/js/oc.js?v=1", "version.php/a.js", "ocm-provider/"]) {
        assert_eq!(script(target), "index.php", "{target}");
        assert_eq!(site.get(&format!("/{target}")).param("front_controller_active"), Some("true"));
    }
    // The rules that hide files must not catch Nextcloud's own URLs.
    for target in ["index.php/.well-known/webfinger", "index.php/apps/a/config", "apps/a/data/a.js", "settings/admin"] {
        assert_eq!(script(target), "index.php", "{target}");
    }
    assert_eq!(script("remote.php/dav/files/ann/config/package.json"), "remote.php");
    let stored = site.ask("PUT /remote.php/dav/files/ann/.notes%20a.php", &[], noise(300_000));
    assert!(stored.param("PATH_INFO") == Some("/dav/files/ann/.notes a.php") && stored.body == noise(300_000));
    let photo = site.get("/remote.php/dav/files/ann/a.png?v=1");
    assert_eq!((photo.param("SCRIPT_NAME"), photo.header("cache-control")), (Some("/remote.php"), None));
}

#[test]
fn nextcloud_redirects_clients_to_webdav_and_discovery() {
    let (_fpm, site) = nextcloud(&[".well-known/acme-challenge/token"]);
    for (line, headers, status, location) in [
        ("PROPFIND /.well-known/caldav", &[][..], 301, "/remote.php/dav/"),
        ("GET /.well-known/webfinger?a=b", &[], 301, "/index.php/.well-known/webfinger?a=b"),
        ("GET /.well-known/ocm", &[], 301, "/index.php/.well-known/ocm"),
        ("GET /remote/a?b", &[], 301, "/remote.php/remote/a?b"),
        ("OPTIONS /", &["User-Agent: DavClnt"], 302, "/remote.php/webdav/"),
        ("OPTIONS /?a", &["User-Agent: DavClnt"], 302, "/remote.php/webdav/?a"),
    ] {
        let response = site.ask(line, headers, "");
        assert_eq!((response.status, response.header("location")), (status, Some(location)), "{line}");
    }
    assert_eq!(
        ["token", "gone"].map(|name| site.get(&format!("/.well-known/acme-challenge/{name}")).status),
        [200, 404]
    );
}

#[test]
fn nextcloud_sends_its_assets_and_hides_its_data() {
    let private = ["data/ann/a.png", "config/a.json", "occ", "console.php", ".user.ini", "core/shipped.json"];
    let (_fpm, site) = nextcloud(&[&private[..], &["dist/a.mjs", "core/fonts/a.woff2"]].concat());
    for name in private {
        assert_eq!(site.get(&format!("//{name}")).status, 404, "{name}");
    }
    let module = site.get("/dist/a.mjs");
    assert!(module.header("content-type").unwrap().contains("javascript") && module.header("x-robots-tag").is_some());
    for (target, lifetime) in
        [("/dist/a.mjs", "15778463"), ("/dist/a.mjs?v=1", "15778463, immutable"), ("/core/fonts/a.woff2", "604800")]
    {
        assert_eq!(site.get(target).header("cache-control"), Some(&*format!("public, max-age={lifetime}")));
    }
}

#[test]
fn mastodon_caches_public_posts_and_no_timeline() {
    let rails = App::listen().answer(|request| match request.header("authorization") {
        None => reply(200, &["Cache-Control: max-age=180, public", "Vary: Authorization, Accept"], "post"),
        Some(token) => reply(200, &["Cache-Control: private, no-store"], token),
    });
    let files = ["mastodon/public/500.html"];
    let site = Example::start("mastodon.toml", Setup::new(), &files, &[("127.0.0.1:3000", &rails)]);
    assert_eq!([site.get("/@ann/1").text(), site.get("/@ann/1").text()], ["post"; 2]);
    assert_eq!(rails.requests().len(), 1);
    assert_eq!(site.ask("GET /@ann/1", &["Authorization: bob"], "").text(), "bob");
}

#[test]
fn mastodon_has_files_rails_and_streams() {
    let (rails, streaming) = (App::listen().saying("rails"), App::listen());
    let files = ["mastodon/public/500.html", "mastodon/public/sw.js", "mastodon/public/system/a.png"];
    let apps = [("127.0.0.1:3000", &rails), ("127.0.0.1:4000", &streaming)];
    let site = Example::start("mastodon.toml", Setup::new(), &files, &apps);
    assert_eq!([site.get("/sw.js").text(), site.get("/.well-known/webfinger").text()], [files[1], "rails"]);
    assert_eq!(site.get("/sw.js").header("cache-control"), Some("public, max-age=604800, must-revalidate"));
    assert_eq!([site.get("/packs/gone.js").status, site.get("/emojis/1").status], [404, 200]);
    assert!(site.get("/system/a.png").header("cache-control").unwrap().contains("immutable"));

    let (mut client, upgrade) = (site.connect("example.com"), ["Connection: upgrade", "Upgrade: websocket"]);
    client.send_request("GET /api/v1/streaming?stream=user", &["Host: example.com", upgrade[0], upgrade[1]], "");
    let mut stream = streaming.accept();
    stream.read_request();
    stream.send(reply(101, &upgrade, "toot"));
    assert_eq!(client.read_head().status, 101);
    client.expect("toot");

    drop(rails);
    assert_eq!(site.get("/home").text(), files[0]);
}

#[test]
fn each_app_under_a_sub_path_gets_the_path_that_it_expects() {
    let [grafana, jupyter, gitea] = [(); 3].map(|()| App::listen().answer(|request| reply(200, &[], &request.target)));
    let apps = [("127.0.0.1:3000", &grafana), ("127.0.0.1:8888", &jupyter), ("127.0.0.1:4000", &gitea)];
    let site = Example::start("sub-paths.toml", Setup::new(), &[], &apps);
    for (target, app, seen) in [
        ("/grafana/login", &grafana, "/grafana/login"),
        ("/jupyter/lab", &jupyter, "/jupyter/lab"),
        ("/git/ann/repo/src/branch/fix%2Fbug", &gitea, "/ann/repo/src/branch/fix%2Fbug"),
        ("/v2/", &gitea, "/v2/"),
    ] {
        assert_eq!((site.get(target).text(), &*app.last_request().target), (seen, seen));
    }
    assert_eq!(site.get("/github").status, 404);
}

#[test]
fn the_redirects_of_an_app_that_knows_its_sub_path_stay_as_they_are() {
    let gitea = App::listen().answer(|request| {
        let location = request.target.split_once('?').unwrap().1;
        reply(303, &[&format!("Location: {location}")], "")
    });
    let site = Example::start("sub-paths.toml", Setup::new(), &[], &[("127.0.0.1:4000", &gitea)]);
    for location in ["/git/user/login", "/git/", "https://example.com/git/user/login"] {
        assert_eq!(site.get(&format!("/git/explore?{location}")).header("location"), Some(location));
    }
}

#[test]
fn the_registry_lets_readers_pull_and_writers_push() {
    let registry = App::listen().saying("ok");
    let setup = Setup::new().file("readers", format!("{ANN}\njo{ANN}")).file("writers", ANN);
    let site = Example::start("registry.toml", setup, &[], &[("127.0.0.1:5000", &registry)]);
    let challenge = site.get("/v2/");
    assert_eq!((challenge.status, challenge.header("docker-distribution-api-version")), (401, Some("registry/2.0")));
    let status = |line, user, body: &[u8]| site.ask(line, &[&basic(user, "secret")], body).status;
    assert_eq!([status("GET /v2/", "joann", b""), status("PATCH /v2/a/blobs/uploads/1", "joann", b"")], [200, 401]);
    assert_eq!(status("PATCH /v2/a/blobs/uploads/1", "ann", &noise(1 << 20)), 200);
    let pushed = registry.last_request();
    assert!(pushed.body == noise(1 << 20) && pushed.header("authorization").is_none());
}

#[test]
fn apps_behind_a_login_learn_the_user() {
    let service = |status, refusal: &'static [&str], name: &'static str| {
        App::listen().answer(move |request| match request.header("cookie") {
            Some(_) => reply(202, &[&format!("{name}: ann")], ""),
            None => reply(status, refusal, &request.target),
        })
    };
    let oauth2_proxy = service(401, &[], "X-Auth-Request-User");
    let authelia = service(302, &["Location: https://login.example.com/"], "Remote-User");
    let app = App::listen().saying("ok");
    let apps = [
        ("127.0.0.1:4180", &oauth2_proxy),
        ("127.0.0.1:9091", &authelia),
        ("127.0.0.1:3000", &app),
        ("127.0.0.1:4000", &app),
    ];
    let site = Example::start("forward-auth.toml", Setup::new(), &[], &apps);
    assert_eq!(site.get("/a").header("location"), Some("/oauth2/start?rd=/a"));
    let sign_in = site.get("/a?b=1&c=2");
    assert_eq!(sign_in.header("location").unwrap().matches('&').count(), 0, "the query must stay in `rd`");
    assert_eq!(site.get("/oauth2/start").text(), "/oauth2/start");
    site.ask("GET /a", &["Cookie: s=1"], "");
    assert_eq!(app.last_request().header("x-auth-request-user"), Some("ann"));

    let mut wiki = site.connect("wiki.example.com");
    assert_eq!(
        wiki.ask("GET /", &["Host: wiki.example.com"], "").header("location"),
        Some("https://login.example.com/")
    );
    wiki.ask("GET /", &["Host: wiki.example.com", "Cookie: s=1"], "");
    assert_eq!(app.last_request().header("remote-user"), Some("ann"));

    site.connect("login.example.com").ask("GET /a?b", &["Host: login.example.com", "X-Forwarded-URI: /other"], "");
    let portal = authelia.last_request();
    let told = ["proto", "host", "uri"].map(|name| portal.header(&format!("x-forwarded-{name}")));
    assert_eq!(told, ["https", "login.example.com", "/a?b"].map(Some));
}
