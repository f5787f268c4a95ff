//! Names that move and a disk that fills, in a mount namespace of the server's own.

use std::{fs, thread, time::Duration};

use crate::harness::{App, BINARY, Server, Setup, free_port, noise, reply, wait_until};

/// Has the server start after these shell commands, whose mounts only it sees.
fn with_mounts(commands: &str) -> Setup {
    let script = format!("{commands} && exec \"$@\"");
    Setup::new().program(&["unshare", "--mount", "sh", "-c", &script, "-", BINARY])
}

/// A proxy to `app.test`, for which the file `hosts` is the only source of names.
fn resolving(hosts: &str, port: u16) -> Server {
    with_mounts("mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf")
        .file("hosts", hosts)
        .file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        .var("APP", format!("app.test:{port}"))
        .start("[[site.route]]\nproxy = 'app'\n[upstream.app]\nservers = '$APP'\nresolve_every = '100ms'")
}

fn app_on(ip: &str, port: u16) -> App {
    App::listen_on(&format!("{ip}:{port}")).saying(ip)
}

#[test]
fn traffic_follows_a_name_that_moves_and_stays_when_look_ups_fail() {
    let port = free_port();
    let _apps = [app_on("127.0.0.2", port), app_on("127.0.0.3", port)];
    let server = resolving("127.0.0.2 app.test\n", port);
    assert_eq!(server.get("/").text(), "127.0.0.2");

    server.write("hosts", "127.0.0.3 app.test\n");
    wait_until("traffic to follow", || {
        let response = server.get("/");
        assert_eq!(response.status, 200);
        response.text() == "127.0.0.3"
    });

    let logged = server.error_log().len();
    server.write("hosts", "");
    // Ten intervals, in which a failed look-up could take the address away.
    for _ in 0..50 {
        thread::sleep(Duration::from_millis(20));
        assert_eq!(server.get("/").text(), "127.0.0.3");
    }
    wait_until("a line on the failed look-up", || server.error_log()[logged..].contains("app.test"));
}

#[test]
fn a_name_that_does_not_resolve_at_the_start_gives_502_until_it_does() {
    let port = free_port();
    let _app = app_on("127.0.0.2", port);
    let server = resolving("", port);
    assert_eq!(server.get("/").status, 502);
    server.wait_error("app.test");
    server.write("hosts", "127.0.0.2 app.test\n");
    wait_until("the name to resolve", || server.get("/").status == 200);
}

#[test]
fn a_name_stands_for_all_its_addresses() {
    let port = free_port();
    let apps = [app_on("127.0.0.3", port), app_on("127.0.0.4", port)];
    let server = resolving("127.0.0.2 app.test\n127.0.0.3 app.test\n127.0.0.4 app.test\n", port);
    for _ in 0..12 {
        assert_eq!(server.ask("POST /", &[], "once").status, 200);
    }
    assert!(apps.iter().all(|app| !app.requests().is_empty()));
}

fn with_small_disk(app: &App, route_keys: &str) -> Server {
    let setup = with_mounts("mount -t tmpfs -o size=2m tmpfs spool").var("APP", app.address());
    fs::create_dir(setup.path("spool")).unwrap();
    setup.start(&format!("[server]\ntemp_dir = 'spool'\n[[site.route]]\nproxy = '$APP'\n{route_keys}"))
}

#[test]
fn a_full_temp_dir_gives_503_and_a_log_line_and_then_room_again() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let server = with_small_disk(&app, "");
    assert_eq!(server.ask("POST /", &[], noise(4 << 20)).status, 503);
    assert!(server.wait_error("No space left").contains("temp_dir"));
    assert!(app.requests().is_empty());
    wait_until("room", || server.ask("POST /", &[], noise(1 << 20)).body == noise(1 << 20));
}

#[test]
fn a_response_that_fills_temp_dir_still_arrives_whole() {
    let app = App::listen().answer(|_| reply(200, &[], noise(40 << 20)));
    let server = with_small_disk(&app, "buffer_response = true");
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    server.wait_error("No space left");
    assert!(client.read_response().body == noise(40 << 20));
}
