//! `listing`.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use serde_json::{Value, json};

use super::{assert_statuses, get, serving, set_date};
use crate::harness::*;

/// Returns the targets of the links in a listing's rows.
fn links(page: &Message) -> Vec<&str> {
    page.text().split("<td><a href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

fn as_json(server: &Server, target: &str) -> Value {
    let response = get(server, target, &["Accept: application/json, */*"]);
    assert_eq!((response.header("content-type"), response.header("vary")), (Some("application/json"), Some("Accept")));
    serde_json::from_slice(&response.body).unwrap()
}

#[test]
fn names_show_as_text_and_every_link_works() {
    let names: [&[u8]; 9] = [
        "größe".as_bytes(),
        b"a#b",
        b"<b>.txt",
        b"\"q\" & 'r'",
        b"javascript:x",
        b"100%",
        b"a?b",
        b"new\nline",
        b"\xff",
    ];
    let server = serving(Setup::new().file("www/<i>/.hidden", ""), "listing = true");
    names.iter().for_each(|name| fs::write(server.path("www/<i>").join(OsStr::from_bytes(name)), name).unwrap());
    let page = server.get("/%3Ci%3E/");
    for text in [">größe<", ">a#b<", ">&lt;b&gt;.txt<", "&lt;i&gt;/"] {
        assert!(page.text().contains(text), "{text}");
    }
    for text in ["<b>", "<i>", "\"javascript:", "hidden"] {
        assert!(!page.text().contains(text), "{text}");
    }
    let json = as_json(&server, "/%3Ci%3E/");
    let urls: Vec<_> = json.as_array().unwrap().iter().map(|item| item["url"].as_str().unwrap()).collect();
    assert_eq!(links(&page), [&["../"], &urls[..]].concat());
    let mut fetched: Vec<_> = urls.iter().map(|url| server.get(&format!("/%3Ci%3E/{url}")).body).collect();
    fetched.retain(|body| names.contains(&&body[..]));
    fetched.dedup();
    assert_eq!(fetched.len(), names.len());
}

#[test]
fn directories_come_first_and_the_query_sorts() {
    let setup = Setup::new().file("www/v10", "1").file("www/v9", "333").file("www/W", "22").file("www/z/a", "");
    let server = serving(setup, "listing = true");
    [("www/W", 1), ("www/v10", 2), ("www/v9", 3)].into_iter().for_each(|(name, date)| set_date(&server, name, date));
    for (query, expected) in [
        ("", ["z/", "v9", "v10", "W"]),
        ("sort=name&order=desc", ["z/", "W", "v10", "v9"]),
        ("sort=size", ["z/", "v10", "W", "v9"]),
        ("sort=modified&order=desc", ["z/", "v9", "v10", "W"]),
    ] {
        assert_eq!(links(&server.get(&format!("/?{query}"))), expected, "{query}");
    }
    let expected = json!({ "name": "v9", "url": "v9", "type": "file", "size": 3, "modified": "1970-01-01T00:00:03Z" });
    assert_eq!(as_json(&server, "/")[1], expected);
}

#[test]
fn only_a_directory_with_no_index_is_listed() {
    let server = serving(Setup::new().file("www/a/index.html", "index").file("www/b/c", ""), "listing = true");
    fs::create_dir(server.path("www/empty")).unwrap();
    assert_eq!(server.get("/a/").text(), "index");
    assert_eq!(as_json(&server, "/empty/"), json!([]));
    assert_statuses(&server, &[("/b", 308), ("/b/c/", 404), ("/gone/", 404)]);
}

#[test]
fn a_long_listing_is_streamed_whole() {
    let server = serving(Setup::new(), "listing = true");
    let names: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    names.iter().for_each(|name| drop(server.write(&format!("www/{name}"), "")));
    let mut client = server.connect();
    assert_eq!(client.ask("HEAD /", &[], "").status, 200);
    let page = client.get("/");
    assert!(page.is_chunked() && links(&page) == names);
    assert_eq!(as_json(&server, "/").as_array().unwrap().len(), names.len());
}

#[test]
fn a_link_is_listed_as_what_it_leads_to_if_that_may_be_fetched() {
    let setup = Setup::new().file("www/d/a", "123").file("outside", "");
    let server = serving(setup, "listing = true\nsymlinks = 'inside'");
    for (target, name) in [("d", "dir"), ("d/a", "file"), ("../outside", "out"), ("gone", "broken"), ("loop", "loop")] {
        std::os::unix::fs::symlink(target, server.path("www").join(name)).unwrap();
    }
    nix::unistd::mkfifo(&server.path("www/fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(links(&server.get("/")), ["d/", "dir/", "file"]);
    assert_eq!(as_json(&server, "/")[2]["size"], 3);
}
