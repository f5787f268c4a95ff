//! `uwsgi`, against a mock of uWSGI.

use crate::harness::{ANN, App, Cgi, Conn, Message, Recipe, Server, Setup, basic, chunk, noise, reply};

fn start(app: &App, more: &str) -> Server {
    let setup = Setup::new().var("APP", app.address()).file("users", ANN);
    setup.start(&format!("[[site.route]]\nuwsgi = '$APP'\n{more}"))
}

/// Makes a request that the app answers with `output` and a close. Returns what the app and the client got.
fn exchange(app: &App, client: &mut Conn, line: &str, headers: &[&str], output: &str) -> (Cgi, Message) {
    client.send_request(line, headers, "");
    let mut upstream = app.accept();
    let request = Cgi::read_uwsgi(&mut upstream);
    upstream.send(output);
    drop(upstream);
    (request, client.read_response())
}

const EMPTY: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

#[test]
fn the_path_is_path_info_and_a_stripped_prefix_is_script_name() {
    let app = App::listen();
    let server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nprefix = '/shop'\nstrip_prefix = true\nuwsgi = '$APP'\nuwsgi_params = { TIER = 'm-{method}' }\n\
         [[site.route]]\nuwsgi = '$APP'",
    );
    let mut client = server.connect();
    for (target, expected) in [
        ("/a%20b?c=%20", [Some(""), Some("/a b"), Some("c=%20"), None]),
        ("/shop/cart", [Some("/shop"), Some("/cart"), Some(""), Some("m-GET")]),
        ("/shop", [Some("/shop"), Some(""), Some(""), Some("m-GET")]),
    ] {
        let headers = ["X-A: 1", "X_A: 2", "Proxy: evil"];
        let (Cgi { params, .. }, _) = exchange(&app, &mut client, &format!("GET {target}"), &headers, EMPTY);
        let param = |name: &str| params.get(name).map(String::as_str);
        assert_eq!(["SCRIPT_NAME", "PATH_INFO", "QUERY_STRING", "TIER"].map(param), expected);
        assert_eq!(["REQUEST_URI", "HTTP_X_A", "HTTP_PROXY"].map(param), [Some(target), Some("1"), None]);
    }
    assert!(server.cli(&["explain", &format!("http://{}/a", server.address())]).stdout.contains("PATH_INFO=/a"));
}

#[test]
fn a_body_always_has_its_length_declared() {
    let (app, body) = (App::listen(), noise(300_000));
    let app = app.script(|mut conn| {
        let request = Cgi::read_uwsgi(&mut conn);
        assert!(!request.params.contains_key("HTTP_TRANSFER_ENCODING"));
        conn.send(reply(200, &[], request.stdin));
    });
    for setting in ["", "buffer_request = false"] {
        let server = start(&app, setting);
        assert!(server.ask("PUT /", &[], &body).body == body);
        assert!(server.ask("POST /", &["Transfer-Encoding: chunked"], [chunk(&body), chunk("")].concat()).body == body);
    }
}

#[test]
fn a_response_has_either_kind_of_head_and_ends_in_any_of_three_ways() {
    let app = App::listen();
    let server = start(&app, "");
    let mut client = server.connect();
    for head in ["HTTP/1.1 404 Not Found", "HTTP/2.0 404 Not Found", "Status: 404 Not Found"] {
        for rest in [
            "Content-Length: 5\r\n\r\nhello, and more",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
            "Connection: close\r\n\r\nhello",
        ] {
            let (_, response) = exchange(&app, &mut client, "GET /", &[], &format!("{head}\r\n{rest}"));
            assert_eq!((response.status, response.text(), response.header("Status")), (404, "hello", None), "{rest}");
        }
    }
    for output in ["", "<html>\n", "HTTP/1.1 200 OK\r\nContent-"] {
        assert_eq!(exchange(&app, &mut server.connect(), "POST /", &[], output).1.status, 502);
    }
}

#[test]
fn variables_of_64_kib_are_refused() {
    let app = App::listen();
    let server = start(&app, "[server]\nmax_header_size = '128KiB'\n[log]\nlevel = 'info'");
    let [first, second] = ["A", "B"].map(|name| format!("{name}: {}", "x".repeat(33_000)));
    assert_eq!(server.ask("GET /", &[&first, &second], "").status, 431);
    assert!(app.try_accept().is_none());
    server.wait_error("uwsgi takes less than 64 KiB");
}

#[test]
fn a_head_that_uwsgi_drops_for_its_size_does_not_count_against_the_server() {
    let app = App::listen();
    let server = Setup::new()
        .var("APP", app.address())
        .start("[[site.route]]\nuwsgi = 'app'\n[upstream.app]\nservers = ['$APP']\nmax_fails = 1");
    let cookie = format!("Cookie: a={}", "b".repeat(5000));
    assert_eq!(exchange(&app, &mut server.connect(), "POST /large", &[&cookie], "").1.status, 502);
    assert_eq!(exchange(&app, &mut server.connect(), "POST /small", &[], "").1.status, 502);
    server.wait_error("max_fails");
    let log = server.error_log();
    let order = ["uWSGI's buffer-size", "POST /small", "max_fails"].map(|text| log.find(text).unwrap());
    assert!(order.is_sorted(), "{log}");
}

#[test]
fn an_upgrade_becomes_a_tunnel() {
    let app = App::listen();
    let server = start(&app, "");
    let mut client = server.connect();
    client.send_request("GET /", &["Connection: upgrade", "Upgrade: websocket"], "");
    let mut upstream = app.accept();
    assert_eq!(Cgi::read_uwsgi(&mut upstream).params["HTTP_UPGRADE"], "websocket");
    upstream.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi");
    assert_eq!(client.read_head().status, 101);
    client.expect("hi");
    client.send("ho");
    upstream.expect("ho");
}

#[test]
fn a_guard_runs_first_and_names_the_user() {
    let app = App::listen();
    let server = start(&app, "basic_auth = { realm = 'Staff', file = '$DIR/users' }");
    assert_eq!(server.get("/").status, 401);
    let (request, _) = exchange(&app, &mut server.connect(), "GET /", &[&basic("ann", "secret")], EMPTY);
    assert_eq!(request.params["REMOTE_USER"], "ann");
}

#[test]
fn a_response_is_cached() {
    let app = App::listen().script(|mut conn| {
        Cgi::read_uwsgi(&mut conn);
        conn.send(reply(200, &["Cache-Control: max-age=60"], "page"));
    });
    let server = start(&app, "cache = true\n[server]\ncache_dir = '$DIR/cache'");
    let mut client = server.connect();
    assert_eq!([client.get("/").text(), client.get("/").text()], ["page"; 2]);
    assert_eq!(app.connections(), 1);
}

#[test]
fn a_health_check_is_a_wsgi_request() {
    let app = App::listen();
    let _server = Setup::new()
        .var("APP", app.address())
        .start("[[site.route]]\nuwsgi = 'app'\n[upstream.app]\nservers = ['$APP']\nhealth = { path = '/up?deep' }");
    let Cgi { params, .. } = Cgi::read_uwsgi(&mut app.accept());
    assert_eq!(["REQUEST_METHOD", "PATH_INFO", "QUERY_STRING"].map(|name| &params[name]), ["GET", "/up", "deep"]);
}

#[test]
fn the_recipe_serves_static_files_and_passes_the_rest_on() {
    let app = App::listen();
    let recipe = Recipe::read("uwsgi.md", "Run a Django or Flask site")
        .with("unix:/run/uwsgi/shop.sock", "$APP")
        .with("/srv/shop", "$DIR")
        .with("8080", "'$ADDR'");
    let server = Setup::new().var("APP", app.address()).file("static/a.css", "css").start(&recipe.config(0));
    assert_eq!(server.get("/static/a.css").text(), "css");
    assert_eq!(exchange(&app, &mut server.connect(), "GET /cart", &[], EMPTY).0.params["PATH_INFO"], "/cart");
}

#[test]
fn uwsgi_keys_are_checked() {
    for (route, message) in [
        ("uwsgi = 'https://127.0.0.1:1'", "`uwsgi` speaks uwsgi"),
        ("proxy = 'uwsgi://127.0.0.1:1'", "to `uwsgi`"),
        ("fastcgi = ':1'\nuwsgi_params = { A = 'b' }", "`uwsgi`"),
        ("path = '/a'\nfastcgi = ':1'\n[[site.route]]\nuwsgi = ':1'", "both FastCGI and uwsgi"),
    ] {
        let setup = Setup::new();
        setup.configure(&format!("[[site.route]]\n{route}"));
        let check = setup.cli(&["check"]);
        assert!(check.code != Some(0) && check.stderr.contains(message), "{check:?}");
    }
}
