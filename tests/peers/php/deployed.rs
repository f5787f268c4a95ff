//! `php` as sites deploy it: a real php-fpm with Debian's php.ini and OPcache, and children that run as www-data.

use std::{fs, os::unix::fs::symlink};

use super::php_fpm;
use crate::harness::{Conn, Group, Server, Setup, noise, wait_until};

const POOL: &str = "[global]\nerror_log = $DIR/fpm.log\n[www]\nlisten = $DIR/fpm.sock\nlisten.mode = 0666
    user = www-data\npm = static\npm.max_children = 1\nphp_value[opcache.file_update_protection] = 0\n";

/// Starts a php-fpm pool of one child, and a server. `pool` adds lines to the pool's config, and `route` adds keys to
/// the `php` route.
fn start(setup: Setup, pool: &str, route: &str) -> (Group, Server) {
    let file = setup.write("fpm.conf", setup.fill(&format!("{POOL}{pool}")));
    let fpm = Group::spawn(php_fpm().args(["--nodaemonize", "-y"]).arg(file));
    wait_until("php-fpm to listen", || Conn::try_open(&setup.fill("unix:$DIR/fpm.sock")).is_ok());
    (fpm, setup.start(&format!("[[site.route]]\nphp = 'unix:fpm.sock'\n{route}")))
}

/// Runs `code` as `/index.php`. It may call `await_file('NAME')`, which returns once the test has written that file.
fn running(code: &str, route: &str) -> (Group, Server) {
    let await_file =
        "function await_file($name) { for ($i = 0; $i < 9000 && !file_exists($name); $i++) usleep(10000); }";
    let setup = Setup::new().file("www/index.php", format!("<?php {await_file} {code}"));
    start(setup, "", &format!("root = 'www'\n{route}"))
}

/// Writes two releases under `jail/releases`, whose script prints a constant of an included file. `jail/current` links
/// to the first.
fn releases() -> Setup {
    let script =
        "<?php require __DIR__ . '/../lib.php'; echo RELEASE, opcache_is_script_cached(__FILE__) ? ' cached' : '';";
    let setup = Setup::new();
    for release in ["1", "2"] {
        setup.write(&format!("jail/releases/{release}/public/index.php"), script);
        setup.write(&format!("jail/releases/{release}/lib.php"), format!("<?php const RELEASE = {release};"));
    }
    deploy(&setup, "1");
    setup
}

fn deploy(setup: &Setup, release: &str) {
    symlink(format!("releases/{release}"), setup.path("jail/next")).unwrap();
    fs::rename(setup.path("jail/next"), setup.path("jail/current")).unwrap();
}

fn assert_deploys_take_effect(server: &Server) {
    assert_eq!(server.get("/").text(), "1 cached");
    for release in ["2", "1", "2"] {
        deploy(server, release);
        assert_eq!(server.get("/").text(), format!("{release} cached"));
    }
    deploy(server, "1");
    fs::remove_dir_all(server.path("jail/releases/2")).unwrap();
    assert_eq!(server.get("/pretty/link").text(), "1 cached");
}

#[test]
fn swapping_a_link_deploys_a_release_despite_opcache() {
    let pool = "php_value[opcache.validate_timestamps] = 0";
    let (_fpm, server) = start(releases(), pool, "root = 'jail/current/public'");
    assert_deploys_take_effect(&server);
}

#[test]
fn a_root_may_hold_dot_dot() {
    let (_fpm, server) = start(releases(), "", "root = 'jail/releases/1/../2/public'");
    assert_eq!(server.get("/").text(), "2 cached");
}

#[test]
fn a_pool_in_a_chroot_needs_php_root_and_the_log_says_so() {
    let (_fpm, server) = start(releases(), "chroot = $DIR/jail", "root = 'jail/releases/2/public'");
    assert_eq!(server.get("/").status, 404);
    assert!(server.wait_error("Primary script unknown").contains("php_root"));
    server.reload(
        "[[site.route]]\nphp = 'unix:fpm.sock'\nroot = 'jail/releases/2/public'\nphp_root = '/releases/2/public'",
    );
    assert_eq!(server.get("/").text(), "2 cached");
}

#[test]
fn swapping_a_link_deploys_a_release_in_a_chroot() {
    let route = "root = 'jail/current/public'\nphp_root = { from = 'jail', to = '/' }";
    let (_fpm, server) = start(releases(), "chroot = $DIR/jail", route);
    assert_deploys_take_effect(&server);
}

#[test]
fn slow_downloads_hold_no_child() {
    let code = "if (isset($_GET['length'])) header('Content-Length: ' . filesize('big'));
        if (isset($_GET['big'])) readfile('big'); else echo 'ok';";
    let (_fpm, server) = running(code, "");
    let file = noise(30 << 20);
    server.write("www/big", &file);
    let stalled = ["/?big", "/?big&length"].map(|target| {
        let mut client = server.connect();
        client.send_request(&format!("GET {target}"), &[], "");
        (client.read_head(), client)
    });
    assert_eq!(server.get("/").text(), "ok");
    for (mut response, mut client) in stalled {
        client.read_body(&mut response);
        assert!(response.body == file);
    }
}

#[test]
fn what_a_script_flushes_arrives_while_it_runs() {
    let code = "header('Content-Type: text/' . $_GET['type']);
        if (isset($_GET['unbuffered'])) header('X-Accel-Buffering: no');
        while (ob_get_level()) ob_end_flush();
        echo 'first'; flush(); await_file(bin2hex($_SERVER['QUERY_STRING'])); echo 'second';";
    let (_fpm, server) = running(code, "");
    for query in ["type=event-stream", "type=event-stream&unbuffered", "type=html"] {
        let mut client = server.connect();
        client.send_request(&format!("GET /?{query}"), &[], "");
        client.read_head();
        assert_eq!(client.read_chunk().unwrap(), b"first");
        server.write(&format!("www/{}", query.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()), "");
        assert_eq!((client.read_chunk().unwrap(), client.read_chunk()), (b"second".to_vec(), None));
    }
}

#[test]
fn an_event_stream_ends_when_its_client_leaves() {
    let code = "if (!$_GET) exit('ok'); header('Content-Type: text/event-stream'); ob_end_flush();
        for ($i = 0; $i < 10000; $i++) { echo \"data: $i\\n\\n\"; flush(); usleep(10000); }";
    let (_fpm, server) = running(code, "");
    let mut client = server.connect();
    client.send_request("GET /?events", &[], "");
    client.read_head();
    drop(client);
    assert_eq!(server.get("/").text(), "ok");
    // After the response to HEAD, no client is left that could leave.
    assert_eq!(server.ask("HEAD /?events", &[], "").status, 200);
    assert_eq!(server.get("/").text(), "ok");
}

#[test]
fn a_script_works_on_after_its_response_and_a_late_error_is_logged() {
    let code = "header('Content-Length: 2'); echo 'ok'; ob_end_flush(); flush(); await_file('go');
        for ($i = 0; $i < 20; $i++) { echo str_repeat('x', 50000); flush(); }
        missing_function();";
    let (_fpm, server) = running(code, "");
    assert_eq!(server.get("/").text(), "ok");
    server.write("www/go", "");
    assert!(server.wait_error("missing_function").contains("PHP Fatal error"));
}

#[test]
fn fastcgi_finish_request_ends_the_response() {
    let (_fpm, server) = running("echo 'ok'; fastcgi_finish_request(); await_file('go'); touch('../out/done');", "");
    let out = server.open_dir("out");
    assert_eq!((server.get("/").text(), out.join("done").exists()), ("ok", false));
    server.write("www/go", "");
    wait_until("the script to end", || out.join("done").exists());
}

#[test]
fn a_script_that_answers_before_the_upload_has_ended_frees_its_child() {
    let code = "header('Content-Length: 2'); echo 'no'; ob_end_flush(); flush();";
    let (_fpm, server) = running(code, "buffer_request = false");
    let mut client = server.connect();
    client.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\nsome");
    assert_eq!(client.read_response().text(), "no");
    assert_eq!(server.get("/").text(), "no");
}
