//! Nothing of one user's reaches another.

use super::*;
use crate::harness::{ANN, Authority, basic};

#[test]
fn a_response_that_is_private_or_sets_a_cookie_is_not_stored() {
    let app = counting(&[]);
    let server = start(&app, "cache.lifetime = '1h'", "");
    for header in ["Cache-Control: private", "Cache-Control: no-store", "Set-Cookie: id=1", "Vary: *"] {
        let headers = [&format!("X-Send: {header}")[..], "X-Send: Cache-Control: public, max-age=60"];
        assert_ne!(text(&server, "/", &headers), text(&server, "/", &headers), "{header}");
    }
    assert_eq!(text(&server, "/", &[]), text(&server, "/", &[]), "the page is stored once it turns public");
}

#[test]
fn the_configured_lifetime_neither_stores_for_nor_serves_to_a_user() {
    let app = counting(&[]);
    let server = start(&app, "cache.lifetime = '1h'", "");
    for (index, header) in ["Cookie: id=1", "Authorization: Bearer a", "X-Api-Key: a"].into_iter().enumerate() {
        let target = format!("/{index}");
        let (own, everyones) = (text(&server, &target, &[header]), text(&server, &target, &[]));
        assert!(own != everyones && text(&server, &target, &[header]) != everyones, "{header}");
        assert_eq!(text(&server, &target, &[]), everyones);
    }
}

#[test]
fn authorization_needs_public_and_only_listed_cookies_bypass() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = { lifetime = '1h', bypass_cookies = ['login_*'] }", "");
    assert_eq!([text(&server, "/", &["Authorization: a"]), text(&server, "/", &[])], ["1", "2"]);
    let public = ["Authorization: a", "X-Send: Cache-Control: public, max-age=60"];
    assert_eq!([text(&server, "/p", &public), text(&server, "/p", &["Authorization: b"])], ["3", "3"]);
    assert_eq!(
        [text(&server, "/c", &["Cookie: ga=1", "X-Send: A: b"]), text(&server, "/c", &["Cookie: ga=2"])],
        ["4", "4"]
    );
    let editor = server.ask("GET /c", &["Cookie: ga=1", "Cookie: a=b;login_9=x"], "");
    assert_eq!((editor.text(), &*status(&editor)), ("5", "fwd=bypass; detail=cookie"));
    assert_eq!(text(&server, "/c", &[]), "4");
}

#[test]
fn the_user_that_forward_auth_names_is_in_the_key_and_its_cookie_is_not_stored() {
    let service = App::listen().answer(|request| match request.header("x-who") {
        Some(user) => reply(200, &[&format!("Remote-User: {user}"), &format!("Set-Cookie: s={user}")], ""),
        None => reply(401, &[], ""),
    });
    let app = counting(&[FRESH]);
    let auth = format!("forward_auth = {{ url = 'http://{}/', copy_headers = ['Remote-User'] }}", service.address());
    let server = start(&app, &format!("cache = true\n{auth}"), "");
    assert_eq!(["ann", "bob", "ann"].map(|user| text(&server, "/", &[&format!("X-Who: {user}")])), ["1", "2", "1"]);
    assert_eq!(server.ask("GET /", &["X-Who: bob", "Remote-User: ann"], "").all("set-cookie"), ["s=bob"]);
    assert_eq!(server.get("/").status, 401);
}

#[test]
fn what_request_headers_tell_the_app_is_in_the_key() {
    let (app, authority) = (counting(&[FRESH]), Authority::new("users"));
    let setup = Setup::new().var("APP", app.address()).file("ca.pem", authority.pem());
    let server = setup.identity("site", &authority.issue(&["localhost"])).start(
        "[server]\ncache_dir = 'cache'\n[[site]]\nlisten_tls = '$ADDR'\n\
         tls = { cert = 'site.crt', key = 'site.key', client_ca = 'ca.pem' }\n\
         [[site.route]]\nproxy = '$APP'\ncache = true\n\
         request_headers = { X-Subject = '{client_subject}', X-Lang = '{cookie.lang}', X-Id = '{request_id}' }",
    );
    let ask = |user: &str, headers: &[&str]| {
        let client = authority.client_as(&authority.issue(&[user]));
        client.connect(&server.address(), "localhost").ask("GET /", headers, "").text().to_owned()
    };
    assert_eq!(
        [ask("ann", &[]), ask("bob", &[]), ask("ann", &[]), ask("ann", &["Cookie: lang=de"])],
        ["1", "2", "1", "3"]
    );
}

#[test]
fn guards_run_on_hits() {
    let app = counting(&["Cache-Control: public, max-age=600"]);
    let route = "cache = true\nbasic_auth.file = 'users'\ndeny = '127.0.0.2'";
    let server = Setup::new().var("APP", app.address()).file("users", ANN).start(&config(route, ""));
    let ann = basic("ann", "secret");
    assert_eq!([text(&server, "/", &[&ann]), text(&server, "/", &[&ann])], ["1", "1"]);
    assert_eq!(server.get("/").status, 401);
    assert_eq!(Conn::open_from("127.0.0.2", &server.address()).ask("GET /", &[&ann], "").status, 403);
}

#[test]
fn a_request_that_the_app_would_see_otherwise_than_its_key_poisons_nothing() {
    let app = counting(&[FRESH, "Vary: X-A"]);
    let server = start(&app, "cache = true", "trusted_proxies = '127.0.0.1'\ntrusted_headers = ['X-Forwarded-Host']");
    let cases: [(&[&str], &str); 5] = [
        (&["X-A: 1", "Connection: X-A"], ""),
        (&["X-A: 1", "X-HTTP-Method-Override: DELETE"], ""),
        (&["X-A: 1", "X-Forwarded-Host: other.test"], ""),
        (&["X-A: 1", "X_A: 2"], ""),
        (&["X-A: 1"], "a=body"),
    ];
    for (index, (headers, body)) in cases.into_iter().enumerate() {
        let odd = server.ask(&format!("GET /{index}"), headers, body);
        assert_ne!(text(&server, &format!("/{index}"), &["X-A: 1"]), odd.text(), "{headers:?}");
    }
}

#[test]
fn a_connection_that_ntlm_has_logged_in_passes_the_cache_by() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    let mut user = server.connect();
    user.ask("GET /login", &["Authorization: NTLM abc"], "");
    assert_eq!([user.get("/mail").text(), server.get("/mail").text(), user.get("/mail").text()], ["2", "3", "4"]);
}
