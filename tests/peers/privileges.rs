//! A master that starts as root, or as a user who may not become another.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::unistd::User;

use crate::harness::*;

fn config(settings: &str) -> String {
    format!("[server]\n{settings}\n[log]\naccess = 'hits'\n[[site.route]]\nrespond = 200")
}

fn nobody() -> User {
    User::from_name("nobody").unwrap().unwrap()
}

#[test]
fn workers_give_up_root_for_good() {
    let user = nobody();
    for (name, uid, gid) in [("nobody", user.uid.as_raw(), user.gid.as_raw()), ("54321", 54321, 54321)] {
        let server = Server::start(&config(&format!("user = '{name}'")));
        server.wait_error("started");
        let field = |name| server.worker().status(name).unwrap();
        assert_eq!([field("Uid"), field("Gid")], [uid, gid].map(|id| [id; 4].map(|id| id.to_string()).join("\t")));
        assert!(!field("Groups").split(' ').any(|group| group == "0"));
        assert_eq!([field("CapPrm"), field("CapEff")], ["0000000000000000"; 2]);
        assert!(!server.error_log().contains("run as root"));
    }
}

#[test]
fn workers_that_stay_root_are_warned_of() {
    Server::start(&config("")).wait_error("set server.user");
}

#[test]
fn logs_are_reopened_in_a_directory_that_only_root_may_write() {
    let server = Server::start(&config("user = 'nobody'"));
    server.wait_error("started");
    fs::rename(server.path("hits"), server.path("hits.1")).unwrap();
    assert_eq!(server.cli(&["reopen"]).code, Some(0));
    server.get("/later");
    server.wait_line("hits", "/later");
}

#[test]
fn an_error_page_cannot_publish_what_only_root_may_read() {
    let server = Server::start(&config("user = 'nobody'"));
    server.write("secret", "secret");
    server.write("public.html", "not here");
    fs::set_permissions(server.path("secret"), fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink("secret", server.path("link.html")).unwrap();
    let reload_with = |page: &str| {
        server.configure(&format!(
            "[server]\nuser = 'nobody'\n[[site.route]]\nrespond = 404\nerror_pages = {{ 404 = '{page}' }}"
        ));
        server.cli(&["reload"])
    };

    let outcome = reload_with("link.html");
    assert!(outcome.code == Some(1) && outcome.stderr.contains("server.user"), "{outcome:?}");
    // The master has its own rights back, or it could not start workers as another user.
    assert_eq!(reload_with("public.html").code, Some(0));
    assert_eq!(server.get("/").text(), "not here");
}

#[test]
fn new_workers_that_fail_before_they_are_ready_leave_the_old_ones_serving() {
    let (user, setup) = (nobody(), Setup::new());
    std::os::unix::fs::chown(setup.dir(), Some(user.uid.as_raw()), None).unwrap();
    // The build directory may be closed to other users.
    assert!(std::process::Command::new("cp").arg(BINARY).arg(setup.dir()).status().unwrap().success());
    let (uid, gid) = (format!("--reuid={}", user.uid), format!("--regid={}", user.gid));
    let server = setup.program(&["setpriv", &uid, &gid, "--clear-groups", "$DIR/turnpike"]).start(&config(""));
    server.wait_error("started");
    let (worker, load) = (server.worker(), Load::on(&server.address()));

    server.configure(&config("user = 'root'\nworkers = 4"));
    for command in ["reload", "upgrade", "reload"] {
        let outcome = server.cli(&[command]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains("start as root"), "{outcome:?}");
        assert_eq!(server.worker(), worker);
        load.progress();
    }
    load.finish();
}
