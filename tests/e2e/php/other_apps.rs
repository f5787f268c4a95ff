//! `fastcgi`, which looks for no script.

use crate::harness::{App, Setup};

#[test]
fn fastcgi_passes_any_path_with_the_routes_variables() {
    let app = App::listen().echoing_cgi();
    let server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nprefix = '/git'\nstrip_prefix = true\nfastcgi = '$APP'\n\
         fastcgi_params = { SCRIPT_FILENAME = '/usr/lib/cgit.cgi' }\n[[site.route]]\nfastcgi = '$APP'",
    );
    for (target, expected) in [
        ("/status?json", [Some("/status"), None, None, Some("json")]),
        ("/git/a%20b/log?h=1", [Some("/git"), Some("/a b/log"), Some("/usr/lib/cgit.cgi"), Some("h=1")]),
        ("/git?h=1", [Some("/git"), None, Some("/usr/lib/cgit.cgi"), Some("h=1")]),
    ] {
        let response = server.get(target);
        assert_eq!(
            ["SCRIPT_NAME", "PATH_INFO", "SCRIPT_FILENAME", "QUERY_STRING"].map(|it| response.param(it)),
            expected
        );
    }
    assert!(server.cli(&["explain", &format!("http://{}/git/a", server.address())]).stdout.contains("PATH_INFO=/a"));
}

#[test]
fn fastcgi_keys_are_checked() {
    for (route, message) in [
        ("fastcgi = 'https://127.0.0.1:1'", "`fastcgi` speaks FastCGI"),
        ("proxy = 1\nfastcgi_params = { A = 'b' }", "`fastcgi`"),
        ("fastcgi = '127.0.0.1:1'\nroot = '.'", "one action"),
        ("fastcgi = '127.0.0.1:1'\nphp_index = false", "`php`"),
    ] {
        let setup = Setup::new();
        setup.configure(&format!("[[site.route]]\n{route}"));
        let check = setup.cli(&["check"]);
        assert!(check.code != Some(0) && check.stderr.contains(message), "{check:?}");
    }
}
