//! The matchers `exists` and `not_client`, and `respond = "close"`.

use crate::harness::{
    App, Conn, Recipe, Setup,
    h2::{Event, H2Conn},
    wait_until,
};

#[test]
fn the_recipe_puts_up_a_page_for_all_but_one_network() {
    let app = App::listen().saying("app");
    let recipe = Recipe::read("maintenance.md", "Put up a maintenance page")
        .with("127.0.0.1:3000", app.address())
        .with("10.0.0.0/8", "127.0.0.2");
    let server = Setup::new().file("maintenance.html", "back soon").start(&recipe.config(0));
    let explained = || server.cli(&["explain", "http://$ADDR/"]).stdout;
    assert_eq!(server.get("/").text(), "app");
    assert!(explained().contains("maintenance.flag\" does not match"));

    assert_eq!(server.shell(&recipe.block("sh", 0)).code, Some(0));
    wait_until("the page", || server.get("/").status == 503);
    let page = server.ask("POST /any", &[], "form");
    assert_eq!(
        (page.text(), page.header("retry-after"), page.header("cache-control")),
        ("back soon", Some("600"), Some("no-store"))
    );
    let from_inside = |headers| Conn::open_from("127.0.0.2", &server.address()).ask("GET /A;b/", headers, "").status;
    assert_eq!([from_inside(&[][..]), from_inside(&["X-Forwarded-For: 203.0.113.7"])], [200, 503]);
    assert!(explained().contains("503 Service Unavailable"));
    server.reload(&recipe.config(0));
    assert_eq!(server.get("/").status, 503);

    assert_eq!(server.shell(&recipe.block("sh", 1)).code, Some(0));
    wait_until("the app", || server.get("/").status == 200);
}

#[test]
fn a_flag_closes_the_other_urls_of_its_route_and_leaves_earlier_routes_open() {
    let setup = Setup::new().file("www/shop/index.html", "shop").file("www/shop/logo.png", "logo").file("b", "");
    let server = setup.start(
        "[[site.route]]\npath = '/shop/logo.png'\nroot = 'www'\n\
         [[site.route]]\nprefix = '/shop'\nexists = ['a', 'b']\nrespond = 503\n\
         [[site.route]]\nprefix = '/old'\nstrip_prefix = true\nroot = 'www/shop'\n\
         [[site.route]]\nroot = 'www'",
    );
    assert_eq!(["/shop/", "/old/", "/shop/logo.png"].map(|target| server.get(target).status), [503, 503, 200]);
}

#[test]
fn close_sends_nothing_and_spares_the_other_streams() {
    let server = Setup::new().file("www/trap/index.html", "secret").start(
        "[[site.route]]\npath = '/trap/index.html'\nrespond = 'close'\nmax_body = 1\n[[site.route]]\nroot = 'www'",
    );
    for (line, body) in [
        ("GET /trap/index.html", ""),
        ("GET /trap/", ""),
        ("TRACE /trap/index.html", ""),
        ("PUT /trap/index.html", "long"),
    ] {
        let mut client = server.connect();
        client.send_request(line, &[], body);
        assert_eq!(client.read_to_close(), b"", "{line}");
    }
    server.wait_access("\"GET /trap/index.html HTTP/1.1\" 444 ");

    let mut client = H2Conn::client(server.connect(), &[]);
    let stream = client.open("GET /trap/index.html", &[], true);
    assert!(matches!(client.event(stream), Event::Reset(_)));
    assert_eq!(client.get("/other").status, 404);
    assert!(server.cli(&["explain", "http://$ADDR/trap/"]).stdout.contains("the connection or stream is closed"));
}
