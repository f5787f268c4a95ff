//! Files that change, before a response and during one, and the bounds of the cache.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{FileExt, MetadataExt, symlink},
};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::{ALWAYS_REVALIDATE, serving, set_date, sparse};
use crate::harness::*;

const NEVER_CHECKED: &str = "[server]\nfile_cache = { check_every = '1h' }";
const LONG: u64 = 100 << 20;

fn open_files(server: &Server) -> usize {
    server.worker().descriptors().iter().filter(|path| path.starts_with(server.path("www"))).count()
}

/// Runs `change` while most of a long file is still unsent, and returns how many bytes the client receives.
fn download_across(change: impl FnOnce(&Server, File)) -> (Server, u64) {
    let server = serving(Setup::new(), "");
    let file = sparse(&server, "www/long", LONG);
    let mut client = server.connect();
    client.send_request("GET /long", &["Connection: close"], "");
    assert_eq!(client.read_head().header("content-length"), Some(&*LONG.to_string()));
    change(&server, file);
    let received = client.read_to_close().len() as u64;
    (server, received)
}

#[test]
fn a_swapped_root_is_served_with_no_reload() {
    let setup = Setup::new().file("1/small", "old").file("1/large", noise(100_000));
    symlink("1", setup.path("www")).unwrap();
    let server = serving(setup.file("2/small", "new").file("2/large", noise(100_001)), "");
    assert_eq!((server.get("/small").text(), server.get("/large").body.len()), ("old", 100_000));
    symlink("2", server.path("next")).unwrap();
    fs::rename(server.path("next"), server.path("www")).unwrap();
    fs::remove_dir_all(server.path("1")).unwrap();
    for (target, old, new) in [("/small", b"old".to_vec(), b"new".to_vec()), ("/large", noise(100_000), noise(100_001))]
    {
        wait_until("the new release", || {
            let body = server.get(target).body;
            assert!(body == old || body == new);
            body == new
        });
    }
}

#[test]
fn with_no_interval_every_change_shows_at_once() {
    let server = serving(Setup::new(), ALWAYS_REVALIDATE);
    for round in 10..40 {
        server.write("www/a", round.to_string());
        assert_eq!(server.get("/a").text(), round.to_string());
    }
    fs::remove_file(server.path("www/a")).unwrap();
    assert_eq!(server.get("/a").status, 404);
    server.write("www/a/index.html", "");
    assert_eq!(server.get("/a").status, 308);
}

#[test]
fn between_checks_a_small_file_comes_from_memory_and_a_miss_is_not_kept() {
    let server = serving(Setup::new(), NEVER_CHECKED);
    assert_eq!(server.get("/a").status, 404);
    server.write("www/a", "kept");
    assert_eq!(server.get("/a").text(), "kept");
    fs::remove_file(server.path("www/a")).unwrap();
    assert_eq!(server.get("/a").text(), "kept");
}

#[test]
fn a_large_file_that_is_rewritten_in_place_never_has_its_old_length_or_tag() {
    let server = serving(Setup::new(), NEVER_CHECKED);
    let mut tags = [200_000, 300_000, 100_000]
        .map(|length| {
            server.write("www/a", noise(length));
            let response = server.get("/a");
            assert!(response.body == noise(length), "{length}");
            response.header("etag").unwrap().to_owned()
        })
        .to_vec();
    tags.dedup();
    assert_eq!(tags.len(), 3);
}

#[test]
fn a_file_that_is_caught_half_written_is_not_kept_so() {
    let server = serving(Setup::new().file("www/a", noise(100_000)), NEVER_CHECKED);
    assert_eq!(server.get("/a").body.len(), 100_000);
    for length in [0, 1000, 200_000] {
        server.write("www/a", noise(length));
        wait_until("the file's next state", || server.get("/a").body == noise(length));
    }
}

#[test]
fn bytes_that_wait_in_the_socket_are_safe_from_a_writer_that_has_been_seen_before() {
    let server = serving(Setup::new().file("www/a", noise(80_000)), "");
    assert_eq!(server.get("/a").status, 200);
    let (file, mut client) = (sparse(&server, "www/a", 70_000), server.connect());
    client.send_request("GET /a?second", &[], "");
    server.wait_access("second");
    file.write_all_at(&noise(70_000), 0).unwrap();
    assert!(client.read_response().body == [0; 70_000]);
}

#[test]
fn a_file_that_is_truncated_or_overwritten_cuts_its_download_short_with_one_line() {
    type Change = fn(&Server, File);
    let changes: [(Change, _); 3] = [
        (|_, file| file.set_len(1000).unwrap(), "shrunk"),
        (|_, file| file.write_all_at(b"new", LONG / 2).unwrap(), "overwritten"),
        (|_, file| [0, LONG].into_iter().for_each(|at| file.write_all_at(b"new", at).unwrap()), "overwritten"),
    ];
    for (change, cause) in changes {
        let (server, received) = download_across(change);
        assert!(received < LONG);
        assert!(server.wait_error("www/long").contains(cause));
        assert_eq!(server.error_log().matches("www/long").count(), 1);
    }
}

#[test]
fn a_file_that_is_overwritten_with_its_length_and_date_kept_is_a_new_version() {
    let (server, length) = (serving(Setup::new(), NEVER_CHECKED), 60 << 20);
    let file = sparse(&server, "www/a", length);
    set_date(&server, "www/a", 1);
    let (mut client, changed) = (server.connect(), || file.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap());
    client.send_request("GET /a", &["Connection: close"], "");
    let (head, before) = (client.read_head(), changed());
    wait_until("the file system's clock to move", || {
        file.write_all_at(b"new", length / 2).unwrap();
        set_date(&server, "www/a", 1);
        changed() != before
    });
    assert_ne!(server.ask("HEAD /a", &[], "").header("etag"), head.header("etag"));
    assert!((client.read_to_close().len() as u64) < length);
    assert!(server.wait_error("www/a").contains("overwritten"));
}

#[test]
fn a_file_that_grows_or_is_replaced_is_downloaded_as_it_was() {
    assert_eq!(download_across(|_, file| file.write_all_at(b"more", LONG).unwrap()).1, LONG);
    let replace = |server: &Server, _| fs::rename(server.write("next", "new"), server.path("www/long")).unwrap();
    assert_eq!(download_across(replace).1, LONG);
}

#[test]
fn a_file_that_has_left_memory_arrives_whole() {
    let server = serving(Setup::new(), "");
    let (mut file, bytes) = (sparse(&server, "www/a", 0), noise(6 << 20));
    file.write_all(&bytes).and_then(|()| file.sync_all()).unwrap();
    posix_fadvise(&file, 700_000, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
    assert!(server.get("/a").body == bytes);
}

#[test]
fn the_cache_forgets_its_oldest_files_to_stay_within_its_size() {
    let server = serving(Setup::new(), "[server]\nfile_cache = { size = '100k', check_every = '1h' }");
    for n in 0..20 {
        let file = server.write(&format!("www/{n}"), noise(20_000));
        assert_eq!(server.get(&format!("/{n}")).status, 200);
        fs::remove_file(file).unwrap();
    }
    let kept: Vec<_> = (0..20).filter(|n| server.get(&format!("/{n}")).status == 200).collect();
    assert_eq!(kept, [16, 17, 18, 19]);
}

#[test]
fn the_cache_keeps_few_descriptors_and_a_shortage_gets_503() {
    let setup = Setup::new().ulimit("-n 64");
    let server = serving(setup, "[server]\nmax_connections = 1000\nheader_timeout = '1h'");
    let mut client = server.connect();
    for n in 0..100 {
        sparse(&server, &format!("www/{n}"), 70_000);
        assert_eq!(client.get(&format!("/{n}")).status, 200);
    }
    wait_until("most files to be closed", || open_files(&server) <= 4);

    // The heads are unfinished, so the server cannot close these connections as idle.
    client.send("GET /0 HTTP/1.1\r\nHost: a\r\n");
    let mut crowd = Vec::new();
    wait_until("connections to take every descriptor", || {
        crowd.push(server.connect());
        crowd.last_mut().unwrap().send("GET");
        open_files(&server) == 0 && server.worker().descriptors().len() == 64
    });
    client.send("\r\n");
    assert_eq!(client.read_response().status, 503);
    assert!(server.wait_error("www/0").contains("open files"));
}

#[test]
fn a_draining_worker_closes_the_files_that_it_kept() {
    let server = serving(Setup::new().file("www/a", noise(100_000)), NEVER_CHECKED);
    let (old, mut busy) = (server.worker(), server.connect());
    busy.send("GET /a HTTP/1.1\r\n");
    server.get("/a");
    assert_eq!(open_files(&server), 1);
    assert_eq!(server.cli(&["reload"]).code, Some(0));
    wait_until("the file to be closed", || !old.descriptors().contains(&server.path("www/a")));
    busy.send("Host: a\r\n\r\n");
    assert!(busy.read_response().body == noise(100_000));
}
