//! A guard applies to every path that reaches the same file, script or app, and `explain` agrees with the server.

use crate::harness::{ANN, App, Conn, Server, Setup, basic, reply};

const FILES: &str = "index.html index.php tool.php a.css admin/index.php docs/index.html docs/a.txt dump.sql dump.sql.gz \
                     private/a.txt private/a.css private/open/b.txt list/open.txt list/secret.txt list/inner/c.txt";

struct Site {
    server: Server,
    _apps: [App; 3],
}

/// Starts a site from a short notation: `|` separates routes and `;` separates keys. The first part holds the site's
/// own keys.
fn site(parts: &str) -> Site {
    let apps = [App::listen().saying("app"), App::listen().saying("other"), App::listen().echoing_cgi()];
    let setup = FILES.split(' ').fold(Setup::new(), |setup, name| setup.file(&format!("www/{name}"), "text"));
    let setup = setup.file("users", ANN);
    let setup = setup.var("APP", apps[0].address()).var("OTHER", apps[1].address()).var("FPM", apps[2].address());
    let routes = parts.replace("WWW", "root = 'www'").replace("PHP", "root = 'www'; php = '$FPM'");
    let routes = routes.replace("PROXY", "proxy = '$APP'").replace("; ", "\n").replace(" | ", "\n[[site.route]]\n");
    Site { server: setup.start(&format!("[[site]]\nlisten = '$ADDR'\n{routes}")), _apps: apps }
}

impl Site {
    /// Asserts that each path in `guarded` gets `status`, from the server and from `explain`, and each in `open` gets
    /// 200.
    #[track_caller]
    fn assert(&self, status: u16, guarded: &str, open: &str) {
        for (targets, expected) in [(guarded, status), (open, 200)] {
            for target in targets.split_whitespace() {
                assert_eq!(self.server.get(target).status, expected, "{target}");
                let said = self.server.cli(&["explain", &format!("http://{}{target}", self.server.address())]).stdout;
                let sign = if status == 401 { "else 401".into() } else { format!("answer    {status}") };
                assert_eq!(said.contains(&sign), expected == status, "{target}: {said}");
            }
        }
    }
}

#[test]
fn a_guard_on_an_index_holds_for_its_directory_and_the_other_way_round() {
    site(" | path = '/admin/index.php'; allow = []; PHP | path = '/docs/index.html'; respond = 403 | PHP").assert(
        403,
        "/admin/ /admin/index.php/x /docs/ //docs/./",
        "/ /docs/a.txt",
    );
    site(" | path = ['/admin/', '/docs']; allow = []; PHP | PHP").assert(
        403,
        "/admin/index.php /admin/index.php/x /docs/ /docs/index.html",
        "/ /docs/a.txt",
    );
    site(" | regex = '/$'; respond = 403 | WWW; PROXY").assert(403, "/docs/", "/docs/index.html /page");
}

#[test]
fn a_script_is_guarded_whatever_follows_its_name() {
    site(r" | regex = '^/tool\.php$'; respond = 404 | PHP").assert(404, "/tool.php/x /tool.php/", "/x");
    site("allow = [] | ext = 'css'; allow = false; PHP | prefix = '/tool.php/share'; allow = false; PHP | PHP").assert(
        403,
        "/tool.php/x.css /missing.css",
        "/a.css /tool.php/share/x",
    );
    site(" | prefix = '/manage'; allow = []; PHP | PHP").assert(403, "/index.php/manage/x /Manage", "/index.php/x");
}

#[test]
fn a_front_controller_or_fallback_keeps_its_guard() {
    site(" | path = '/index.php'; allow = []; PHP | PHP").assert(403, "/ /pretty/link", "/tool.php /a.css");
    site(" | path = '/index.html'; allow = []; WWW | WWW; fallback = '/index.html'").assert(403, "/page", "/a.css");
    site(" | path = '/'; allow = []; PHP | PHP").assert(403, "/ /index.php", "/pretty/link /index.php/link");
}

#[test]
fn a_precompressed_copy_has_the_guard_of_its_original() {
    site(" | ext = 'sql'; respond = 404 | WWW").assert(404, "/dump.sql /dump.sql.gz", "/a.css");
}

#[test]
fn a_file_keeps_its_guard_under_another_prefix_root_or_rewrite() {
    let others = "prefix = '/static'; strip_prefix = true; WWW | prefix = '/p'; strip_prefix = true; root = 'www/private' \
                  | regex = '^/old/(.*)'; rewrite = '/{1}'; WWW";
    for routes in [
        format!(" | prefix = '/private'; allow = []; WWW | {others}"),
        format!(" | {others} | prefix = '/private'; respond = 403 | WWW"),
    ] {
        site(&routes).assert(403, "/static/private/a.txt /p/a.txt /old/private/a.txt", "/static/a.css /old/a.css");
    }
    site(" | prefix = '/members'; strip_prefix = true; root = 'www/private'; allow = [] | WWW").assert(
        403,
        "/private/a.txt",
        "/a.css",
    );
}

#[test]
fn an_apps_path_keeps_its_guard_under_another_prefix_but_another_app_is_free() {
    site(
        " | prefix = '/admin'; allow = []; PROXY | prefix = '/v1'; strip_prefix = true; PROXY \
         | path = '/short'; rewrite = '/admin/x'; PROXY | prefix = '/v2'; strip_prefix = true; proxy = '$OTHER'",
    )
    .assert(403, "/v1/admin /v1/ADMIN/x /v1/a/..;/admin /short", "/v1/x /v2/admin");
}

#[test]
fn an_app_is_one_app_under_any_name_of_its_server() {
    let app = App::listen().saying("app");
    let server =
        Setup::new().var("APP", app.address()).var("NAME", app.address().replace("127.0.0.1", "localhost")).start(
            "[upstream.first]\nservers = '127.0.0.1:1'
         [upstream.second]\nservers = '$APP'
         [upstream.third]\nservers = ['127.0.0.1:1', '$APP']
         [[site.route]]\nprefix = '/admin'\nallow = []\nproxy = 'first'
         [[site.route]]\nprefix = '/v1'\nstrip_prefix = true\nproxy = 'second'
         [[site.route]]\nprefix = '/v2'\nstrip_prefix = true\nproxy = '$NAME'
         [[site.route]]\nproxy = 'third'",
        );
    assert_eq!(["/v1/admin", "/v2/admin", "/v2/x"].map(|path| server.get(path).status), [403, 403, 200]);
}

#[test]
fn a_guard_holds_for_the_spellings_that_apps_take_for_its_path() {
    site(" | prefix = '/admin'; allow = []; PROXY | path = '/Keys'; respond = 403 | PROXY").assert(
        403,
        "/ADMIN /Admin/x /admin;x /admin;x/y /;x/admin /a/..;/admin /admin%5Cx /a/..%5Cadmin /admin%09 /keys /Keys/ /kEYS/;x",
        "/administrator /a;b /Keys/x /A/B/ /a%2Fb",
    );
    site("allow = [] | prefix = '/public'; allow = false; PROXY | ext = 'css'; allow = false; PROXY | PROXY").assert(
        403,
        "/public/..;/admin /public/..;%2Fx/admin /public%2Fx /admin;.css",
        "/public /public/X/ /public/a;b /public/a%2Fb /A.css",
    );
    site(r" | regex = '^/Users/\d+/edit'; respond = 403 | PROXY").assert(
        403,
        "/users/1/edit /USERS/1/edit",
        "/users/1",
    );
    site(" | prefix = '/PRIVATE'; respond = 403 | WWW").assert(403, "/PRIVATE/a.txt", "/private/a.txt");
}

#[test]
fn a_guard_on_a_method_holds_for_its_overrides() {
    let site = site(" | methods = 'DELETE'; allow = []; PROXY | PROXY");
    for header in ["X-HTTP-Method-Override: delete", "X_HTTP_Method: PUT, DELETE"] {
        assert_eq!(site.server.ask("POST /a", &[header], "").status, 403, "{header}");
    }
    site.assert(403, "/a?_method=DELETE", "/a?_method=PUT");
}

#[test]
fn a_route_for_a_file_type_does_not_open_a_guarded_directory() {
    site(" | ext = 'css'; WWW | prefix = '/private'; allow = []; WWW | WWW").assert(403, "/private/a.css", "/a.css");
    for exception in ["allow = false", "prefix = '/private'"] {
        site(&format!(" | ext = 'css'; {exception}; WWW | prefix = '/private'; allow = []; WWW")).assert(
            403,
            "/private/a.txt",
            "/private/a.css",
        );
    }
}

#[test]
fn a_route_above_a_guard_stays_an_exception() {
    site("allow = [] | prefix = '/status'; allow = false; PHP | ext = 'php'; PHP | PHP").assert(403, "/x", "/status/x");
    site(" | path = '/'; WWW | prefix = '/docs'; WWW | respond = 404").assert(404, "/a.css", "/ /docs/");
    site(" | prefix = '/private/open'; WWW | prefix = '/private'; allow = []; WWW").assert(
        403,
        "/private/a.txt",
        "/private/open/b.txt",
    );
    site(" | prefix = '/admin'; client = '127.0.0.1'; PROXY | prefix = ['/admin', '/b']; respond = 403 | PROXY")
        .assert(403, "/B", "/admin/ /ADMIN");
    site(" | prefix = '/browse'; strip_prefix = true; allow = []; WWW | WWW").assert(403, "/browse/a.css", "/a.css");
}

#[test]
fn an_alias_asks_for_its_password_and_the_request_then_goes_on_with_its_body() {
    let site = site(" | path = '/admin/index.php'; basic_auth.file = 'users'; PHP | PHP");
    site.assert(401, "/admin/", "/");
    let response = site.server.ask("POST /admin/", &[&basic("ann", "secret")], "a=1");
    assert_eq!((response.param("REMOTE_USER"), response.param("CONTENT_LENGTH")), (Some("ann"), Some("3")));
}

#[test]
fn an_alias_counts_once_against_its_rate_limit_and_asks_its_service() {
    let service =
        App::listen().answer(|asked| reply(if asked.header("cookie").is_some() { 200 } else { 401 }, &[], ""));
    let guards =
        format!("rate_limit = {{ rate = '1/h', burst = 2 }}; forward_auth.url = 'http://{}'", service.address());
    let site = site(&format!(" | path = '/docs/index.html'; {guards}; WWW | WWW"));
    let statuses =
        [&[][..], &["Cookie: a"], &["Cookie: a"]].map(|headers| site.server.ask("GET /docs/", headers, "").status);
    assert_eq!(statuses, [401, 200, 429]);
    assert_eq!(service.last_request().header("x-forwarded-uri"), Some("/docs/index.html"));
}

#[test]
fn a_listing_leaves_out_what_the_client_would_be_refused() {
    let site = site(
        "listing = true | path = '/list/secret.txt'; allow = '127.0.0.2'; WWW \
         | prefix = '/list/inner'; basic_auth.file = 'users'; WWW | WWW",
    );
    for (client, expected) in [("127.0.0.1", [true, false, false]), ("127.0.0.2", [true, true, false])] {
        let page = Conn::open_from(client, &site.server.address()).get("/list/");
        assert_eq!(["open.txt", "secret.txt", "inner"].map(|name| page.text().contains(name)), expected);
    }
}
