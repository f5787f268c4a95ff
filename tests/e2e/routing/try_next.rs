//! `try_next`: a missing file goes on to the later routes.

use crate::harness::{ANN, App, Recipe, Setup, basic};

#[test]
fn the_recipe_gives_what_is_no_file_to_a_route_with_its_own_rules() {
    let app = App::listen().saying("app");
    let recipe = Recipe::read("files.md", "Going on to the next route").with("127.0.0.1:3000", app.address());
    let server = Setup::new().file("public/docs/index.html", "docs").file("users", ANN).start(&recipe.config(0));
    let file = server.get("/docs/");
    assert_eq!((file.text(), file.header("access-control-allow-origin")), ("docs", Some("*")));
    assert_eq!([server.get("/a").status, server.ask("POST /docs/", &[], "").status], [401; 2]);
    let page = server.ask("POST /a?b", &[&basic("ann", "secret")], "form");
    assert_eq!((page.text(), page.header("access-control-allow-origin")), ("app", None));
    assert_eq!((&*app.last_request().target, app.last_request().text()), ("/app/a?b", "form"));

    let explained = server.cli(&["explain", &server.fill("http://$ADDR/a")]).stdout;
    let places = ["public/a is missing", "by try_next", "gives a password", "GET /app/a"].map(|it| explained.find(it));
    assert!(places[0].is_some() && places.is_sorted(), "{explained}");
}

#[test]
fn each_route_sees_the_clients_own_path_and_a_shared_limit_counts_once() {
    let fpm = App::listen().echoing_cgi();
    let server =
        Setup::new().file("a/1", "a").file("b/x/2", "b").file("b/x/s.php", "").file("b/index.php", "").start(&format!(
            "[defaults]\nrate_limit.rate = '5/h'
        [[site.route]]\nregex = '^/x(/.*)'\nrewrite = '{{1}}'\nroot = 'a'\ntry_next = true
        [[site.route]]\nroot = 'b'\nphp = '{}'\ntry_next = true
        [[site.route]]\npath = '/old'\nredirect = '/new'",
            fpm.address()
        ));
    assert_eq!([server.get("/x/1").text(), server.get("/x/2").text()], ["a", "b"]);
    assert_eq!(server.get("/x/s.php").param("SCRIPT_NAME"), Some("/x/s.php"));
    assert_eq!(["/old", "/x/none", "/x/1"].map(|target| server.get(target).status), [308, 404, 429]);
}

#[test]
fn a_guard_behind_try_next_covers_the_apps_other_urls() {
    let app = App::listen().saying("app");
    let server = Setup::new().file("www/a", "").var("APP", app.address()).start(
        "[[site.route]]\nprefix = '/admin'\nroot = 'www'\ntry_next = true
        [[site.route]]\nprefix = '/admin'\nallow = []\nproxy = '$APP'
        [[site.route]]\nprefix = '/v1'\nstrip_prefix = true\nproxy = '$APP'
        [[site.route]]\nproxy = '$APP'",
    );
    assert_eq!(
        ["/admin", "/ADMIN", "/v1/admin", "/v1/a"].map(|target| server.get(target).status),
        [403, 403, 403, 200]
    );
}
