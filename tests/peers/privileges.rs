//! A master that starts as root, or as a user who may not become another.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown, lchown, symlink},
};

use nix::unistd::User;

use crate::harness::*;

fn config(settings: &str) -> String {
    format!("[server]\n{settings}\n[log]\naccess = 'hits'\n[[site.route]]\nrespond = 200")
}

fn nobody() -> User {
    User::from_name("nobody").unwrap().unwrap()
}

fn chmod(setup: &Setup, name: &str, mode: u32) {
    fs::set_permissions(setup.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

fn is_root(server: &Server) -> bool {
    server.workers().iter().any(|worker| worker.status("Uid").unwrap().starts_with("0\t"))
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
fn workers_stay_root_only_if_the_config_says_so() {
    for (settings, status) in [("", 403), ("user = 'root'", 200)] {
        let setup = Setup::new().file("secret", "secret").file("www/index.html", "");
        chmod(&setup, "secret", 0o600);
        symlink("../secret", setup.path("www/link")).unwrap();
        let server = setup.start(&format!("[server]\n{settings}\n[[site.route]]\nroot = 'www'"));
        assert_eq!(server.get("/link").status, status);
        assert_eq!(is_root(&server), status == 200);
    }
}

#[test]
fn a_user_namespace_with_one_user_keeps_it_and_says_so() {
    let server = Setup::new().program(&["unshare", "--map-root-user", BINARY]).start(&config(""));
    server.wait_error("the workers run as root");
    assert_eq!(server.get("/").status, 200);
}

#[test]
fn serve_shows_a_private_directory_and_follows_no_link_out_of_it() {
    let setup = Setup::new().file("outside", "outside").file("private/a", "a");
    chmod(&setup, "private", 0o700);
    chmod(&setup, "private/a", 0o600);
    symlink("../outside", setup.path("private/out")).unwrap();
    symlink("a", setup.path("private/in")).unwrap();
    let server = setup.start_exactly(&["serve", "private", "--listen", "$ADDR"]);
    let status = |path| server.ask(&format!("GET {path}"), &["Host: localhost"], "").status;
    assert_eq!(["/a", "/in", "/out"].map(status), [200, 200, 404]);
}

#[test]
fn proxy_drops_root_unless_its_socket_needs_it() {
    for (mode, stays_root) in [(0o666, false), (0o600, true)] {
        let setup = Setup::new();
        let app = App::listen_on(&setup.fill("unix:$DIR/app.sock")).saying("app");
        chmod(&setup, "app.sock", mode);
        let server = setup.start_exactly(&["proxy", app.address(), "--listen", "$ADDR"]);
        assert_eq!(server.ask("GET /", &["Host: localhost"], "").text(), "app");
        assert_eq!(is_root(&server), stays_root);
    }
}

#[test]
fn what_the_workers_cannot_use_is_refused_with_advice_and_the_old_workers_go_on() {
    let server = Server::start(&config(""));
    server.wait_error("started");
    let worker = server.worker();
    ["home/www/a", "shut/index.html", "unlisted/a", "spool/a"].iter().for_each(|name| drop(server.write(name, "")));
    let _app = App::listen_on(&server.fill("unix:$DIR/fpm.sock"));
    // The pool does not belong to www-data, since the package adds the workers' user to that group.
    let pool = User::from_name("daemon").unwrap().unwrap();
    chown(server.path("fpm.sock"), Some(pool.uid.as_raw()), Some(pool.gid.as_raw())).unwrap();
    for (name, mode) in [("home", 0o700), ("shut/index.html", 0o600), ("unlisted", 0o711), ("fpm.sock", 0o660)] {
        chmod(&server, name, mode);
    }
    let php = "[[site.route]]\nroot = 'spool'\nphp = 'unix:fpm.sock'";
    for (config, cause, advice) in [
        ("[[site.route]]\nroot = 'home/www'", "read the root $DIR/home/www", "$DIR/home has mode 0700"),
        ("[[site.route]]\nroot = 'shut'", "read the index file", "index.html has mode 0600"),
        ("[[site.route]]\nroot = 'unlisted'\nlisting = true", "list the root", "unlisted has mode 0711"),
        (php, "connect to unix:$DIR/fpm.sock", "the group daemon"),
        ("[server]\ntemp_dir = 'spool'\n[[site.route]]\nproxy = 1", "server.temp_dir", "spool has mode 0755"),
    ] {
        server.configure(&config.replace("[[site.route]]", "[[site]]\nlisten = '$ADDR'\n[[site.route]]"));
        for command in ["check", "run", "reload", "upgrade"] {
            let Outcome { code, stderr, .. } = server.cli(&[command]);
            let says = |text| stderr.contains(&server.fill(text));
            assert!(code == Some(1) && says(cause) && says(advice) && says("server.user"), "{command}: {stderr}");
        }
    }
    assert_eq!((server.worker(), server.get("/").status), (worker, 200));
    server.reload(&format!("[server]\nuser = 'daemon'\n{php}"));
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
    symlink("secret", server.path("link.html")).unwrap();
    let reload_with = |page: &str| {
        server.configure(&format!(
            "[server]\nuser = 'nobody'\n[[site.route]]\nrespond = 404\nerror_pages = {{ 404 = '{page}' }}"
        ));
        server.cli(&["reload"])
    };

    let outcome = reload_with("link.html");
    assert!(outcome.code == Some(1) && outcome.stderr.contains("server.user"), "{outcome:?}");
    // The master must have regained root's rights, or it could not start workers as another user.
    assert_eq!(reload_with("public.html").code, Some(0));
    assert_eq!(server.get("/").text(), "not here");
}

#[test]
fn new_workers_that_fail_before_they_are_ready_leave_the_old_ones_serving() {
    let (user, setup) = (nobody(), Setup::new());
    chown(setup.dir(), Some(user.uid.as_raw()), None).unwrap();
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

fn symlink_as_nobody(setup: &Setup, target: &str, link: &str) {
    symlink(target, setup.path(link)).unwrap();
    lchown(setup.path(link), Some(nobody().uid.as_raw()), None).unwrap();
}

#[test]
fn the_master_writes_through_no_link_of_another_user() {
    let setup = Setup::new().file("etc/victim", "intact");
    symlink_as_nobody(&setup, "etc/victim", "link");
    symlink_as_nobody(&setup, "etc/new", "dangling");
    symlink_as_nobody(&setup, "etc", "dir");
    symlink("link", setup.path("own")).unwrap();
    fs::hard_link(setup.path("etc/victim"), setup.open_dir("shared").join("hard")).unwrap();
    let places = ["[log]\naccess = '@'", "[server]\npid_file = '@'", "[server]\ncontrol_socket = '@'"];
    for place in places.into_iter().chain(["[[site]]\nlisten = 'unix:@'"]) {
        for path in ["link", "dangling", "dir/new", "own", "shared/hard"] {
            setup.configure(&format!("{}\n[[site.route]]\nrespond = 200", place.replace('@', path)));
            for command in ["check", "run"] {
                let Outcome { code, stderr, .. } = setup.cli(&[command]);
                assert!(code == Some(1) && stderr.contains("other user"), "{place}, {path}: {stderr}");
            }
        }
    }
    assert_eq!((&*setup.read("etc/victim"), setup.path("etc/new").exists()), ("intact", false));
}

#[test]
fn a_link_that_is_planted_later_is_refused_at_reopen() {
    let server = Server::start(&config(""));
    server.wait_error("started");
    fs::rename(server.path("hits"), server.path("hits.1")).unwrap();
    symlink_as_nobody(&server, "victim", "hits");
    let outcome = server.cli(&["reopen"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("another user"), "{outcome:?}");
    server.get("/later");
    server.wait_line("hits.1", "/later");
    assert!(!server.path("victim").exists());
}

#[test]
fn own_links_and_a_deploys_link_to_its_own_directory_are_followed() {
    let setup = Setup::new().file("release/a", "");
    chown(setup.path("release"), Some(nobody().uid.as_raw()), None).unwrap();
    symlink_as_nobody(&setup, "release", "current");
    symlink("/dev/stdout", setup.path("hits")).unwrap();
    let server = setup.start(&config("pid_file = 'current/pid'"));
    server.get("/seen");
    server.wait_access("/seen");
    assert_eq!(server.read("release/pid").trim(), server.master().0.to_string());
}

#[test]
fn a_kernel_without_landlock_is_reported_in_the_log_and_in_status() {
    let wrapper = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/without_landlock.py");
    for (settings, is_told) in [("", true), ("sandbox = false", false)] {
        let server = Setup::new().program(&["python3", wrapper, BINARY]).start(&config(settings));
        server.wait_error("started");
        assert_eq!(server.get("/").status, 200);
        let told = [server.error_log(), server.cli(&["status"]).stdout].map(|text| text.contains("no Landlock"));
        assert_eq!(told, [is_told; 2]);
    }
}
