//! Damaged files, a disk that takes nothing, and a helper that is stopped or killed.

use std::{
    os::unix::{
        fs::{FileExt, PermissionsExt},
        process::CommandExt,
    },
    process::Command,
};

use super::*;
use crate::harness::{Signal, chunk, noise, wait_gone};

#[test]
fn a_cut_response_is_cut_for_the_client_and_not_stored() {
    for cut in [
        reply(200, &[FRESH, "Content-Length: 9"], "part"),
        reply(200, &[FRESH, "Transfer-Encoding: chunked"], chunk("part")),
    ] {
        let app = App::listen();
        let server = start(&app, "cache = true", "");
        let mut client = server.connect();
        client.send_request("GET /", &[], "");
        let (mut upstream, _) = next_request(&app);
        upstream.send(cut);
        client.read_head();
        drop(upstream);
        assert!(!client.read_to_close().ends_with(b"0\r\n\r\n"));
        let _app = app.saying("whole");
        assert_eq!(server.get("/").text(), "whole");
    }
}

#[test]
fn a_response_that_only_a_close_ends_is_passed_on_and_not_stored() {
    for version in ["1.0", "1.1"] {
        let app = App::listen();
        let server = start(&app, "cache = true", "");
        let mut client = server.connect();
        client.send_request("GET /", &[], "");
        let (mut upstream, _) = next_request(&app);
        upstream.send(format!("HTTP/{version} 200 OK\r\n{FRESH}\r\n\r\npart"));
        drop(upstream);
        let response = client.read_response();
        assert_eq!((response.text(), &*status(&response)), ("part", "fwd=uri-miss; detail=no-length"));
        let _app = app.saying("whole");
        assert_eq!(server.get("/").text(), "whole");
    }
}

#[test]
fn a_damaged_or_deleted_file_is_a_miss() {
    let damages: [fn(&PathBuf, &fs::File); 4] = [
        |_, file| file.write_all_at(b"wrong", 50).unwrap(),
        |_, file| file.write_all_at(b"wrong", file.metadata().unwrap().len() - 60).unwrap(),
        |_, file| file.set_len(100).unwrap(),
        |path, _| fs::remove_file(path).unwrap(),
    ];
    let app = App::listen().answer(|request| reply(200, &[FRESH], noise(request.target[1..].parse().unwrap())));
    let server = start(&app, "cache = true", "");
    // The long one is also damaged while the worker has it open.
    for (length, is_open) in [(1000, false), (200_000, false), (200_000, true)] {
        for damage in damages {
            purge(&server, &["--all"]);
            server.get(&format!("/{length}"));
            wait_stored(&server, 1);
            // The round trip also lets the fill end, which would else answer from its own copy.
            purge(&server, &["--tag", "none"]);
            if is_open {
                server.get(&format!("/{length}"));
            }
            let path = &files(&server, "response")[0];
            damage(path, &fs::File::options().write(true).open(path).unwrap());
            let response = server.get(&format!("/{length}"));
            assert!(response.body == noise(length) && status(&response).starts_with("fwd=uri-miss"));
        }
    }
}

#[test]
fn a_directory_that_is_deleted_is_made_again() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    server.get("/");
    wait_stored(&server, 1);
    fs::remove_dir_all(server.path("cache")).unwrap();
    wait_until("a response to be stored", || {
        server.get("/new").status == 200 && !files(&server, "response").is_empty()
    });
}

#[test]
fn a_read_only_store_passes_misses_on_and_serves_nothing_that_it_cannot_purge() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    server.get("/old");
    wait_stored(&server, 1);
    let set_mode = |mode| fs::set_permissions(server.path("cache"), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o500);
    assert_eq!([server.get("/new").text(), server.get("/old").text()], ["2", "1"]);
    server.wait_error("cannot write in server.cache_dir");
    assert!(server.cli(&["purge", "--all"]).stderr.contains("cannot delete files"));
    assert_eq!(server.get("/old").text(), "3");
    set_mode(0o700);
    wait_until("the cache to work again", || status(&server.get("/old")) == "hit");
    assert_ne!(server.get("/old").text(), "1");
}

#[test]
fn a_write_that_fails_midway_still_delivers_the_whole_body() {
    let app = App::listen().answer(|_| reply(200, &[FRESH], noise(3 << 20)));
    // The limit on a file's size stands in for a full disk.
    let server = Setup::new().var("APP", app.address()).ulimit("-f 1000").start(&config("cache = true", ""));
    assert!(server.get("/").body == noise(3 << 20));
    server.wait_error("cannot write in server.cache_dir");
    wait_stored(&server, 0);
}

#[test]
fn hits_and_misses_go_on_while_the_helper_is_stopped_and_after_it_is_killed() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    server.get("/");
    wait_stored(&server, 1);
    let first = helper(&server);
    first.pause();
    assert_eq!(["/", "/a", "/b"].map(|target| text(&server, target, &[])), ["1", "2", "3"]);
    server.wait_error("the cache helper does not answer");
    assert_eq!(server.ask("POST /", &[], "").text(), "4");
    assert_eq!(server.get("/").text(), "5", "the invalidation holds before the helper has seen it");
    first.signal(Signal::SIGKILL);
    wait_gone(&[first]);
    wait_stored(&server, 0);
    purge(&server, &["--tag", "none"]);
    assert_eq!([server.get("/").text(), server.get("/").text()], ["6", "6"]);
}

#[test]
fn a_long_response_replaces_the_one_in_memory_before_any_of_it_is_stored() {
    let app = App::listen();
    let server = start(&app, "cache = true", "");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    let (mut upstream, _) = next_request(&app);
    upstream.send(reply(200, &[FRESH], "old"));
    assert_eq!([client.read_response().text(), &hot(&server, "/", &[])], ["old"; 2]);

    client.send_request("GET /", &["Cache-Control: no-cache"], "");
    upstream.read_request();
    let helper = helper(&server);
    helper.pause();
    // Only the second part takes the body past what may wait in memory for the disk.
    let body = noise(270_000);
    upstream.send(format!("HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: {}\r\n\r\n", body.len()));
    client.read_head();
    for part in body.chunks(255_000) {
        upstream.send(part);
        assert!(client.read_bytes(part.len()) == part);
    }
    assert!(server.get("/").body == body, "the old response has come back");
    helper.resume();
}

#[test]
fn a_second_server_stays_out_of_a_directory_that_is_in_use() {
    let app = counting(&[FRESH]);
    let first = start(&app, "cache = true", "");
    hot(&first, "/", &[]);
    let config = config("cache = true", "").replace("'cache'", &format!("'{}'", first.path("cache").display()));
    let second = Setup::new().var("APP", app.address()).start(&config);
    second.wait_error("another server uses this directory");
    assert_eq!(status(&second.get("/")), "fwd=uri-miss; detail=unavailable");
    assert_eq!(first.cli(&["stop"]).code, Some(0));
    wait_until("the second server to take over", || status(&second.get("/")) == "fwd=uri-miss; stored");
}

#[test]
fn a_worker_that_had_no_descriptor_for_a_new_helper_gets_another_channel() {
    let app = counting(&[FRESH]);
    let server = start(&app, "cache = true", "");
    hot(&server, "/", &[]);
    let (worker, old) = (server.worker(), helper(&server));
    // Only the worker's own user may be sure of the right to set its limits.
    let set_limit = |soft: u32| {
        let id = |kind| worker.status(kind).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        let mut prlimit = Command::new("prlimit");
        prlimit.uid(id("Uid")).gid(id("Gid")).args([format!("--pid={}", worker.0), format!("--nofile={soft}:")]);
        assert!(prlimit.status().unwrap().success());
    };
    set_limit(1);
    old.signal(Signal::SIGKILL);
    wait_until("a new helper", || server.helper("cache").is_some_and(|new| new != old));
    server.sync_workers();
    set_limit(1000);
    wait_until("the store to be in use again", || server.get("/").text() == "1");
}
