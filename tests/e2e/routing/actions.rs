//! `respond`, `redirect`, and the placeholders in them.

use crate::harness::{Conn, Server};

#[test]
fn respond_gives_its_status_and_its_body_as_written() {
    let server = Server::start(
        "[[site.route]]\npath = '/json'\nrespond = { status = 201, body = '{\"a\": \"{path} \u{e4}\"}' }
         [[site.route]]\nrespond = 410",
    );
    let response = server.ask("POST /json", &[], "ignored");
    assert_eq!((response.status, response.text()), (201, "{\"a\": \"{path} \u{e4}\"}"));
    let response = server.get("/<script>");
    assert!(matches!(response.status, 400 | 410) && !response.text().contains("<script>"), "{response:?}");
    assert!(server.get("/").text().contains("410"));
}

#[test]
fn redirect_is_308_unless_it_says_otherwise() {
    let server = Server::start(
        "[[site.route]]\npath = '/temp'\nredirect = { to = '/there', status = 302 }
         [[site.route]]\nredirect = 'https://example.com{uri}'",
    );
    let mut client = server.connect();
    let response = client.get("/temp");
    assert_eq!((response.status, response.header("location")), (302, Some("/there")));
    for uri in ["/", "/a%20b/%2F%0d%0a?c=%26&d"] {
        let response = client.get(uri);
        assert_eq!((response.status, response.header("location")), (308, Some(&*format!("https://example.com{uri}"))));
    }
}

#[test]
fn a_capture_is_encoded_again_in_a_location() {
    let server = Server::start("[[site.route]]\nregex = '(?s)^/old/(.*)'\nredirect = '/new/{1}'");
    for rest in ["a/b", "a%20b", "%C3%A4", "a%3Fb%23c%25", "%0D%0ASet-Cookie:%20a"] {
        assert_eq!(server.get(&format!("/old/{rest}")).header("location"), Some(&*format!("/new/{rest}")));
    }
}

#[test]
fn a_header_stays_one_value_in_a_locations_query() {
    let server = Server::start("[[site.route]]\nredirect = '/login?lang={header.X-Lang}&x=1'");
    let response = server.ask("GET /", &["X-Lang: a&b=c#d"], "");
    assert_eq!(response.header("location"), Some("/login?lang=a%26b%3Dc%23d&x=1"));
}

#[test]
fn a_redirect_within_the_site_never_leads_to_another() {
    let server = Server::start(
        "[[site.route]]\nregex = '^/old(?:/|-)(.*)'\nredirect = '/{1}'
         [[site.route]]\nredirect = '{path}/'",
    );
    for target in ["//other.test", "/old-/other.test", "/old/%5Cother.test", "/\\other.test", "/old/%09/other.test"] {
        let response = server.get(target);
        let location = response.header("location").unwrap_or_default();
        assert!(!["//", "/\\", "/\t"].iter().any(|start| location.starts_with(start)), "{target} led to {location}");
    }
}

#[test]
fn which_part_of_a_url_a_placeholder_lands_in_does_not_depend_on_its_value() {
    let cases = [
        ("https://example.com{1}", "/a/b", "https://example.com/a/b"),
        ("https://example.com{1}", ".other.test", "https://example.com/.other.test"),
        ("https://example.com{1}", "@other.test", "https://example.com/@other.test"),
        ("https://{host}{1}", "x.test", "https://localhost/x.test"),
        ("https://app{1}.example.com/", ".other.test/", "https://app.other.test%2F.example.com/"),
        ("https://app{1}.example.com/", "/", "https://app%2F.example.com/"),
        ("https://{1}.example.com{path}", "a", "https://a.example.com/6a"),
        ("/{header.X-None}/{1}", "a/b", "/a/b"),
        ("/v2{uri}/end", "a?b", "/v2/8a%3Fb/end"),
        ("/new?{query}", "", "/new"),
        ("/new#why?", "", "/new#why?"),
        ("https://example.com{header.X-None}{1}", ".other.test", "https://example.com/.other.test"),
        ("https://example.com{query}", "?/.other.test", "https://example.com/%2F.other.test"),
        ("https://{header.X-None}/{1}", "other.test", "https://localhost/other.test"),
        ("{scheme}:{1}", "//other.test", "http:/other.test"),
    ];
    let route =
        |(n, (to, ..)): (usize, &(&str, _, _))| format!("[[site.route]]\nregex = '^/{n:x}(.*)'\nredirect = '{to}'\n");
    let server = Server::start(&cases.iter().enumerate().map(route).collect::<String>());
    for (n, (to, rest, expected)) in cases.into_iter().enumerate() {
        assert_eq!(server.get(&format!("/{n:x}{rest}")).header("location"), Some(expected), "{to}");
    }
}

#[test]
fn repeated_slashes_before_a_group_do_not_split_the_segment_that_it_lands_in() {
    let server = Server::start("[[site.route]]\nregex = '^/old/([^/]+)$'\nredirect = '/page-{1}.html/{1}'");
    for slashes in ["/", "%2F", "%2f/"] {
        let response = server.get(&format!("/old/{slashes}a"));
        assert_eq!(response.header("location"), Some(&*format!("/page-a.html/{slashes}a")));
    }
}

#[test]
fn only_the_operator_may_put_a_dot_segment_into_a_location() {
    let server = Server::start("[[site.route]]\nregex = '^/old(.*)'\nredirect = '../new/{1}'");
    assert_eq!(server.get("/old..a").header("location"), Some("../new/..a"));
    assert_eq!(["/old../a", "/old%2e%2e", "/old..%2Fa", "/old..;/a"].map(|target| server.get(target).status), [400; 4]);
}

#[test]
fn each_placeholder_gives_its_fact() {
    let server = Server::start(
        r#"[[site.route]]
        regex = '^/(\w)(x)?'
        respond = 200
        [site.route.response_headers]
        X-Line = "{method} {scheme}://{host}{path} {query} {uri}"
        X-Client = "{client_ip} {header.user-agent} {cookie.id}"
        X-Absent = "[{header.X-None}{cookie.none}{2}]"
        X-Capture = "{1}"
        X-Id = "{request_id}""#,
    );
    let headers = ["Host: Example.COM:81", "User-Agent: tester", "Cookie: xid=1; id=2; idx=3"];
    let response = Conn::open_from("127.0.0.9", &server.address()).ask("PUT /a%20b?c=d", &headers, "");
    assert_eq!(response.header("x-line"), Some("PUT http://example.com/a%20b c=d /a%20b?c=d"));
    assert_eq!(response.header("x-client"), Some("127.0.0.9 tester 2"));
    assert_eq!(response.header("x-absent"), Some("[]"));
    assert_eq!(response.header("x-capture"), Some("a"));
    assert_ne!(response.header("x-id"), server.get("/a").header("x-id"));
}

#[test]
fn a_capture_cannot_start_a_header_of_its_own() {
    let server =
        Server::start("[[site.route]]\nregex = '(?s)^/(.*)'\nrespond = 200\nresponse_headers = { X-Name = '{1}' }");
    let response = server.get("/a%0D%0AX-Added:%20b%0A%0Ac");
    assert_eq!(response.header("x-added"), None);
    assert!(response.header("x-name").unwrap().ends_with('c'), "{response:?}");
}
