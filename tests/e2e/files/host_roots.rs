//! `{host}` in `root`.

use std::os::unix::fs::symlink;

use super::{get, try_files::with_files};
use crate::harness::{App, Message, Recipe, Server};

#[track_caller]
fn get_from(server: &Server, host: &str, target: &str) -> Message {
    get(server, target, &[&format!("Host: {host}")])
}

#[track_caller]
fn assert_statuses(server: &Server, cases: &[(&str, &str, u16)]) {
    for &(host, target, status) in cases {
        assert_eq!(get_from(server, host, target).status, status, "{host}{target}");
    }
}

#[test]
fn the_recipe_gives_each_host_its_directory() {
    let setup = with_files(&["sites/a.example.com/public/index.html", "parked/index.html"]);
    let server = setup.start(&Recipe::read("sites.md", "One directory for each host").config(0));
    assert_eq!(get_from(&server, "A.example.com.:80", "/").text(), "sites/a.example.com/public/index.html");
    assert_eq!(get_from(&server, "b.example.com", "/").text(), "parked/index.html");
    server.write("sites/b.example.com/public/index.html", "new");
    crate::harness::wait_until("the new site shows", || get_from(&server, "b.example.com", "/").text() == "new");
}

#[test]
fn no_host_leaves_its_directory_or_names_a_hidden_one() {
    let setup = with_files(&["sites/a/f", "sites/b/f", "sites/f", "f", "sites/.git/f", "sites/old.bak/f"]);
    symlink("../b/f", setup.path("sites/a/link")).unwrap();
    symlink("a", setup.path("sites/alias")).unwrap();
    let server = setup.start("[[site.route]]\nroot = 'sites/{host}'\nhide = '*.bak'\nsymlinks = 'inside'");
    assert_statuses(&server, &[("a", "/f", 200), ("alias", "/f", 200), ("a", "/link", 404), ("c", "/f", 404)]);
    for host in ["..", "...", ".", "", ".git", "old.bak", "%2e%2e", "a/..", "a%2f..", "[::1]", "f", &"a".repeat(300)] {
        assert!(matches!(get_from(&server, host, "/f").status, 400 | 404), "{host}");
    }
    server.write("sites/c/f", "");
    assert_statuses(&server, &[("c", "/f", 200)]);
}

#[test]
fn a_guarded_sites_directory_is_not_reached_through_another_site() {
    let setup = with_files(&["sites/admin/f", "sites/staff.test/f", "sites/open.test/f", "sites/open.test/inner/f"]);
    symlink("admin", setup.path("sites/alias")).unwrap();
    let server = setup.start(
        "[[site]]\nlisten = '$ADDR'\nhosts = 'admin.test'\nallow = []\nroute.root = 'sites/admin'
        [[site]]\nlisten = '$ADDR'\nhosts = 'inner.test'\nallow = []\nroute.root = 'sites/open.test/inner'
        [[site]]\nlisten = 'unix:$DIR/staff.sock'\nhosts = 'staff.test'\nallow = []\nroute.root = 'sites/{host}'
        [[site]]\nlisten = '$ADDR'\nhosts = 'all.test'\nroute.root = 'sites'
        [[site]]\nlisten = '$ADDR'\nhosts = 'meant.test'\nroute.root = 'sites/staff.test'
        [[site]]\nlisten = '$ADDR'\nroute.root = 'sites/{host}'",
    );
    assert_statuses(&server, &[("open.test", "/f", 200), ("all.test", "/open.test/f", 200), ("meant.test", "/f", 200)]);
    assert_statuses(&server, &[("admin", "/f", 404), ("alias", "/f", 404), ("open.test", "/inner/f", 404)]);
    assert_statuses(&server, &[("staff.test", "/f", 404), ("all.test", "/staff.test/f", 404)]);
    let explained = server.cli(&["explain", &format!("http://admin:{}/f", server.port())]).stdout;
    assert!(explained.contains("the site admin.test guards it"), "{explained}");
}

#[test]
fn the_same_holds_for_placeholders_in_try_files() {
    let server = with_files(&["sites/admin/f", "sites/staff.test/f", "sites/open.test/f"]).start(
        "[[site]]\nlisten = '$ADDR'\nhosts = 'admin.test'\nallow = []\nroute.root = 'sites/admin'
        [[site]]\nlisten = 'unix:$DIR/staff.sock'\nhosts = 'staff.test'\nallow = []\nuse = 'by-host'
        [[site]]\nlisten = '$ADDR'\nhosts = 'pick.test'\nroute = { root = 'sites', try_files = '/{query}{path}' }
        [[site]]\nlisten = '$ADDR'\nuse = 'by-host'
        [snippet.by-host]\nroute = { root = 'sites', try_files = '/{host}{path}' }",
    );
    assert_statuses(&server, &[("open.test", "/f", 200), ("admin", "/f", 404), ("staff.test", "/f", 404)]);
    for (dir, status) in [("open.test", 200), ("admin", 404), ("staff.test", 404)] {
        assert_statuses(&server, &[("pick.test", &format!("/f?{dir}"), status)]);
    }
}

#[test]
fn a_host_that_a_site_lists_opens_no_directory_that_another_placeholder_names() {
    let server = with_files(&["sites/admin/f", "sites/pick.test/g", "sites/open/f"]).start(
        "[[site]]\nlisten = '$ADDR'\nhosts = 'admin.test'\nallow = []\nroute.root = 'sites/admin'
        [[site]]\nlisten = '$ADDR'\nhosts = 'pick.test'
        route = { root = 'sites', try_files = ['/{host}{path}', '/{query}{path}'] }",
    );
    assert_statuses(
        &server,
        &[("pick.test", "/g", 200), ("pick.test", "/f?open", 200), ("pick.test", "/f?admin", 404)],
    );
}

#[test]
fn the_target_of_a_guarded_hosts_link_is_guarded_too() {
    let setup = with_files(&["sites/admin/public/f", "sites/open/public/f"]);
    symlink("admin", setup.path("sites/admin.test")).unwrap();
    let server = setup.start(
        "[[site]]\nlisten = '$ADDR'\nhosts = 'admin.test'\nallow = '127.0.0.1'\nroute.root = 'sites/{host}/public'
        [[site]]\nlisten = '$ADDR'\nroute.root = 'sites/{host}/public'",
    );
    assert_statuses(&server, &[("admin.test", "/f", 200), ("open", "/f", 200), ("admin", "/f", 404)]);
}

#[test]
fn a_path_does_not_lead_around_the_guards_of_another_host_in_the_same_site() {
    let server = with_files(&["sites/a/private/f", "sites/b/static/private/f"]).start(
        "[[site.route]]\nprefix = '/private'\nrespond = 403
        [[site.route]]\nroot = 'sites'\ntry_files = ['/{host}{path}', '{path}']",
    );
    assert_statuses(&server, &[("a", "/private/f", 403), ("b", "/a/private/f", 404), ("b", "/static/private/f", 200)]);
}

#[test]
fn a_guard_holds_between_fixed_roots_and_those_of_hosts_in_one_site() {
    let files = ["f", "one/f", "two/f", "three/f", "four/f"].map(|name| format!("sites/a/{name}"));
    let server = with_files(&files.each_ref().map(String::as_str)).start(
        "[[site.route]]\nprefix = '/x'\nstrip_prefix = true\nallow = []\nroot = 'sites/a/one'
        [[site.route]]\nprefix = '/y'\nstrip_prefix = true\nallow = []\nroot = 'sites/{host}/two'
        [[site.route]]\nprefix = ['/three', '/all/b/four']\nrespond = 403
        [[site.route]]\nprefix = '/z'\nstrip_prefix = true\nroot = 'sites/a'
        [[site.route]]\nprefix = '/all'\nstrip_prefix = true\nroot = 'sites'
        [[site.route]]\nroot = 'sites/{host}'",
    );
    server.write("sites/b/four/f", "");
    assert_statuses(&server, &[("a", "/f", 200), ("a", "/z/f", 200), ("a", "/four/f", 200), ("b", "/four/f", 403)]);
    assert_statuses(&server, &[("a", "/one/f", 403), ("a", "/two/f", 403), ("a", "/z/three/f", 403)]);
}

#[test]
fn each_host_runs_its_own_scripts() {
    let fpm = App::listen().echoing_cgi();
    let setup = with_files(&["sites/a/index.php", "sites/b/index.php", "sites/b/f", "shared/tool.php"]);
    let server =
        setup.start(&format!("[[site.route]]\nroot = ['sites/{{host}}', 'shared']\nphp = '{}'", fpm.address()));
    for (host, target, script) in
        [("a", "/f", "sites/a/index.php"), ("b", "/", "sites/b/index.php"), ("b", "/tool.php", "shared/tool.php")]
    {
        assert_eq!(get_from(&server, host, target).param("SCRIPT_FILENAME"), server.path(script).to_str());
    }
    assert_statuses(&server, &[("b", "/f", 200), ("c", "/", 404)]);
}
