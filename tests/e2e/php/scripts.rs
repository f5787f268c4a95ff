//! Which script runs, which variables it gets, and that no script's source is ever sent.

use super::{SOURCE, site};
use crate::harness::{App, Server, Setup, basic};

/// Asserts for each target which script runs, and which PATH_INFO it gets.
#[track_caller]
fn assert_runs(server: &Server, cases: &[(&str, &str, Option<&str>)]) {
    for &(target, script, path_info) in cases {
        let response = server.get(target);
        let file = server.fill(&format!("$DIR/www{script}"));
        assert_eq!(
            (response.param("SCRIPT_FILENAME"), response.param("PATH_INFO")),
            (Some(&*file), path_info),
            "{target}"
        );
    }
}

#[test]
fn a_path_leads_to_its_script_its_file_or_the_front_controller() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "");
    assert_runs(
        &server,
        &[
            ("/", "/index.php", None),
            ("/a.php?b", "/a.php", None),
            ("//%61.php/x%20y/.z/c.php", "/a.php", Some("/x y/.z/c.php")),
            ("/a.php/x%0Ay", "/a.php", Some("/x\\ny")),
            ("/dir.php/b.php/", "/dir.php/b.php", Some("/")),
            ("/admin/", "/admin/index.php", None),
            ("/pretty/link", "/index.php", None),
            ("/lib/", "/index.php", None),
            ("/missing.php", "/index.php", None),
            ("/photo.jpg/x.php", "/index.php", None),
            ("/.git/c.php", "/index.php", None),
        ],
    );
    assert_eq!([server.get("/photo.jpg").text(), server.get("/docs/").text()], ["photo", "docs"]);
    let response = server.get("//admin?a");
    assert_eq!((response.status, response.header("location")), (308, Some("/admin/?a")));
}

#[test]
fn index_may_name_a_script() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "index = ['index.html', 'db.php']");
    assert_runs(&server, &[("/lib/", "/lib/db.php", None), ("/admin/", "/admin/index.php", None)]);
    assert_eq!(server.get("/docs/").text(), "docs");
}

#[test]
fn entry_points_narrow_what_runs() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "entry_points = ['/admin', '/li']");
    let others = ["/a.php", "/lib/db.php", "/lib/db.php/x"].map(|target| (target, "/index.php", None));
    assert_runs(&server, &others);
    assert_runs(&server, &[("/admin/", "/admin/index.php", None), ("/index.php/x", "/index.php", Some("/x"))]);
}

#[test]
fn a_script_in_an_upload_directory_runs_only_if_entry_points_names_it() {
    let app = App::listen().echoing_cgi();
    let scripts =
        ["/uploads/a.php", "/admin/Upload/2026/a.php", "/uploads/index.php", "/upload.php", "/uploader/a.php"];
    for (keys, running) in [
        ("", &scripts[3..]),
        ("hide = false", &scripts[3..]),
        ("entry_points = '/admin'", &[]),
        ("entry_points = ['/', '/admin/Upload']", &[scripts[1], scripts[3], scripts[4]]),
        ("entry_points = '/uploads/a.php'", &scripts[..1]),
    ] {
        let server = site(&app, keys);
        for script in scripts {
            server.write(&format!("www{script}"), SOURCE);
            let expected = if running.contains(&script) { script } else { "/index.php" };
            assert_runs(&server, &[(script, expected, None)]);
        }
    }
    let server = site(&app, "");
    server.write("www/uploads/index.php", SOURCE);
    server.write("www/uploads/a.txt", "text");
    assert_runs(&server, &["/uploads/", "/%75ploads/index.php/x"].map(|target| (target, "/index.php", None)));
    assert_eq!(server.get("/uploads/a.txt").text(), "text");
    server.wait_error("www/uploads/index.php does not run");
}

#[test]
fn without_a_front_controller_the_rest_gets_404() {
    let app = App::listen();
    for keys in ["front_controller = false", "front_controller = '/missing.php'"] {
        assert_eq!(site(&app, keys).get("/pretty/link").status, 404);
    }
    assert!(app.try_accept().is_none());
}

#[test]
fn a_script_is_told_of_its_request() {
    let app = App::listen().echoing_cgi();
    let keys = "php_params = { APP = '{method}', SERVER_SOFTWARE = 'other' }\nrequest_headers = { X_Own = '1' }";
    let server = site(&app, keys);
    let headers =
        ["Host: App.test:81", "Content-Type: a/b", "Cookie: a=1", "Cookie: b=2", "X-A: 1", "x-a: 2", &basic("a", "b")];
    let response = server.ask("POST /a.php/%62?c=%20", &headers, "body");
    for (name, value) in [
        ("REQUEST_METHOD", "POST"),
        ("REQUEST_URI", "/a.php/%62?c=%20"),
        ("QUERY_STRING", "c=%20"),
        ("SCRIPT_NAME", "/a.php"),
        ("DOCUMENT_ROOT", &server.fill("$DIR/www")),
        ("SERVER_NAME", "app.test"),
        ("SERVER_PORT", "81"),
        ("SERVER_PROTOCOL", "HTTP/1.1"),
        ("REMOTE_ADDR", "127.0.0.1"),
        ("CONTENT_TYPE", "a/b"),
        ("CONTENT_LENGTH", "4"),
        ("HTTP_HOST", "App.test:81"),
        ("HTTP_COOKIE", "a=1; b=2"),
        ("HTTP_X_A", "1, 2"),
        ("HTTP_X_OWN", "1"),
        ("HTTP_AUTHORIZATION", "Basic YTpi"),
        ("APP", "POST"),
        ("SERVER_SOFTWARE", "other"),
    ] {
        assert_eq!(response.param(name), Some(value), "{name}");
    }
    assert_eq!((response.param("HTTPS"), response.param("REMOTE_USER")), (None, None));
}

#[test]
fn a_script_is_told_both_ends_of_the_connection() {
    let app = App::listen().echoing_cgi();
    let server = Setup::new()
        .file("www/index.php", SOURCE)
        .var("APP", app.address())
        .start("[server]\ntrusted_proxies = '127.0.0.1'\n[[site.route]]\nroot = 'www'\nphp = '$APP'");
    let mut conn = server.connect();
    let (direct, relayed) = (conn.get("/"), conn.ask("GET /", &["X-Forwarded-For: 192.0.2.7"], ""));
    let port = conn.into_stream().local_addr().unwrap().as_socket().unwrap().port().to_string();
    assert_eq!((direct.param("SERVER_ADDR"), direct.param("REMOTE_PORT")), (Some("127.0.0.1"), Some(&*port)));
    assert_eq!((relayed.param("SERVER_ADDR"), relayed.param("REMOTE_PORT")), (Some("127.0.0.1"), None));
}

#[test]
fn a_client_cannot_set_a_variable_that_is_not_its_own() {
    let app = App::listen().echoing_cgi();
    let forged = ["Proxy", "X_Real_IP", "X.Real.IP", "X-Real-IP", "X_Token", "Content_Type", "X-Original-URL"];
    let forged = forged.map(|name| format!("{name}: forged"));
    let response = site(&app, "").ask("GET /", &forged.each_ref().map(String::as_str), "");
    assert!(response.param("HTTP_X_REAL_IP") == Some("127.0.0.1") && !response.head.contains("forged"), "{response:?}");
}

#[test]
fn an_app_under_a_prefix_sees_where_it_is_mounted() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "prefix = '/blog'\nstrip_prefix = true");
    for (target, name) in
        [("/blog/", "/blog/index.php"), ("/blog/x/y", "/blog/index.php"), ("/blog/a.php/x", "/blog/a.php")]
    {
        let response = server.get(target);
        assert_eq!((response.param("SCRIPT_NAME"), response.param("REQUEST_URI")), (Some(name), Some(target)));
    }
    assert_eq!(server.get("/blog").header("location"), Some("/blog/"));
}

#[test]
fn path_info_does_not_get_a_script_past_its_route() {
    let app = App::listen().echoing_cgi();
    let server =
        Setup::new().file("www/login.php", SOURCE).file("www/up/x.php", SOURCE).var("APP", app.address()).start(
            "[[site.route]]\npath = '/login.php'\nrespond = 403
         [[site.route]]\nprefix = '/up'\next = 'php'\nrespond = 403
         [[site.route]]\nroot = 'www'\nphp = '$APP'",
        );
    for target in ["/login.php", "/login.php/", "/login.php%2Fx", "/up/x.php", "/up/x.php/a.jpg"] {
        assert_eq!(server.get(target).status, 403, "{target}");
    }
}

#[test]
fn source_is_never_sent_on_any_route_of_the_site() {
    let app = App::listen().echoing_cgi();
    let names = ["a.php", "b.PHP", "a.php.gz", "a.php.br", "a.php~", "a.php.bak", "c.phtml", "d.php5", "e.inc"];
    let setup = names.iter().fold(Setup::new(), |setup, name| setup.file(&format!("www/{name}"), SOURCE));
    let server = setup.file("www/php.js", "js").file("www/sub/index.php", SOURCE).var("APP", app.address()).start(
        "[defaults]\nlisting = true\nindex = 'index.php'
         [[site.route]]\nprefix = '/static'\nstrip_prefix = true\nroot = 'www'\nfallback = '/a.php'
         [[site.route]]\nroot = 'www'\nphp = '$APP'\nentry_points = '/none'",
    );
    for prefix in ["", "/static"] {
        for rest in names.iter().chain(&["a%2Eph%70", "a.php/", "a.php/.", "a.php%2F", "sub/", "missing"]) {
            let response = server.ask(&format!("GET {prefix}/{rest}"), &["Accept-Encoding: gzip, br"], "");
            assert!(!response.text().contains("secret"), "{prefix}/{rest}");
        }
        let listing = server.get(&format!("{prefix}/"));
        assert!(listing.text().contains("php.js") && !names.iter().any(|name| listing.text().contains(name)));
        assert_eq!(server.get(&format!("{prefix}/php.js")).text(), "js");
    }
}

#[test]
fn a_page_that_index_lists_first_takes_precedence_over_a_script() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "index = ['page.html', 'index.php']");
    server.write("www/admin/page.html", "page");
    assert_eq!(server.get("/admin/").text(), "page");
    assert_runs(&server, &[("/", "/index.php", None)]);
}

#[test]
fn try_files_without_an_index_leaves_directories_to_the_front_controller() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "try_files = '{path}'\nindex = false");
    assert_runs(&server, &["/admin", "/admin/", "/docs/"].map(|target| (target, "/index.php", None)));
}

#[test]
fn without_php_index_a_directory_runs_only_the_scripts_that_index_lists() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "index = 'db.php'\nphp_index = false\nfront_controller = '/a.php'");
    assert_runs(&server, &[("/lib/", "/lib/db.php", None), ("/admin/", "/a.php", None)]);
}

#[test]
fn a_guard_on_an_index_script_that_may_not_run_covers_its_directory() {
    let app = App::listen().echoing_cgi();
    let php = "root = 'www'\nphp = '$APP'\nentry_points = '/index.php'";
    for rest in [
        php.into(),
        "root = 'www'\nlisting = true".into(),
        format!("root = 'www'\ntry_next = true\n[[site.route]]\nindex = false\ntry_files = '{{path}}'\n{php}"),
    ] {
        let setup =
            Setup::new().file("www/index.php", SOURCE).file("www/admin/index.php", SOURCE).file("www/lib/a", "");
        let server = setup.var("APP", app.address()).start(&format!(
            "[[site.route]]\nregex = '^/.+/.*\\.php$'\nrespond = 403\n[[site.route]]\nindex = 'index.php'\n{rest}"
        ));
        assert_eq!([server.get("/admin/").status, server.get("/lib/").status], [403, 200], "{rest}");
    }
}
