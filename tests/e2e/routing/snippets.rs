//! Sites that share their routes, and hosts that end in a wildcard.

use crate::harness::{App, Recipe, Server, Setup};

#[test]
fn the_recipe_runs_fifty_sites_from_one_snippet() {
    let app = App::listen().saying("api");
    let recipe = Recipe::read("sites.md", "Share routes with a snippet").with("127.0.0.1:3000", app.address());
    let more: Vec<_> = (3..=50).map(|number| format!("s{number}.example.com")).collect();
    let site = |host| format!("[[site]]\nlisten = '$ADDR'\nhosts = '{host}'\nuse = 'app'\n");
    let config = recipe.config(0) + &more.iter().map(site).collect::<String>();
    let hosts: Vec<_> = more.iter().map(String::as_str).chain(["one.example.com", "two.example.com"]).collect();
    let setup = hosts.iter().fold(Setup::new(), |setup, host| setup.file(&format!("sites/{host}/index.html"), host));
    let server = setup.start(&config);
    for host in hosts {
        let get = |target: &str| server.ask(&format!("GET {target}"), &[&format!("Host: {host}")], "");
        assert_eq!((get("/").text(), get("/").header("x-content-type-options")), (host, Some("nosniff")));
        assert_eq!([get("/admin/").status, get("/api").status], [403, if host.starts_with("two") { 200 } else { 404 }]);
    }
}

#[test]
fn a_wildcard_at_the_end_comes_after_exact_hosts_and_leading_wildcards() {
    let app = App::listen().saying("auth.*");
    let recipe = Recipe::read("sites.md", "The same name under many domains").with("127.0.0.1:9091", app.address());
    let site = |host| format!("[[site]]\nlisten = '$ADDR'\nhosts = '{host}'\nroute.respond.body = '{host}'\n");
    let server = Server::start(&(recipe.config(0) + &["auth.a.test", "*.b.test", "Auth.c.*"].map(site).concat()));
    let get = |host: &str| server.ask("GET /", &[&format!("Host: {host}")], "");
    let hosts = ["AUTH.x.co.uk:80", "auth.a.test", "auth.b.test", "auth.c.test"];
    assert_eq!(hosts.map(|host| get(host).text().to_owned()), ["auth.*", "auth.a.test", "*.b.test", "Auth.c.*"]);
    assert_eq!(["auth", "auth.", "oauth.x.test", "authx.test"].map(|host| get(host).status), [421; 4]);
}

#[test]
fn a_new_query_may_keep_the_clients_parameters() {
    let server = Server::start("[[site.route]]\nregex = '^/s/(.*)'\nredirect = '/find?q={1}{&query}'");
    assert_eq!(server.get("/s/a").header("location"), Some("/find?q=a"));
    assert_eq!(server.get("/s/a?b=1&c=%26").header("location"), Some("/find?q=a&b=1&c=%26"));
}

#[test]
fn a_site_s_own_action_takes_the_rest_and_serves_routes_without_one() {
    let server =
        Setup::new().file("public/a.txt", "a").file("public/admin/b.txt", "b").file("public/c.css", "c").start(
            "[[site]]\nlisten = '$ADDR'\nroot = 'public'
        route = [{ prefix = '/admin', allow = '10.0.0.0/8' }, { ext = 'css', cache_control = 'max-age=1' }]",
        );
    assert_eq!(["/a.txt", "/admin/b.txt", "/d"].map(|path| server.get(path).status), [200, 403, 404]);
    let sheet = server.get("/c.css");
    assert_eq!((sheet.text(), sheet.header("cache-control")), ("c", Some("max-age=1")));
}
