//! The script path that is sent to php-fpm.

use std::{fs, os::unix::fs::symlink};

use super::{SOURCE, site};
use crate::harness::{App, Server, Setup};

/// Returns `DOCUMENT_ROOT` and `SCRIPT_FILENAME`, with the test's directory written as `~`.
fn paths(server: &Server, target: &str) -> [String; 2] {
    let response = server.get(target);
    ["DOCUMENT_ROOT", "SCRIPT_FILENAME"].map(|name| response.param(name).unwrap().replace(&server.fill("$DIR"), "~"))
}

#[test]
fn links_in_the_root_are_resolved_for_each_request() {
    let app = App::listen().echoing_cgi();
    let setup = Setup::new().var("APP", app.address()).file("current/public/index.php", SOURCE);
    let server =
        setup.file("2/public/index.php", SOURCE).start("[[site.route]]\nroot = 'current/public'\nphp = '$APP'");
    assert_eq!(paths(&server, "/"), ["~/current/public", "~/current/public/index.php"]);

    fs::rename(server.path("current"), server.path("1")).unwrap();
    symlink("2", server.path("current")).unwrap();
    assert_eq!(paths(&server, "/"), ["~/2/public", "~/2/public/index.php"]);

    // The directory keeps its inode and gets a new name.
    fs::rename(server.path("2"), server.path("3")).unwrap();
    fs::remove_file(server.path("current")).unwrap();
    symlink("3", server.path("current")).unwrap();
    assert_eq!(paths(&server, "/pretty"), ["~/3/public", "~/3/public/index.php"]);
    let text = server.cli(&["explain", "http://$ADDR/"]).stdout;
    assert!(text.contains(&server.fill("SCRIPT_FILENAME=$DIR/3/public/index.php")), "{text}");
}

#[test]
fn a_link_below_the_root_keeps_its_name() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "");
    symlink("lib/db.php", server.path("www/linked.php")).unwrap();
    assert_eq!(paths(&server, "/linked.php"), ["~/www", "~/www/linked.php"]);
}

#[test]
fn php_root_names_the_directory_as_the_pool_sees_it() {
    let app = App::listen().echoing_cgi();
    for (keys, expected) in [
        ("php_root = '/var/www//html/'", ["/var/www/html", "/var/www/html/admin/index.php"]),
        ("php_root = '/'", ["/", "/admin/index.php"]),
        ("[defaults]\nphp_root = '/app'", ["/app", "/app/admin/index.php"]),
        ("php_root = false\n[defaults]\nphp_root = '/app'", ["~/www", "~/www/admin/index.php"]),
        ("php_root = { from = '.', to = '/' }", ["/www", "/www/admin/index.php"]),
        ("php_root.from = 'www'\n[defaults]\nphp_root = { from = '.', to = '/a' }", ["/a", "/a/admin/index.php"]),
    ] {
        assert_eq!(paths(&site(&app, keys), "/admin/"), expected, "{keys}");
    }
}

#[test]
fn a_named_front_controller_may_exist_only_in_the_pool() {
    let app = App::listen().echoing_cgi();
    let server = site(&app, "php_root = '/app'\nfront_controller = '/main.php'");
    assert_eq!(paths(&server, "/pretty"), ["/app", "/app/main.php"]);
    assert_eq!(server.get("/photo.jpg").text(), "photo");

    let server = site(&app, "php_root = '/app'");
    fs::remove_file(server.path("www/index.php")).unwrap();
    assert_eq!(server.get("/pretty").status, 404);
}

#[test]
fn a_php_root_that_cannot_work_is_reported() {
    let app = App::listen();
    let server = site(&app, "php_root = { from = 'www/admin', to = '/' }");
    assert_eq!(server.get("/").status, 500);
    server.wait_error("is not under php_root.from");

    for path in ["html", "/a/../b"] {
        server.configure(&format!("[[site.route]]\nroot = 'www'\nphp = '$APP'\nphp_root = '{path}'"));
        let outcome = server.cli(&["check"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains("an absolute path with no `..`"), "{outcome:?}");
    }
}
