//! `root`: files, directories and the cache.

mod cache;
mod conditions;
mod error_pages;
mod examples;
mod freshness;
mod hide;
mod host_roots;
mod listing;
mod paths;
mod private;
mod ranges;
mod rate;
mod try_files;

use std::{fs::File, time::SystemTime};

use crate::harness::{Message, Server, Setup};

/// A config that revalidates the file cache on every request, so that a test sees its own changes at once.
pub const ALWAYS_REVALIDATE: &str = "[server]\nfile_cache = { check_every = '0s' }";

/// Starts a server with the root `www`. `more` is appended to the config: first keys of the route, then other tables.
#[track_caller]
pub fn serving(setup: Setup, more: &str) -> Server {
    std::fs::create_dir_all(setup.path("www")).unwrap();
    setup.start(&format!("[[site.route]]\nroot = 'www'\n{more}"))
}

#[track_caller]
pub fn get(server: &Server, target: &str, headers: &[&str]) -> Message {
    server.ask(&format!("GET {target}"), headers, "")
}

fn set_date(setup: &Setup, name: &str, seconds: i64) {
    let span = std::time::Duration::from_secs(seconds.unsigned_abs());
    let date = if seconds < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span };
    File::open(setup.path(name)).unwrap().set_modified(date).unwrap();
}

/// Creates a sparse file of `length` zeros.
fn sparse(setup: &Setup, name: &str, length: u64) -> File {
    let file = File::create(setup.write(name, "")).unwrap();
    file.set_len(length).unwrap();
    file
}

#[track_caller]
fn assert_statuses(server: &Server, cases: &[(&str, u16)]) {
    for &(target, status) in cases {
        assert_eq!(server.get(target).status, status, "{target}");
    }
}
