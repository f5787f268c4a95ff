//! `hide`, and the PHP source that it hides by default.

use std::os::unix::fs::symlink;

use super::{assert_statuses, get, serving};
use crate::harness::*;

#[test]
fn php_source_and_its_backups_are_missing_on_a_site_with_no_php() {
    let hidden = "wp-config.php wp-config.bak wp-config.old wp-config.phpbak wp-config.txt wp-config.php.save \
        db.php db.PHP db.php5 db.php~ db.php.txt db.php.tar.gz db.php_old db.php.20260101 db.bak db.orig.gz db~ db-old \
        alone.phpold alone.phtml alone.inc alone.inc.bak alone.inc.gz alone.inc.txt alone.inc.php alone.phar";
    let served = "wp-configurator.zip Acme.Inc.pdf Acme.Inc.txt Acme.Inc.zip jquery.inc.js prism.php.min.js logo.php.png php.js \
        db.css db.txt db.gz notes.bak alone.income alone.phpunit Vendor.Inc/terms.txt";
    let all = hidden.split(' ').chain(served.split(' '));
    let setup = all.fold(Setup::new(), |setup, name| setup.file(&format!("www/{name}"), "x"));
    symlink("db.php", setup.path("www/link.txt")).unwrap();
    let server = serving(setup.file("www/prism.php.min.js.gz", "gz"), "listing = true");
    let listing = server.get("/");
    for (names, status) in [(hidden, 404), ("link.txt", 404), (served, 200)] {
        for name in names.split(' ') {
            assert_eq!(server.get(&format!("/{name}")).status, status, "{name}");
            let entry = format!("\"{}", name.strip_suffix("terms.txt").unwrap_or(name));
            assert_eq!(listing.text().contains(&format!("{entry}\"")), status == 200, "{name}");
        }
    }
    assert_eq!(get(&server, "/prism.php.min.js", &["Accept-Encoding: gzip"]).text(), "gz");
    assert!(server.cli(&["explain", "http://$ADDR/db.bak"]).stdout.contains("hidden as PHP source"));
}

#[test]
fn patterns_add_up_and_only_false_lifts_them() {
    let names = ["a.php", "dump.SQL", "b.log", "b1.key", "b12.key", "node_modules/x/index.html"];
    let setup = names.iter().fold(Setup::new(), |setup, name| setup.file(&format!("www/{name}"), "x"));
    let server = setup.start(
        "[defaults]\nhide = ['*.sql', 'node_modules']\nlisting = true
         [[site.route]]\nprefix = '/all'\nstrip_prefix = true\nroot = 'www'\nhide = false
         [[site.route]]\nroot = 'www'\nhide = 'b?.key'",
    );
    for name in names {
        let status = if ["b.log", "b12.key"].contains(&name) { 200 } else { 404 };
        assert_statuses(&server, &[(&format!("/{name}"), status), (&format!("/all/{name}"), 200)]);
    }
    assert_statuses(&server, &[("/node_modules", 404), ("/node_modules/", 404), ("/node_modules/x/", 404)]);
    let listing = server.get("/");
    assert!(listing.text().contains("b.log") && !listing.text().contains("node_modules"), "{listing:?}");
    assert!(server.cli(&["explain", "http://$ADDR/dump.SQL"]).stdout.contains("hidden by hide"));
}

#[test]
fn a_route_with_php_never_sends_a_script() {
    let setup = Setup::new().var("APP", free_address()).file("www/a.php", "secret").file("www/a.phar", "tool");
    let server = serving(setup, "php = '$APP'\nentry_points = '/none'\nhide = false");
    assert_statuses(&server, &[("/a.php", 404), ("/a.phar", 200)]);
}

#[test]
fn a_script_runs_unless_its_directory_is_hidden() {
    let app = App::listen().echoing_cgi();
    let setup = Setup::new().var("APP", app.address()).file("www/a.php", "").file("www/vendor/index.php", "");
    let server = serving(setup, "php = '$APP'\nhide = ['*.php', 'vendor']");
    assert_statuses(&server, &[("/a.php", 200), ("/vendor/index.php", 404), ("/vendor/", 404), ("/vendor", 404)]);
}

#[test]
fn a_pattern_with_a_slash_fails_the_check() {
    let setup = Setup::new().file("www/a", "");
    setup.configure("[[site.route]]\nroot = 'www'\nhide = '/private/*'");
    let outcome = setup.cli(&["check"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("with no slash"), "{outcome:?}");
}
