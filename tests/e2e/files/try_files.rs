//! `try_files`, and `root` as a list.

use std::fs;

use super::{assert_statuses, get, serving};
use crate::harness::{App, Recipe, Server, Setup, wait_until};

const CLEAN: &str = "try_files = ['{path}', '{path}.html']";

/// Returns a setup with these files, each of which holds its own name.
pub fn with_files(names: &[&str]) -> Setup {
    names.iter().fold(Setup::new(), |setup, name| setup.file(name, name))
}

#[track_caller]
fn assert_serves(server: &Server, cases: &[(&str, &str)]) {
    for &(target, file) in cases {
        let response = server.get(target);
        assert_eq!((response.status, response.text()), (200, file), "{target}");
    }
}

#[test]
fn the_recipe_serves_a_site_generators_output() {
    let setup =
        with_files(&["site/index.html", "site/a b.html", "site/blog.html", "site/blog/1.html", "site/404.html"]);
    let setup = setup.file("site/a.css", "css").file("site/docs/index.html", "docs");
    let server = setup.start(&Recipe::read("files.md", "Serve a site generator's output").config(0));
    for _ in 0..2 {
        let pages = [("/", "site/index.html"), ("/a%20b?x", "site/a b.html"), ("/blog", "site/blog.html")];
        assert_serves(&server, &pages);
        assert_serves(&server, &[("/blog/1", "site/blog/1.html"), ("/docs/", "docs")]);
    }
    assert_eq!(server.get("/docs").header("location"), Some("/docs/"));
    assert_eq!((server.get("/none").status, server.get("/none").text()), (404, "site/404.html"));
    assert_eq!(server.ask("POST /blog", &[], "").status, 405);
    for (target, lifetime) in [("/blog", "no-cache"), ("/a.css", "max-age=3600")] {
        let whole = server.get(target);
        let unchanged = get(&server, target, &[&format!("If-None-Match: {}", whole.header("etag").unwrap())]);
        assert_eq!((unchanged.status, unchanged.header("content-type")), (304, None));
        assert_eq!([whole.all("cache-control"), unchanged.all("cache-control")], [[lifetime]; 2]);
    }
    let explained = server.cli(&["explain", &server.fill("http://$ADDR/blog/1")]).stdout;
    assert!(explained.contains("site/blog/1 is missing") && explained.contains("site/blog/1.html\n"), "{explained}");
}

#[test]
fn a_directory_waits_for_the_candidate_that_names_it() {
    let files = ["www/a.html", "www/a/index.html", "www/b/index.html", "www/c", "www/app.html"];
    let server = serving(with_files(&files), "try_files = ['{path}', '{path}.html', '{path}/']");
    assert_serves(&server, &[("/a", "www/a.html"), ("/a/", "www/a/index.html")]);
    assert_statuses(&server, &[("/b", 308), ("/c/", 404)]);
    let keys = "try_files = ['{path}', '{path}/index.html', 'app.html']\ncache_control = 'max-age=9'";
    let server = serving(with_files(&files), keys);
    assert_serves(&server, &[("/b", "www/b/index.html"), ("/x.js", "www/app.html")]);
    assert_eq!(["/b", "/x"].map(|it| server.get(it).all("cache-control").concat()), ["max-age=9", "no-cache"]);
}

#[test]
fn candidates_come_before_the_fallback_the_app_and_the_front_controller() {
    let (app, fpm) = (App::listen().saying("app"), App::listen().echoing_cgi());
    let files = ["www/a.html", "www/spa.html", "www/index.php", "www/b.php", "www/uploads/c.php"];
    let start = |keys: &str| serving(with_files(&files), keys);
    assert_serves(&start(&format!("{CLEAN}\nfallback = 'spa.html'")), &[("/a", "www/a.html"), ("/x", "www/spa.html")]);
    let server = start(&format!("{CLEAN}\nproxy = '{}'", app.address()));
    assert_serves(&server, &[("/a", "www/a.html"), ("/x", "app")]);
    assert_eq!((&*app.last_request().target, server.ask("POST /a", &[], "").text()), ("/x", "app"));

    let server =
        start(&format!("try_files = ['{{path}}', '{{path}}.html', '{{path}}.php']\nphp = '{}'", fpm.address()));
    assert_serves(&server, &[("/a", "www/a.html")]);
    for (target, script) in
        [("/b", "/b.php"), ("/b.php/x", "/b.php"), ("/x", "/index.php"), ("/uploads/c", "/index.php")]
    {
        assert_eq!(server.ask(&format!("POST {target}"), &[], "").param("SCRIPT_NAME"), Some(script), "{target}");
    }
}

#[test]
fn no_value_leaves_the_root_or_reaches_a_hidden_file() {
    let files = ["www/en/a.txt", "www/a.txt", "www/.git/a.txt", "www/dump/a.txt", "www/x.php", "www.html", "a.txt"];
    let server = serving(with_files(&files), "try_files = '/{header.X-Dir}{path}'\nhide = 'dump'");
    assert_eq!(get(&server, "/a.txt", &["X-Dir: en"]).text(), "www/en/a.txt");
    for dir in ["..", ".", "", "en/..", "../www/en", "%2e%2e", "/", ".git", "dump", &"a".repeat(300), &"a".repeat(5000)]
    {
        assert_eq!(get(&server, "/a.txt", &[&format!("X-Dir: {dir}")]).status, 404, "{dir}");
    }
    let server = with_files(&files).start(
        "[[site.route]]\nregex = '^/get(.*)'\nroot = 'www'\ntry_files = ['/{1}', '/{1}.php']\ndotfiles = true
        [[site.route]]\nprefix = '/bare'\nstrip_prefix = true\nroot = 'www'\ntry_files = '{path}.html'\ndotfiles = true
        [[site.route]]\nroot = '.'\ntry_files = ['{path}.txt', '{path}.toml']",
    );
    assert_statuses(&server, &[("/geta.txt", 200), ("/get../a.txt", 404), ("/getx", 404), ("/bare", 404)]);
    assert_statuses(&server, &[("/a", 200), ("/turnpike", 404)]);
}

#[test]
fn a_guard_holds_for_both_names_of_a_file() {
    let files = ["open", "file", "clean", "staff", "docs/index"].map(|name| format!("www/{name}.html"));
    let server = with_files(&files.each_ref().map(String::as_str)).file("www/clean.html.gz", "").start(&format!(
        "[[site.route]]\npath = ['/file.html', '/clean', '/docs/', '/none.html']\nrespond = 403
        [[site.route]]\nprefix = '/staff'\nallow = '10.0.0.0/8'\nroot = 'www'\n{CLEAN}
        [[site.route]]\next = 'html'\nroot = 'www'
        [[site.route]]\nprefix = '/old'\nstrip_prefix = true\nroot = ['.', 'www']\n{CLEAN}
        [[site.route]]\nroot = 'www'\n{CLEAN}"
    ));
    for _ in 0..2 {
        assert_statuses(&server, &[("/open", 200), ("/open.html", 200), ("/old/open", 200), ("/none", 404)]);
        for target in
            ["/file", "/clean.html", "/clean.html.gz", "/staff.html", "/docs/index", "/old/file", "/old/www/file"]
        {
            assert_eq!(server.get(target).status, 403, "{target}");
        }
    }
}

#[test]
fn a_guard_holds_for_a_file_whichever_value_leads_to_it() {
    let files = ["open", "members/a", "note.txt", "note.txt.gz", "docs/index.html", "shop/index.html", "api/a"];
    let files = files.map(|name| format!("www/en/{name}"));
    let setup = with_files(&files.each_ref().map(String::as_str)).file("img/img/members/a", "");
    let server = setup.file("www/offer.de.html", "").file("www/raw/members/a", "").start(
        "[[site.route]]\npath = ['/note.txt', '/docs/', '/shop/index.html', '/offer']\nrespond = 403
        [[site.route]]\nprefix = '/members'\nallow = []\nuse = 'translated'
        [[site.route]]\nprefix = '/api'\nallow = []\nrespond = 204
        [[site.route]]\nprefix = '/img'\nroot = 'img'
        [[site.route]]\nprefix = '/raw'\nroot = 'www'
        [[site.route]]\nuse = 'translated'\nlisting = true
        [snippet.translated]\nroot = 'www'
        try_files = ['/{cookie.lang}{path}', '{path}.{header.X-Lang}.html', '{path}']",
    );
    let guarded = ["members/a", "members/", "note.txt", "note.txt.gz", "docs/index.html", "shop/"];
    let guarded = guarded.map(|name| format!("/en/{name}"));
    for target in guarded.iter().map(String::as_str).chain(["/offer.de.html", "/raw/members/a"]) {
        for cookie in ["Cookie: a=b", "Cookie: lang=en", "Cookie: lang=fr"] {
            assert_eq!(get(&server, target, &[cookie]).status, 403, "{target} {cookie}");
        }
    }
    // No guarded URL leads to these.
    assert_statuses(&server, &[("/en/open", 200), ("/en/api/a", 200), ("/img/members/a", 200), ("/x/members/a", 404)]);
    let listing = server.get("/en/");
    assert!(listing.text().contains("open") && !listing.text().contains("members"), "{}", listing.text());
}

#[test]
fn a_guard_holds_for_a_route_whose_root_lies_where_a_candidate_leads() {
    for candidate in ["/en{path}.html", "/{cookie.lang}{path}.html"] {
        let server = with_files(&["www/en/secret.html", "www/en/open.html"]).start(&format!(
            "[[site.route]]\npath = '/secret'\nrespond = 403
            [[site.route]]\nprefix = '/below'\nstrip_prefix = true\nroot = 'www/en'
            [[site.route]]\nprefix = '/above'\nstrip_prefix = true\nroot = '.'
            [[site.route]]\nroot = 'www'\ntry_files = '{candidate}'"
        ));
        for dir in ["/below", "/above/www/en"] {
            assert_statuses(&server, &[(&format!("{dir}/secret.html"), 403), (&format!("{dir}/open.html"), 200)]);
        }
    }
}

#[test]
fn caches_learn_which_headers_select_the_file_or_script() {
    let keys = "try_files = ['/{cookie.lang}{path}', '/{header.X-Theme}{path}', '{path}']";
    let server = serving(with_files(&["www/a"]), keys);
    assert_eq!(server.get("/a").all("vary"), ["Cookie, X-Theme"]);
    let server = serving(with_files(&["www/a"]), &format!("{keys}\nresponse_headers.Vary = false"));
    assert_eq!(server.get("/a").header("vary"), None);

    let fpm = App::listen().echoing_cgi();
    let keys = format!("try_files = '/{{header.X-App}}.php'\nphp = '{}'\ncache.lifetime = '1h'", fpm.address());
    let server = serving(with_files(&["www/a.php", "www/b.php"]), &format!("{keys}\n[server]\ncache_dir = 'cache'"));
    for name in ["a", "b", "a"] {
        let response = get(&server, "/", &[&format!("X-App: {name}")]);
        assert_eq!(response.param("SCRIPT_NAME"), Some(&*format!("/{name}.php")));
    }
}

#[test]
fn a_stand_in_is_not_sent_to_an_acme_challenge_without_a_login() {
    let server = with_files(&["www/index.html"]).start(
        "[[site]]\nlisten = '$ADDR'\nallow = []\n[[site.route]]\nroot = 'www'\ntry_files = ['{path}', '/index.html']",
    );
    assert_statuses(&server, &[("/.well-known/acme-challenge/token", 403)]);
}

#[test]
fn directories_are_searched_in_turn_and_changes_show() {
    let setup = with_files(&["overrides/a", "site/a", "site/b", "site/c", "site/docs/index.html", "overrides/docs/x"]);
    let server = setup.start(&Recipe::read("files.md", "Several directories").config(0));
    assert_serves(&server, &[("/a", "overrides/a"), ("/b", "site/b"), ("/docs/", "site/docs/index.html")]);
    server.write("overrides/b", "new");
    wait_until("the override shows", || server.get("/b").text() == "new");

    server.reload("[server]\nfile_cache.check_every = '1h'\n[[site.route]]\nroot = ['overrides', 'site']");
    assert_serves(&server, &[("/c", "site/c")]);
    server.write("overrides/c", "new");
    assert_eq!(server.get("/c").text(), "site/c", "the miss is remembered, so the hit asks no disk");
    assert_statuses(&server, &[("/d", 404)]);
    fs::rename(server.path("overrides/c"), server.path("overrides/d")).unwrap();
    assert_serves(&server, &[("/d", "new")]);
}
