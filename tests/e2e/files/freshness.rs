//! A client gets what is on disk now, and never a mix of two versions.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
};

use super::{ALWAYS_REVALIDATE, get, serving, set_date, sparse};
use crate::harness::*;

const DATE: i64 = 1_000_000_000;
/// A file length that is too large to be hashed whole, or to fit into a socket's buffers.
const LONG: u64 = 60 << 20;

/// Starts a download with a small receive buffer, so that the body waits on the server's side.
fn start_download(server: &Server) -> Conn {
    let mut client = Conn::open_with(&server.address(), |socket| socket.set_recv_buffer_size(16 << 10)).unwrap();
    client.send_request("GET /a", &["Connection: close"], "");
    assert_eq!(client.read_head().status, 200);
    client
}

/// Writes into the file and restores its date, as `rsync --inplace -t` may.
fn overwrite_keeping_date(server: &Server, file: &File, offset: u64) {
    let changed = || file.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    let before = changed();
    wait_until("the file system's clock to move", || {
        file.write_all_at(b"new", offset).unwrap();
        set_date(server, "www/a", DATE);
        changed() != before
    });
}

#[test]
fn a_precompressed_file_that_is_older_than_its_original_is_passed_over() {
    let setup = Setup::new().file("www/a.css", "plain").file("www/a.css.gz", "gz").file("www/a.css.br", "br");
    let server = serving(setup, ALWAYS_REVALIDATE);
    for (brotli, gzip, expected) in [(5, 0, "br"), (-2, 0, "br"), (-3, 0, "gz"), (-3, -3, "plain"), (0, -3, "br")] {
        for (name, offset) in [("www/a.css", 0), ("www/a.css.br", brotli), ("www/a.css.gz", gzip)] {
            set_date(&server, name, DATE + offset);
        }
        assert_eq!(get(&server, "/a.css", &["Accept-Encoding: gzip, br"]).text(), expected, "{brotli} {gzip}");
    }
}

#[test]
fn a_precompressed_file_is_passed_over_once_its_original_is_rolled_back() {
    let server = serving(Setup::new().file("www/a.css", "new").file("www/a.css.gz", "new gz"), ALWAYS_REVALIDATE);
    let fetch = || get(&server, "/a.css", &["Accept-Encoding: gzip"]);
    assert_eq!(fetch().text(), "new gz");
    // No program can set a change time, so the two seconds must really pass.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    server.write("www/a.css", "old");
    set_date(&server, "www/a.css", DATE);
    assert_eq!(fetch().text(), "old");
    server.write("www/a.css.gz", "old gz");
    assert_eq!(fetch().text(), "old gz");
}

#[test]
fn long_files_of_one_length_and_date_that_differ_in_the_middle_have_different_tags() {
    let server = serving(Setup::new(), ALWAYS_REVALIDATE);
    for length in [2 << 20, LONG] {
        let [file, next] = ["www/a", "next"].map(|name| sparse(&server, name, length));
        next.write_all_at(b"other", length / 2).unwrap();
        ["www/a", "next"].iter().for_each(|name| set_date(&server, name, DATE));
        let tag = || server.ask("HEAD /a", &[], "").header("etag").unwrap().to_owned();
        let first = tag();
        assert_eq!(first, tag());
        overwrite_keeping_date(&server, &file, length / 2);
        let second = tag();
        fs::rename(server.path("next"), server.path("www/a")).unwrap();
        let third = tag();
        assert!(first != second && second != third && first != third, "{length}");
    }
}

#[test]
fn bytes_that_wait_in_the_socket_stay_as_they_were_when_the_file_is_overwritten() {
    for length in [100_000, 1 << 20, 5 << 20] {
        let server = serving(Setup::new().file("www/a", vec![b'a'; length]), "");
        let mut client = start_download(&server);
        let mut body = client.read_bytes(1000);
        File::options().write(true).open(server.path("www/a")).unwrap().write_all_at(&vec![b'b'; length], 0).unwrap();
        body.extend(client.read_to_close());
        assert!(body.len() < length || !body.contains(&b'b'), "{length}");
    }
}

#[test]
fn an_overwrite_that_keeps_the_date_cuts_a_download_but_a_rename_or_chmod_does_not() {
    type Change = fn(&Server, &File);
    let changes: [(Change, bool); 4] = [
        (|server, file| overwrite_keeping_date(server, file, LONG - (1 << 20)), false),
        (|server, _| fs::rename(server.path("www/a"), server.path("www/b")).unwrap(), true),
        (|server, _| fs::hard_link(server.path("www/a"), server.path("www/b")).unwrap(), true),
        (|_, file| file.set_permissions(Permissions::from_mode(0o444)).unwrap(), true),
    ];
    for (index, (change, is_whole)) in changes.into_iter().enumerate() {
        let server = serving(Setup::new(), "");
        let file = sparse(&server, "www/a", LONG);
        set_date(&server, "www/a", DATE);
        let mut client = start_download(&server);
        change(&server, &file);
        assert_eq!(client.read_to_close().len() as u64 == LONG, is_whole, "change {index}");
    }
}

#[test]
fn a_file_that_grows_and_changes_in_the_middle_cuts_its_download() {
    let (server, length) = (serving(Setup::new(), ""), 15 << 20);
    let file = sparse(&server, "www/a", length);
    let mut client = start_download(&server);
    [length, length - (1 << 20)].into_iter().for_each(|offset| file.write_all_at(b"new", offset).unwrap());
    assert!((client.read_to_close().len() as u64) < length);
    assert!(server.wait_error("www/a").contains("overwritten"));
}
