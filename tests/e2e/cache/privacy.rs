//! Nothing of one user's reaches another.

use super::*;
use crate::harness::{ANN, Authority, Cgi, basic};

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
    for (index, header) in
        ["Cookie: id=1", "Authorization: Bearer a", "X-Api-Key: a", "X-User: a", "Signature: a"].into_iter().enumerate()
    {
        let target = format!("/{index}");
        let (own, everyones) = (text(&server, &target, &[header]), text(&server, &target, &[]));
        assert!(own != everyones && text(&server, &target, &[header]) != everyones, "{header}");
        assert_eq!(hot(&server, &target, &["User-Agent: a", "Sec-Fetch-User: ?1"]), everyones);
        assert_ne!(text(&server, &target, &[header]), everyones, "{header}");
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
    assert_eq!(hot(&server, "/mail", &[]), "1");
    let mut user = server.connect();
    user.ask("GET /login", &["Authorization: NTLM abc"], "");
    assert_eq!([user.get("/mail").text(), server.get("/mail").text(), user.get("/mail").text()], ["3", "1", "4"]);
}

#[test]
fn a_login_cookie_bypasses_in_any_spelling_that_an_app_accepts() {
    let app = counting(&[]);
    let server = start(&app, "cache = { lifetime = '1h', bypass_cookies = ['logged_in_*'] }", "");
    for cookie in ["logged.in_1=a", "logged in[1=a", "logged%5Fin_1=a", "a=b, logged_in_1=a", "a=b logged_in_1=a"] {
        let response = server.ask("GET /", &[&format!("Cookie: {cookie}")], "");
        assert_eq!(status(&response), "fwd=bypass; detail=cookie", "{cookie}");
    }
    assert_eq!(status(&server.ask("GET /", &["Cookie: next=logged_in_1"], "")), "fwd=uri-miss; stored");
}

#[test]
fn the_key_holds_each_value_that_an_app_might_take_for_a_keyed_one() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache.key = '{header.X-Tenant} {cookie.my_lang}'", "");
    let requests: [&[&str]; 7] = [
        &[],
        &["X_Tenant: a"],
        &["X-Tenant: a"],
        &["Cookie: my_lang=en"],
        &["Cookie: my_lang=en; my_lang=de"],
        &["Cookie: my.lang=de"],
        &["Cookie: a=b, my_lang=de"],
    ];
    for _ in 0..2 {
        assert_eq!(requests.map(|headers| text(&server, "/", headers)), ["1", "2", "3", "4", "5", "6", "7"]);
    }
    assert_eq!(text(&server, "/", &["Cookie: other=1; my_lang=en"]), "4");
}

#[test]
fn what_chooses_the_script_is_in_the_key() {
    let app = App::listen().script(|mut conn| {
        let script = Cgi::read(&mut conn).params["SCRIPT_NAME"].clone();
        conn.send([Cgi::stdout(format!("{FRESH}\r\n\r\n{script}")), Cgi::end()].concat());
    });
    let setup = Setup::new().var("APP", app.address()).file("www/a.php", "").file("www/b.php", "");
    let server = setup.start(
        "[server]\ncache_dir = 'cache'\n[[site.route]]\nroot = 'www'\nphp = '$APP'\ncache = true\n\
         try_files = ['/{header.X-Team}.php']",
    );
    assert_eq!(["X-Team: a", "X-Team: b"].map(|team| text(&server, "/", &[team])), ["/a.php", "/b.php"]);
}

#[test]
fn the_app_gets_the_host_as_the_key_spells_it() {
    let app = App::listen().answer(|request| reply(200, &[FRESH], request.header("host").unwrap()));
    let server = start(&app, "cache = true", "");
    assert_eq!(["Host: A.test", "Host: a.test"].map(|host| text(&server, "/", &[host])), ["a.test"; 2]);
    assert_eq!(app.requests().len(), 1);
}

#[test]
fn a_hit_is_not_compressed_for_another_sites_request_with_a_login() {
    let app = App::listen().answer(|_| reply(200, &[FRESH, "Vary: Cookie", "Content-Type: text/html"], [b'a'; 5000]));
    let server = start(&app, "cache = true\ncompress = true", "");
    hot(&server, "/", &["Cookie: id=1"]);
    for (site, coding) in [("same-origin", Some("gzip")), ("cross-site", None)] {
        let hit =
            server.ask("GET /", &["Cookie: id=1", "Accept-Encoding: gzip", &format!("Sec-Fetch-Site: {site}")], "");
        assert_eq!((&*status(&hit), hit.header("content-encoding")), ("hit", coding));
    }
}

#[test]
fn what_rewrite_location_puts_into_the_head_is_in_the_key() {
    let app = App::listen().answer(|_| reply(301, &[FRESH, "Location: /home/"], ""));
    let server = start(&app, "cache = true\nrewrite_location = { '/home/' = '/{cookie.name}/' }", "");
    for name in ["ann", "bob"] {
        let response = server.ask("GET /", &[&format!("Cookie: name={name}")], "");
        assert_eq!(response.header("location"), Some(&*format!("/{name}/")));
    }
}
