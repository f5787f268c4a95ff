//! `forward_auth`: the request that the auth service gets, and how its response is used.

use crate::harness::{App, Conn, Server, Setup, free_address, noise, reply};

/// Starts an app that the auth `service` guards, except for `/open`. `keys` go into the `forward_auth` table.
fn guarded(service: &str, keys: &str) -> (App, Server) {
    let app = App::listen().answer(|request| reply(200, &["Set-Cookie: app=1"], &request.body));
    let server = Setup::new().var("AUTH", service).var("APP", app.address()).start(&format!(
        "[server]\ntrusted_proxies = '127.0.0.2'
         [[site.route]]\nprefix = '/open'\nproxy = '$APP'
         [[site.route]]\nproxy = '$APP'\ntimeouts = {{ upstream = '3s' }}
         [site.route.forward_auth]\nurl = 'http://$AUTH/verify?a=b'\n{keys}"
    ));
    (app, server)
}

fn answering(status: u16, headers: &'static [&str]) -> App {
    App::listen().answer(move |_| reply(status, headers, "the service's page"))
}

#[test]
fn the_service_hears_of_the_request_and_only_the_app_gets_its_body() {
    let service = answering(202, &[]);
    let (app, server) = guarded(service.address(), "");
    let headers = ["Host: app.test:8080", "Cookie: s=1", "Accept: text/html", "Range: bytes=1-", "If-None-Match: *"];
    let mut client = server.connect();
    assert_eq!(client.ask("PUT /a%20b?c=d", &headers, "upload").text(), "upload");
    let asked = service.last_request();
    assert_eq!((&*asked.method, &*asked.target, asked.text()), ("GET", "/verify?a=b", ""));
    for (name, value) in [
        ("host", Some(service.address())),
        ("x-forwarded-method", Some("PUT")),
        ("x-forwarded-proto", Some("http")),
        ("x-forwarded-host", Some("app.test:8080")),
        ("x-forwarded-uri", Some("/a%20b?c=d")),
        ("x-forwarded-for", Some("127.0.0.1")),
        ("x-original-url", Some("http://app.test:8080/a%20b?c=d")),
        ("x-request-id", app.last_request().header("x-request-id")),
        ("cookie", Some("s=1")),
        ("accept", Some("text/html")),
        ("range", None),
        ("if-none-match", None),
        ("content-length", None),
    ] {
        assert_eq!(asked.header(name), value, "{name}");
    }
    assert_eq!(client.get("/").status, 200);
    assert_eq!((service.requests().len(), service.connections()), (2, 1));
}

#[test]
fn the_service_judges_what_was_routed_whatever_the_client_spells_or_claims() {
    let service = answering(200, &[]);
    let (_app, server) = guarded(service.address(), "");
    let claims = [
        "Host: App.Test.",
        "X-Forwarded-Host: public.test",
        "X-Forwarded-Uri: /public",
        "X_Forwarded_Uri: /public",
        "X-Original-URL: http://public.test/",
        "X-Forwarded-For: 10.0.0.1, 192.0.2.1",
    ];
    for (peer, client) in [("127.0.0.1", "127.0.0.1"), ("127.0.0.2", "192.0.2.1")] {
        Conn::open_from(peer, &server.address()).ask("GET //%61dmin%2Fx", &claims, "");
        let asked = service.last_request();
        assert_eq!(asked.header("x-original-url"), Some("http://app.test/admin/x"));
        assert_eq!(asked.header("x-forwarded-for"), Some(client));
        assert!(!asked.head.contains("public"), "{asked:?}");
    }
}

#[test]
fn a_login_leads_back_to_the_url_as_the_client_spelled_it() {
    let service = App::listen()
        .answer(|asked| reply(302, &[&format!("Location: {}", asked.header("x-forwarded-uri").unwrap())], ""));
    let (_app, server) = guarded(service.address(), "");
    for (target, expected) in
        [("/queues/%2F/a%2Bb?c=%2f", None), ("/a//%7e", None), ("//\\a.test/", Some("/%5Ca.test/"))]
    {
        assert_eq!(server.get(target).header("location"), Some(expected.unwrap_or(target)));
    }
}

#[test]
fn no_spelling_gets_past_a_rule_of_the_service() {
    let service = App::listen().answer(|asked| {
        reply(if asked.header("x-forwarded-uri").unwrap().starts_with("/admin/") { 403 } else { 200 }, &[], "")
    });
    let (app, server) = guarded(service.address(), "");
    for target in ["/%61dmin/x", "//admin/x", "/admin%2Fx", "/%2Fadmin/x", "/admin;a/x", "/a/..;/admin/x", "/admin%5Cx"]
    {
        assert_eq!(server.get(target).status, 403, "{target}");
    }
    assert_eq!(app.connections(), 0);
    assert_eq!(server.get("/queues/%2F/a%2Bb").status, 200);
    assert_eq!(app.last_request().target, "/queues/%2F/a%2Bb");
}

#[test]
fn a_copied_header_reaches_the_app_though_a_client_could_not_send_it() {
    let service = answering(200, &["X-Forwarded-User: ann"]);
    let (app, server) = guarded(service.address(), "copy_headers = 'X-Forwarded-User'");
    server.ask("GET /", &["X-Forwarded-User: root"], "");
    assert_eq!(app.last_request().all("x-forwarded-user"), ["ann"]);
}

#[test]
fn the_app_gets_the_identity_from_the_service_and_never_from_the_client() {
    let service = answering(200, &["Remote-User: ann", "Remote-Groups: a", "Remote-Groups: b", "X-Other: 1"]);
    let (app, server) = guarded(service.address(), "copy_headers = ['Remote-User', 'Remote-Groups', 'Remote-Email']");
    let forged = [
        "remote-user: root",
        "Remote_User: root",
        "Remote.Groups: root",
        "Remote-Email: root",
        "Connection: Remote-User",
    ];
    server.ask("GET /", &forged, "");
    let seen = app.last_request();
    assert_eq!((seen.header("remote-user"), seen.all("remote-groups")), (Some("ann"), vec!["a", "b"]));
    assert!(!seen.head.contains("root") && seen.header("x-other").is_none(), "{seen:?}");
    assert!(!service.last_request().head.contains("root"));

    server.ask("GET /open", &forged, "");
    assert!(app.last_request().target == "/open" && !app.last_request().head.contains("root"));
}

#[test]
fn a_copied_authorization_replaces_the_one_that_the_service_has_seen() {
    let service = answering(200, &["Authorization: Bearer inner"]);
    let (app, server) = guarded(service.address(), "copy_headers = 'Authorization'");
    for (line, expected) in [("GET /", "Bearer inner"), ("GET /open", "Bearer outer")] {
        server.ask(line, &["Authorization: Bearer outer"], "");
        assert_eq!(app.last_request().header("authorization"), Some(expected));
    }
    assert_eq!(service.last_request().header("authorization"), Some("Bearer outer"));
}

#[test]
fn a_renewed_session_cookie_reaches_the_client() {
    let service = answering(202, &["Set-Cookie: session=2", "Set-Cookie: more=3"]);
    let (_app, server) = guarded(service.address(), "");
    assert_eq!(server.get("/").all("set-cookie"), ["app=1", "session=2", "more=3"]);
}

#[test]
fn any_other_answer_goes_to_the_client() {
    for status in [302, 401, 403, 500] {
        let service = answering(status, &["Location: https://login.test/", "Set-Cookie: state=1"]);
        let (app, server) = guarded(service.address(), "");
        let mut client = server.connect();
        let response = client.ask("POST /", &[], "unread");
        assert_eq!((response.status, response.text()), (status, "the service's page"));
        assert_eq!(
            (response.header("location"), response.header("set-cookie")),
            (Some("https://login.test/"), Some("state=1"))
        );
        assert_eq!(app.connections(), 0);
    }
}

#[test]
fn sign_in_turns_a_401_into_a_redirect() {
    for (status, expected) in [(401, (302, Some("/start?rd=/a%3Fb%3D1%26c"))), (403, (403, None))] {
        let service = answering(status, &[]);
        let response = guarded(service.address(), "sign_in = '/start?rd={uri}'").1.get("/a?b=1&c");
        assert_eq!((response.status, response.header("location")), expected);
    }
}

#[test]
fn a_page_that_is_too_long_is_replaced_by_our_own() {
    let service = App::listen().answer(|_| reply(403, &["Content-Type: image/png"], noise(1 << 20)));
    let response = guarded(service.address(), "").1.get("/");
    assert!(
        response.status == 403
            && response.text().contains("403")
            && response.header("content-type") != Some("image/png")
    );
}

#[test]
fn a_service_that_fails_lets_nobody_in() {
    let answers =
        ["", "nonsense\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", "HTTP/1.1 101 Go\r\n\r\n"];
    let broken = answers.map(|answer| {
        App::listen().script(move |mut conn| {
            conn.read_request();
            conn.send(answer);
        })
    });
    let (down, silent) = (free_address(), App::listen());
    for (service, status) in
        broken.iter().map(|app| (app.address(), 502)).chain([(&*down, 502), (silent.address(), 504)])
    {
        let (app, server) = guarded(service, "");
        assert_eq!((server.get("/").status, app.connections()), (status, 0));
        assert_eq!(server.wait_error(service).contains("timeouts.upstream"), status == 504);
    }
}
