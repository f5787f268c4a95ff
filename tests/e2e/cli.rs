//! The commands: what they print, how they exit, and how they find the running server.

use std::{fs, os::unix::fs::symlink};

use nix::{sys::stat::Mode, unistd::mkfifo};

use crate::{
    daemon::{saying, started},
    harness::*,
};

#[test]
fn serve_says_where_it_is_and_serves_the_directory() {
    let mut server = Setup::new().file("site/a.txt", "hello").start_exactly(&["serve", "site", "--listen", "$ADDR"]);
    let line = server.wait_error("Serving");
    assert!(server.error_log().starts_with(&line) && line.contains(&server.fill("http://$ADDR/")), "{line}");
    assert_eq!(server.get("/a.txt").text(), "hello");
    server.signal(Signal::SIGINT);
    assert!(server.wait_exit().success());
    assert!(server.access_log().contains("/a.txt"));
}

#[test]
fn serve_on_loopback_answers_only_to_localhost_and_addresses() {
    let server = Setup::new().file("site/a.txt", "").start_exactly(&["serve", "site", "--listen", "$ADDR"]);
    let status = |host| server.ask("GET /", &[&format!("Host: {host}")], "").status;
    assert_eq!(["LocalHost:80", "a.localhost", "127.0.0.1", "[::1]:8080"].map(status), [200; 4]);
    assert_eq!(["other.test", "localhost.other.test", "127.0.0.1.other.test", "xlocalhost"].map(status), [421; 4]);
}

#[test]
fn proxy_says_where_it_is_and_passes_requests_on() {
    let app = App::listen().saying("hello");
    let server = Setup::new().start_exactly(&["proxy", app.address(), "--listen", ":$PORT"]);
    server.wait_error(&server.fill("http://localhost:$PORT/"));
    assert_eq!(server.get("/").text(), "hello");
}

#[test]
fn what_cannot_start_says_why_and_exits_with_1() {
    let setup = Setup::new();
    for (arguments, cause) in [
        (&["serve", "missing", "--listen", "$ADDR"][..], "missing"),
        (&["serve", "--listen", "nonsense:port"], "nonsense"),
        (&["proxy", "$PORT", "--listen", "$ADDR"], "--listen"),
        (&["proxy", "localhost:$PORT", "--listen", ":$PORT"], "--listen"),
        (&["proxy", "unix:a.sock", "--listen", "unix:a.sock"], "--listen"),
        (&["run", "-c", "missing.toml"], "missing.toml"),
        (&["check", "-c", "missing.toml"], "missing.toml"),
    ] {
        let outcome = setup.cli_exactly(arguments);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
    }
}

#[test]
fn check_passes_with_warnings_fails_with_errors_and_creates_nothing() {
    let setup = Setup::new();
    setup.configure("[server]\npid_file = 'pid'\n[log]\naccess = 'hits'\n[[site.route]]\nrespond = 200\n[[site.route]]\nrespond = 404");
    let outcome = setup.cli(&["check"]);
    assert!(outcome.code == Some(0) && outcome.stderr.contains("never"), "{outcome:?}");
    assert_eq!(fs::read_dir(setup.dir()).unwrap().count(), 1);

    setup.configure(
        "[server]\nuser = 'no-such-user-here'\n[log]\naccess = 'missing/hits'\n[[site.route]]\nrespond = 200",
    );
    let Outcome { code, stderr, .. } = setup.cli(&["check"]);
    assert!(code == Some(1) && stderr.contains("server.user") && stderr.contains("missing/hits"), "{stderr}");
}

#[test]
fn check_finds_a_socket_or_a_pid_file_that_cannot_be_made() {
    let setup = Setup::new();
    mkfifo(&setup.path("fifo"), Mode::S_IRWXU).unwrap();
    let places = ["[server]\npid_file = '@'", "[server]\ncontrol_socket = '@'", "[[site]]\nlisten = 'unix:@'"];
    for place in places {
        for (command, path, code, cause) in [
            ("check", "missing/a", 1, "its directory does not exist"),
            ("check", "/run/turnpike-is-not-started/a", 0, "its directory does not exist"),
            ("check", "turnpike.toml/a", 1, "Not a directory"),
            ("check", "fifo", 1, "is in the way"),
            ("run", "fifo", 1, "is in the way"),
        ] {
            setup.configure(&format!("{}\n[[site.route]]\nrespond = 200", place.replace('@', path)));
            let outcome = setup.cli(&[command]);
            assert!(outcome.code == Some(code) && outcome.stderr.contains(cause), "{place}, {path}: {outcome:?}");
        }
    }
}

#[test]
fn commands_fail_when_no_server_runs() {
    let setup = Setup::new();
    setup.configure(&saying("ok", 1));
    for command in ["reload", "reopen", "upgrade", "stop", "status"] {
        let outcome = setup.cli(&[command]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains("no server is running"), "{outcome:?}");
    }
}

#[test]
fn commands_find_the_server_by_any_spelling_of_a_config_that_is_broken_or_gone() {
    for settings in ["", "control_socket = 'elsewhere.sock'"] {
        let config =
            format!("[server]\nworkers = 1\n{settings}\n[[site]]\nlisten = '$ADDR'\n[[site.route]]\nrespond = 200");
        let setup = Setup::new();
        setup.write("v1/site.toml", setup.fill(&config));
        symlink("v1", setup.path("current")).unwrap();
        let mut server = setup.start_exactly(&["run", "-c", "current/site.toml"]);
        server.wait_error("started");

        server.write("v1/site.toml", "[server");
        for spelling in ["./current/site.toml", "$DIR/v1/site.toml", "v1/../current/site.toml"] {
            let outcome = server.cli_exactly(&["reload", "-c", spelling]);
            assert!(outcome.code == Some(1) && outcome.stderr.contains("the running config stays"), "{outcome:?}");
        }
        fs::remove_file(server.path("current")).unwrap();
        let outcome = server.cli_exactly(&["stop", "-c", "current/site.toml"]);
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
        assert!(server.wait_exit().success());
    }
}

#[test]
fn status_lists_the_workers() {
    let server = started(Setup::new(), &saying("ok", 2));
    let text = server.cli(&["status"]).stdout;
    for worker in server.workers() {
        assert!(text.lines().any(|line| line.contains(&worker.0.to_string()) && line.contains("serving")), "{text}");
    }
}

#[test]
fn schema_prints_json() {
    let schema: serde_json::Value = serde_json::from_str(&Setup::new().cli_exactly(&["schema"]).stdout).unwrap();
    assert!(schema["properties"]["server"].is_object());
}
