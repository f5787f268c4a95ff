//! Matchers, actions, and routes that cannot match.

use turnpike_conf::{Action, IfMissing, Matcher, Rewrite, Route};

use crate::{Dir, answering, load, refuses, route, warns};

fn only_route(lines: &str) -> Route {
    load(&route(lines)).sites.remove(0).routes.remove(0)
}

/// Builds a site with one route for each `|`-separated part.
fn routes(parts: &str) -> String {
    let each = |part: &str| format!("[[site.route]]\nrespond = 200\n{}\n", part.replace(';', "\n"));
    format!("[[site]]\n{}", parts.split('|').map(each).collect::<String>())
}

#[test]
fn matchers_are_normalised_and_the_cheap_ones_come_first() {
    let route = only_route(
        "respond = 200\nquery.q = ['a', 'b']\nheader.X-A = '^1'\nregex = 'x'\nclient = '::1'\n\
         methods = ['get', 'Post']\next = ['CSS', '.js', '*.tar.gz']\nprefix = ['/a/', '/']",
    );
    let expected = [
        r#"prefix = ["/a", "/"]"#,
        r#"ext = ["css", "js", "tar.gz"]"#,
        r#"methods = ["GET", "POST", "HEAD"]"#,
        r#"client = "::1/128""#,
        "regex = 'x'",
        "header.X-A = '^1'",
        "query.q = ['a', 'b']",
    ];
    assert_eq!(route.matchers.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
    assert!(matches!(&route.matchers[..2], [Matcher::Prefix(p), Matcher::Ext(e)] if p[1].is_empty() && e[0] == ".css"));
}

#[test]
fn no_byte_in_a_path_gets_past_a_dot_in_a_regex() {
    let route = only_route("regex = '^/größe/.*$'\nrespond = 403");
    let [Matcher::Regex(patterns)] = &route.matchers[..] else { panic!() };
    assert!(patterns[0].is_match(&["/größe/".as_bytes(), b"a\n\xff"].concat()));
}

#[test]
fn faulty_matchers_are_refused() {
    refuses(
        answering,
        &[
            ("prefix = 'api'", r#"write "/api""#),
            ("path = '/a//b'", "cannot have `//`"),
            ("path = '/a/../b'", "cannot have `//`"),
            (&format!("path = '{}'", "/a".repeat(3000)), "4096 bytes at most"),
            ("path = []", "empty list"),
            ("ext = 'css|js'", "not a file extension"),
            ("methods = 'GET, POST'", "not a method"),
            ("regex = '(a'\nrewrite = '/{1}'", "invalid regex: unclosed group"),
            ("regex = '^/(?!a)'", "a route for the exceptions"),
            ("regex = '[äö]'", "(?u)"),
            ("regex = '(a{1000}){1000}'", "size limit"),
            ("header = 'X-A'", "must be a table"),
            ("header.'X A' = 'a'", "not a header name"),
        ],
    );
    warns(
        answering,
        &[("path = '/a%20b'", r#"write "/a b""#), ("prefix = '/a/*'", "no wildcard"), ("path = '/a?b'", "query")],
    );
}

#[test]
fn root_joins_a_fallback_an_upstream_or_php() {
    let action = |lines: &str| only_route(&format!("root = 'public'\n{lines}")).action;
    assert!(matches!(action("metrics = false"), Action::Files { if_missing: IfMissing::NotFound, .. }));
    assert!(
        matches!(action("fallback = 'a.html'"), Action::Files { if_missing: IfMissing::File(f), .. } if f == "/a.html")
    );
    assert!(matches!(action("proxy = ':1'"), Action::Files { if_missing: IfMissing::Proxy(0), .. }));
    assert!(matches!(action("php = ':1'"), Action::Php(php) if php.front_controller.as_deref() == Some("/index.php")));
    let lines = "php = ':1'\nfront_controller = false\nentry_points = ['a.php', '/b/']\nphp_params.HTTPS = 'on'";
    let Action::Php(php) = action(lines) else { panic!() };
    assert_eq!((php.front_controller, php.params[0].0.as_str()), (None, "HTTPS"));
    assert_eq!(php.entry_points, ["/a.php", "/b"]);
}

#[test]
fn fixed_answers_have_a_short_and_a_long_form() {
    assert!(matches!(only_route("redirect = '/a'").action, Action::Redirect { status: 308, .. }));
    assert!(matches!(
        only_route("redirect = { to = '/a', status = 302 }").action,
        Action::Redirect { status: 302, .. }
    ));
    assert!(matches!(only_route("respond = 404").action, Action::Respond { status: 404, body: None }));
    assert!(matches!(only_route("respond.body = 'ok'").action, Action::Respond { status: 200, body: Some(_) }));
    assert!(matches!(only_route("metrics = true").action, Action::Metrics));
    let route = only_route("status = true\nprefix = '/a'\nstrip_prefix = true");
    assert!(matches!((route.action, route.rewrite), (Action::Status, Some(Rewrite::StripPrefix))));
}

#[test]
fn faulty_actions_are_refused() {
    refuses(
        route,
        &[
            ("prefix = '/a'", "has no action"),
            ("root = 'public'\nrespond = 200", "both `root` and `respond`"),
            ("root = 'public'\nproxy = ':1'\nphp = ':2'", "both `proxy` and `php`"),
            ("php = ':1'", "`php` works only with `root`"),
            ("root = 'public'\nproxy = ':1'\nfallback = '/a'", "`fallback` works only with"),
            ("root = 'public'\nfallback = '/../a'", "cannot have"),
            ("root = 'public'\nentry_points = '/a.php'", "works only with `php`"),
            ("redirect = 'example.com{uri}'", "must be a URL or a path"),
            ("redirect = { to = '/', status = 200 }", "301, 302"),
            ("respond = 101", "from 200 to 599"),
            ("respond = 'ok'", "a status or a table"),
            ("respond = { status = 204, body = 'a' }", "cannot have a body"),
            ("status = 404", "`respond = 404`"),
            ("respond = 200\nstrip_prefix = true", "works only with `prefix`"),
            ("respond = 200\nprefix = '/a'\nstrip_prefix = true\nrewrite = '/b'", "cannot have both"),
            ("respond = 200\nrewrite = 'v2{path}'", "must start with `/` or a placeholder"),
            ("respond = 200\nrewrite = '/a/..{path}/../b'", "as a segment"),
        ],
    );
}

#[test]
fn a_missing_root_is_one_warning_however_many_routes_name_it() {
    let twice = |root: &str| route(&format!("prefix = '/a'\nroot = '{root}'\n[[site.route]]\nroot = '{root}'"));
    warns(twice, &[("gone", "gone is missing"), ("main.toml", "is not a directory")]);
}

#[test]
fn a_route_that_can_never_match_is_a_warning() {
    let shadowed = [
        " | path = '/a'",
        "prefix = '/' | regex = 'a'",
        "prefix = '/a' | prefix = '/a/b'; methods = 'GET'",
        "prefix = '/a' | path = ['/a', '/a/']",
        "prefix = '/a' | prefix = '/b' | prefix = ['/a/x', '/b/x']",
        "ext = 'gz' | ext = 'tar.gz'",
        "ext = 'php' | path = '/a.PHP'",
        "ext = 'php' | path = '/a.php'",
        "path = '/a.php' | path = '/a.php/b'",
        "regex = '^/a' | path = '/ab'",
        "methods = 'GET' | methods = 'HEAD'",
        "client = '10.0.0.0/8' | client = '10.1.1.1'",
        "header.a = 'x' | header.A = 'x'; query.b = 'y'",
    ];
    warns(routes, &shadowed.map(|case| (case, "main.toml:2 takes its requests first")));
    warns(routes, &[("path = '/a'; prefix = '/b'", "fails its other"), ("path = '/a'; ext = 'js'", "fails its other")]);
}

#[test]
fn a_guard_that_can_never_match_is_an_error() {
    let shadowed = [
        " | prefix = '/a'; allow = []",
        " | prefix = '/a'; deny = '::1'",
        "prefix = '/a' | path = '/a/b'; basic_auth.file = 'users'",
        "prefix = '/a' | prefix = ['/a/b', '/c']; forward_auth.url = 'http://auth'",
        "prefix = '/a' | regex = '^/a/b.*c'; rate_limit.rate = '1/s'",
        "regex = '^/(.*)$' | prefix = '/a'; allow = []",
        "regex = '^/a/' | prefix = '/a/b'; allow = []",
        "path = '/a'; ext = 'js'; allow = []",
    ];
    refuses(routes, &shadowed.map(|case| (case, "its guard would not hold")));
    let open_first = "[[site]]\n[[site.route]]\nroot = 'public'\n[[site.route]]\nprefix = '/a'\nrespond = 403";
    refuses(str::to_owned, &[(open_first, "main.toml:2 takes those requests first")]);
    for parts in ["regex = '^/$' | prefix = '/a'; allow = []", "prefix = '/a' | regex = '^/a'; allow = []"] {
        load(&routes(parts));
    }
}

#[test]
fn a_route_that_blocks_the_front_controller_is_a_warning() {
    let config = "[[site]]\n[[site.route]]\next = 'php'\nrespond = 404\n[[site.route]]\nroot = 'public'\nphp = ':1'";
    warns(str::to_owned, &[(config, "every request that goes to that `front_controller`")]);
}

#[test]
fn routes_share_the_address_lists_that_they_inherit() {
    let config = load(&format!("[defaults]\ndeny = '::1'\nallow = '::2'\n{}", answering("deny = '::3'")));
    let (outer, inner) = (&config.defaults, &config.sites[0].routes[0].settings);
    assert!(inner.deny.len() == 2 && std::sync::Arc::ptr_eq(&outer.deny[0], &inner.deny[0]));
    assert!(std::sync::Arc::ptr_eq(outer.allow.as_ref().unwrap(), inner.allow.as_ref().unwrap()));
}

#[test]
fn a_route_that_can_match_is_no_warning() {
    for parts in [
        "prefix = '/a/b' | prefix = '/a' | ",
        "prefix = '/a' | prefix = '/ab'",
        "path = '/a' | prefix = '/a'",
        "path = '/' | ",
        "prefix = '/a' | path = ['/a/x', '/b']",
        "prefix = '/a'; methods = 'POST' | prefix = '/a'",
        "path = '/a/x'; prefix = '/a' | path = '/a/y'",
        "methods = 'HEAD' | methods = 'GET'",
        "client = '10.1.1.1' | client = '10.0.0.0/8'",
        "query.a = 'x' | query.A = 'x'",
        r"regex = '\.php$' | path = '/a.php'",
        "path = '/a.php/b'; ext = 'php'",
        "path = '/a.php'; ext = 'js'",
        "path = '/a.php'; prefix = '/a.php/b' | path = '/a.php'",
    ] {
        load(&routes(parts));
    }
}

#[test]
fn a_catch_all_is_noticed_behind_thousands_of_routes() {
    let many: String = (0..5000).map(|number| format!("client = '10.0.{}.{}' |", number / 256, number % 256)).collect();
    let (_, warnings) = Dir::new().try_load(routes(&format!("{many} | path = '/late'"))).unwrap();
    assert_eq!(warnings.iter().count(), 1);
}

#[test]
fn a_route_is_a_candidate_once_for_each_path_that_it_may_match() {
    for (matcher, taken, ruled_out) in [
        ("path = ['/', '/a/x.txt']", &["/", "/a/x.txt"][..], &["*"][..]),
        ("path = '/a.php'", &["/a.php", "/a.php/more"], &["/a.txt"]),
        ("prefix = ['/a', '/a/b', '/api/v1']", &["/a", "/a/b", "/api/v1/x"], &["/", "/b", "/bpi/v2"]),
        ("prefix = '/'", &["/", "/x"], &[]),
        ("ext = ['c', 'js', 'woff2', 'é']", &["/.c", "/a.JS", "/a.WoFF2", "/a.é"], &["/", "/a.json", "/a.js/"]),
        ("ext = ['js', 'php']", &["/a.PHP/more"], &[]),
        ("regex = '^/größe/(.*)'", &["/größe/"], &["/", "/grosse/x"]),
        ("regex = '^/ab?c*'", &["/a"], &["/b"]),
        ("regex = '^/a|^/b|c'", &["/b", "/xc"], &[]),
        ("regex = ['^/a', 'b']", &["/xb"], &[]),
        ("regex = '(?i)^/abc'", &["/ABC"], &[]),
        ("regex = '(?m)^/a'", &["/x\n/a"], &[]),
        ("methods = 'GET'", &["/"], &[]),
    ] {
        let config = crate::load(&answering(matcher));
        for (path, count) in taken.iter().map(|path| (path, 1)).chain(ruled_out.iter().map(|path| (path, 0))) {
            assert_eq!(config.sites[0].candidates(path.as_bytes()).count(), count, "{matcher} {path}");
        }
    }
}

#[test]
fn routes_share_a_pattern() {
    let config =
        crate::load(&(answering("regex = 'a'\nmethods = 'GET'") + "[[site.route]]\nregex = 'a'\nrespond = 204"));
    let last_matchers: Vec<_> = config.sites[0].routes.iter().filter_map(|route| route.matchers.last()).collect();
    let [Matcher::Regex(first), Matcher::Regex(second)] = last_matchers[..] else { panic!() };
    assert!(std::sync::Arc::ptr_eq(&first[0], &second[0]));
}

#[test]
fn routes_share_a_root() {
    let config = crate::load(&(route("prefix = '/a'\nroot = 'public'") + "[[site.route]]\nroot = './public/'"));
    let actions: Vec<_> = config.sites[0].routes.iter().map(|route| &route.action).collect();
    let [Action::Files { root: first, .. }, Action::Files { root: second, .. }] = actions[..] else { panic!() };
    assert!(std::ptr::eq(first.single().unwrap(), second.single().unwrap()));
}

fn regex_site(patterns: &[String]) -> turnpike_conf::Config {
    let routes = patterns.iter().map(|pattern| format!("[[site.route]]\nregex = '{pattern}'\nrespond = 200\n"));
    crate::Dir::new().try_load(format!("[[site]]\n{}", routes.collect::<String>())).unwrap().0
}

#[test]
fn of_a_thousand_unanchored_patterns_only_the_one_that_matches_is_tried() {
    for (shape, path) in [
        (r"/page#/(\d+)", "/a/page777/1"),
        (r"/a-long-shared-part/\d+/v#$", "/a-long-shared-part/1/v777"),
        (r"(?i)\.(x#a|y#b)$", "/a.Y777B"),
    ] {
        let patterns: Vec<_> = (1000..2000).map(|n| shape.replace('#', &n.to_string()[1..])).collect();
        let config = regex_site(&patterns);
        let tried: Vec<_> = config.sites[0].candidates(path.as_bytes()).collect();
        assert!(tried.len() == 1 && tried[0].matchers[0].matches_path(path.as_bytes()) == Some(true), "{shape}");
        assert_eq!(config.sites[0].candidates(b"/a-long-shared-part/index.html").count(), 0);
    }
}

#[test]
fn every_matching_regex_route_is_a_candidate_in_file_order() {
    let pieces = [
        "a", "b", "Ab", "/", "ba/", ".", "a?", "b+", "(ab)*", "(a|bb)", "(ab|)", "(a/|.)", "(?i:aB)", "[aA]", "[ab]",
        "^", "$", r"\b", "(b/a){2}", "(?ui:k)", "é", "(/a|^b)",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    let mut join = |pieces: &[&str], most| -> String {
        (0..random.usize(1..most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    };
    for _ in 0..10 {
        let config = regex_site(&(0..40).map(|_| join(&pieces, 5)).collect::<Vec<_>>());
        for _ in 0..200 {
            let path = join(&["a", "b", "A", "B", "/", "é", "\u{212a}", "k"], 9);
            let matches = |route: &&turnpike_conf::Route| route.matchers[0].matches_path(path.as_bytes()) == Some(true);
            let all: Vec<_> = config.sites[0].routes.iter().filter(matches).map(|route| route.origin).collect();
            let found = config.sites[0].candidates(path.as_bytes()).filter(matches).map(|route| route.origin);
            assert_eq!(found.collect::<Vec<_>>(), all, "{path}");
        }
    }
}
