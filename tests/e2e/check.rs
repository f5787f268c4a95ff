//! `check` warns about settings that are almost certainly mistakes, and about nothing else.

use crate::harness::*;

#[track_caller]
fn warnings(setup: &Setup, config: &str) -> String {
    setup.configure(config);
    let outcome = setup.cli(&["check"]);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stderr
}

#[test]
fn slips_in_a_valid_config_are_warned_of() {
    let setup = Setup::new().file("www/index.html", "");
    let route = |lines: &str| format!("[[site.route]]\nroot = 'www'\n{lines}");
    let format = |text: &str| route(&format!("[log]\nformat = '{{status}} {text}'"));
    for (config, words) in [
        (route("methods = 'GET.'"), "did you mean `GET`"),
        (route("methods = ['GET', 'psot']"), "did you mean `POST`"),
        (route("methods = 'any'"), "takes every method"),
        (route("fallback = '/app.html'"), "www/app.html is missing"),
        ("[[site]]\nlisten = '$ADDR'".into(), "this site has no route"),
        (format("[$time_local]"), "the placeholder is {time}"),
        (format("\"$request\""), "the placeholder is {method} {uri} {protocol}"),
        (format("$ssl_cipher"), "`$ssl_cipher` is plain text"),
    ] {
        let said = warnings(&setup, &config);
        assert!(said.contains(words), "{config}: {said}");
    }
    let meant =
        route("methods = ['get', 'PROPFIND', 'REINDEX']\nfallback = '/index.html'\n[log]\nformat = '{status} 5$'");
    assert!(!warnings(&setup, &meant).contains("turnpike.toml:"));
}

#[test]
fn a_config_file_that_no_include_matches_is_warned_of() {
    let names = ["a.toml", "new.conf", "b.TOML", "c.cfg", "d.toml.disabled", "e.toml~", "site.key", ".f.conf"];
    let setup = names.iter().fold(Setup::new(), |setup, name| setup.file(&format!("sites/{name}"), ""));
    let said = warnings(&setup, "include = ['sites/*.toml', 'sites/c.cfg', '*.x']\n[[site.route]]\nrespond = 200");
    assert_eq!(said.matches("is not included").count(), 2, "{said}");
    assert!(said.contains("sites/new.conf") && said.contains("sites/b.TOML"), "{said}");
}

#[test]
fn a_file_in_another_language_gets_one_line() {
    let nginx =
        "user www-data;\nhttp {\n  server {\n    listen 80; # a = b\n    location = /a {\n      return 204;\n}}}\n";
    for (text, words) in [(nginx, "nginx config"), ("example.com {\n  reverse_proxy :3000\n}\n", "is not TOML")] {
        let outcome = Setup::new().file("other.conf", text).cli_exactly(&["check", "-c", "other.conf"]);
        let is_one_line = outcome.stderr.lines().count() == 1;
        assert!(outcome.code == Some(1) && is_one_line && outcome.stderr.contains(words), "{outcome:?}");
    }
}
