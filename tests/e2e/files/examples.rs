//! The example configs for files, unchanged except for their addresses.

use super::get;
use crate::harness::*;

fn start(setup: Setup, example: &str) -> Server {
    setup.start(&example.replace(":8080", "$ADDR").replace("127.0.0.1:3000", "$APP"))
}

#[test]
fn the_static_site_runs() {
    let setup = Setup::new().file("public/404.html", "lost").file("public/about/index.html", "about");
    let setup = setup.file("public/a.css", "a {}\n".repeat(100)).file("downloads/a.png", "png");
    let server = start(setup, include_str!("../../../conf/examples/static-site.toml"));
    let (page, style) = (server.get("/about/"), get(&server, "/a.css", &["Accept-Encoding: gzip"]));
    assert_eq!((page.text(), page.header("cache-control")), ("about", Some("no-cache")));
    assert_eq!(style.header("cache-control"), Some("public, max-age=86400"));
    assert_eq!(style.header("content-encoding"), Some("gzip"));
    assert_eq!((server.get("/gone").text(), server.get("/downloads/a.png").text()), ("lost", "png"));
    assert!(server.get("/downloads/").text().contains("a.png"));
}

#[test]
fn the_single_page_app_runs() {
    let app = App::listen().saying("api");
    let setup = Setup::new().var("APP", app.address()).file("dist/index.html", "page").file("dist/assets/a-1.js", "js");
    let server = start(setup, include_str!("../../../conf/examples/single-page-app.toml"));
    let page = server.get("/users/7");
    assert_eq!((page.text(), page.header("cache-control")), ("page", Some("no-cache")));
    assert!(server.get("/assets/a-1.js").header("cache-control").unwrap().contains("immutable"));
    assert_eq!((server.get("/assets/a-0.js").status, server.get("/api/users").text()), (404, "api"));
}
