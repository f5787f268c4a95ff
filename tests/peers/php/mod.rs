//! `php` with a real php-fpm.

mod deployed;

use std::{fs, process::Command, thread};

use crate::harness::{Conn, Group, Server, Setup, basic, chunk, noise, wait_until};

const POOL: &str = "[global]\nerror_log = $DIR/fpm.log\n[www]\nlisten = $DIR/fpm.sock\nuser = root
    listen.mode = 0666\npm = static\npm.max_children = 1\nping.path = /ping
    php_value[log_errors] = on\nphp_value[display_errors] = off\nphp_value[upload_max_filesize] = 8M";

/// Debian names the program after its version.
fn php_fpm() -> Command {
    let mut programs = fs::read_dir("/usr/sbin").unwrap().map(|entry| entry.unwrap().path());
    let program = programs.find(|path| path.to_string_lossy().contains("php-fpm")).expect("php-fpm is not installed");
    Command::new(program)
}

/// Starts a php-fpm pool of one child that runs `code` as `/index.php`, behind a server with four workers.
fn running(code: &str, more: &str) -> (Group, Server) {
    let setup = Setup::new().file("www/index.php", format!("<?php {code}"));
    let pool = setup.write("fpm.conf", setup.fill(POOL));
    let fpm = Group::spawn(php_fpm().args(["--nodaemonize", "--allow-to-run-as-root", "-n", "-y"]).arg(pool));
    wait_until("php-fpm to listen", || Conn::try_open(&setup.fill("unix:$DIR/fpm.sock")).is_ok());
    let config =
        "[server]\nworkers = 4\n[[site.route]]\nroot = 'www'\nphp = 'fpm'\n[upstream.fpm]\nservers = 'unix:fpm.sock'";
    (fpm, setup.start(&format!("{config}\n{more}")))
}

#[test]
fn php_understands_the_request() {
    let code = "echo implode('|', [$_SERVER['PHP_SELF'], $_SERVER['PATH_INFO'] ?? '-', $_GET['a'], $_POST['b'],
        $_COOKIE['c'], $_SERVER['PHP_AUTH_PW'], getenv('HTTP_PROXY'), strlen($_SERVER['HTTP_X_B'])]);";
    let (_fpm, server) = running(code, "[defaults]\nrequest_headers = { X-B = '{header.X-A}' }");
    let (long, password) = (format!("X-A: {}", "a".repeat(50_000)), basic("ann", "secret"));
    let headers = ["Content-Type: application/x-www-form-urlencoded", "Cookie: c=3", "Proxy: x", &password, &long];
    assert_eq!(
        server.ask("POST /index.php/x%20y?a=1", &headers, "b=2").text(),
        "/index.php/x y|/x y|1|2|3|secret||50000"
    );
    assert_eq!(server.ask("POST /pretty?a=1", &headers, "b=2").text(), "/index.php|-|1|2|3|secret||50000");
}

#[test]
fn an_upload_reaches_php_with_a_length_or_in_chunks() {
    let (_fpm, server) = running("readfile($_FILES['f']['tmp_name']);", "");
    let (file, kind) = (noise(3 << 20), "Content-Type: multipart/form-data; boundary=edge-of-the-part");
    let start = b"--edge-of-the-part\r\nContent-Disposition: form-data; name=\"f\"; filename=\"f\"\r\n\r\n";
    let form = [start, &file[..], b"\r\n--edge-of-the-part--\r\n"].concat();
    assert!(server.ask("POST /", &[kind], &form).body == file);
    let chunks: Vec<_> = form.chunks(100_000).flat_map(chunk).chain(chunk("")).collect();
    assert!(server.ask("POST /", &[kind, "Transfer-Encoding: chunked"], chunks).body == file);
}

#[test]
fn a_script_may_answer_without_reading_its_body() {
    let (_fpm, server) = running("http_response_code(403); setcookie('a', '1'); setcookie('b', '2'); echo 'no';", "");
    let response = server.ask("PUT /", &[], noise(3 << 20));
    assert_eq!((response.status, response.all("set-cookie"), response.text()), (403, vec!["a=1", "b=2"], "no"));
}

#[test]
fn a_fatal_error_gives_500_and_a_line_in_the_log() {
    let (_fpm, server) = running("missing_function();", "");
    assert_eq!(server.get("/").status, 500);
    assert!(server.wait_error("missing_function").contains("PHP Fatal error"));
}

#[test]
fn one_child_serves_all_workers_and_is_held_by_none() {
    let (_fpm, server) = running("echo 'ok';", "keepalive = { idle = '1h' }");
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..10).for_each(|_| assert_eq!(server.get("/").text(), "ok")));
        }
    });
}

#[test]
fn the_pools_ping_path_serves_as_a_health_check() {
    let health =
        |path| format!("health = {{ path = '{path}', every = '50ms', timeout = '20s', fails = 1, passes = 1 }}");
    let (_fpm, server) = running("echo 'ok';", &health("/other"));
    server.wait_error("fails its health check");
    server.reload(&server.read("turnpike.toml").replace("/other", "/ping"));
    server.wait_error("passes its health check");
    wait_until("every worker to hear of it", || server.get("/").text() == "ok");
}
