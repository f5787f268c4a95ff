//! The server's own files count as missing, by whatever path they are reached.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use super::{assert_statuses, get};
use crate::harness::*;

const OWN: [&str; 8] =
    ["turnpike.toml", "sites/more.toml", "site.key", "site.crt", "users", "visits.log", "error.log", "server.pid"];

/// Starts a server whose root contains all the files in `OWN`.
fn start(app: &App) -> Server {
    let more = format!(
        "[[site]]\nlisten_tls = '{}'\ntls = {{ cert = 'site.crt', key = 'site.key' }}\nroute.respond = 200",
        free_address()
    );
    let setup = Setup::new().identity("site", &Authority::new("root").issue(&["localhost"]));
    let setup = setup.var("APP", app.address()).file("sites/more.toml", more).file("users", ANN);
    setup.file("404.html", "gone").file("pub/a.css", "plain").start(
        "include = 'sites/*.toml'\n[server]\npid_file = 'server.pid'\nfile_cache.check_every = '0s'
         [log]\naccess = 'visits.log'
         [defaults]\nerror_pages = { 404 = '404.html' }\nlisting = true\ndotfiles = true\nhide = false
         [[site.route]]\nprefix = '/staff'\nbasic_auth = { file = 'users' }\nrespond = 200
         [[site.route]]\nprefix = '/app'\nproxy = '$APP'\naccel_redirect = { prefix = '/in', root = '.' }
         [[site.route]]\nroot = '.'",
    )
}

/// Starts an app that answers `/app/NAME` by having the server send the file `NAME`.
fn delegating_app() -> App {
    App::listen().answer(|request| reply(200, &[&format!("X-Accel-Redirect: /in{}", &request.target[4..])], ""))
}

#[track_caller]
fn assert_missing(server: &Server, name: &str) {
    assert!(server.path(name).exists(), "{name}");
    let target = name.replace('#', "%23");
    assert_statuses(server, &[(&format!("/{target}"), 404), (&format!("/app/{target}"), 404)]);
    let (directory, file) = name.rsplit_once('/').unwrap_or(("", name));
    let listing = server.get(&format!("/{directory}/"));
    assert!(listing.status == 200 && !listing.text().contains(&format!(">{file}<")), "{name}");
}

#[test]
fn own_files_are_missing_also_through_links() {
    let app = delegating_app();
    let server = start(&app);
    for (index, name) in OWN.into_iter().enumerate() {
        let [soft, hard] = ["soft", "hard"].map(|kind| format!("pub/{kind}{index}"));
        symlink(server.path(name), server.path(&soft)).unwrap();
        fs::hard_link(server.path(name), server.path(&hard)).unwrap();
        [name, &soft, &hard].iter().for_each(|name| assert_missing(&server, name));
    }
    fs::hard_link(server.path("site.key"), server.path("pub/a.css.gz")).unwrap();
    assert_eq!(get(&server, "/pub/a.css", &["Accept-Encoding: gzip"]).text(), "plain");
    fs::set_permissions(server.path("site.key"), Permissions::from_mode(0o600)).unwrap();
    assert_statuses(&server, &[("/site.key", 404), ("/404.html", 200), ("/app/pub/a.css", 200)]);
    assert!(server.get("/pub/").text().contains(">a.css<"));
    assert!(server.cli(&["explain", "http://$ADDR/users"]).stdout.contains("one of the server's own files"));
}

#[test]
fn a_file_that_is_replaced_by_a_rename_is_missing_in_both_versions() {
    let app = delegating_app();
    let server = start(&app);
    for (index, name) in ["site.key", "turnpike.toml", "users"].into_iter().enumerate() {
        let [old, new] = ["old", "new"].map(|kind| format!("pub/{kind}{index}"));
        fs::hard_link(server.path(name), server.path(&old)).unwrap();
        fs::hard_link(server.write(&new, server.read(name)), server.path("next")).unwrap();
        fs::rename(server.path("next"), server.path(name)).unwrap();
        [&new, name, &old].iter().for_each(|name| assert_missing(&server, name));
    }
}

#[test]
fn rotated_logs_and_backups_are_missing_but_not_their_namesakes() {
    let app = delegating_app();
    let server = start(&app);
    fs::rename(server.path("visits.log"), server.path("pub/archived")).unwrap();
    assert_missing(&server, "pub/archived");
    for name in "visits.log.1 visits.log-20260101.gz error.log.2.gz turnpike.toml~ #turnpike.toml# .turnpike.toml.swp \
        sites/more.toml.dpkg-old sites/new.toml site.key.bak users.old"
        .split(' ')
    {
        server.write(name, "secret");
        assert_missing(&server, name);
    }
    symlink("../users.old", server.path("pub/link")).unwrap();
    assert_missing(&server, "pub/link");
    for name in ["users.html", "sites/a/b.toml", "site.css", "pub/users", "pub/turnpike.toml", "pub/visits.log.1"] {
        server.write(name, "public");
        assert_eq!(server.get(&format!("/{name}")).text(), "public", "{name}");
    }
}

#[test]
fn a_new_file_that_gets_the_inode_number_of_a_deleted_key_is_served() {
    let app = delegating_app();
    let server = start(&app);
    assert_missing(&server, "site.key");
    fs::remove_file(server.path("site.key")).unwrap();
    for n in 0..20 {
        server.write(&format!("page{n}"), "public");
        assert_eq!(server.get(&format!("/page{n}")).status, 200);
    }
}

#[test]
fn an_app_gets_only_the_file_that_it_names_sent() {
    let app = delegating_app();
    let server = start(&app);
    server.write("pub/report.csv", "mine");
    server.write("pub/report.csv.gz", "another user's");
    assert_eq!(get(&server, "/pub/report.csv", &["Accept-Encoding: gzip"]).text(), "another user's");
    let response = get(&server, "/app/pub/report.csv", &["Accept-Encoding: gzip"]);
    assert_eq!((response.text(), response.header("content-encoding")), ("mine", None));
}
