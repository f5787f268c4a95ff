//! Logs of their own for sites and routes, and syslog.

use std::{
    fs,
    net::UdpSocket,
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
};

use socket2::Socket;

use super::{logging, stop};
use crate::harness::*;

/// A mock syslog daemon.
struct Daemon {
    socket: Socket,
    messages: Vec<String>,
}

impl Daemon {
    fn on(socket: impl Into<Socket>) -> Self {
        let socket = socket.into();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, messages: Vec::new() }
    }

    fn on_udp() -> (u16, Self) {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        (socket.local_addr().unwrap().port(), Self::on(socket))
    }

    fn on_path(setup: &Setup) -> Self {
        let socket = UnixDatagram::bind(setup.path("log.sock")).unwrap();
        fs::set_permissions(setup.path("log.sock"), fs::Permissions::from_mode(0o666)).unwrap();
        Self::on(socket)
    }

    /// Waits for a message that holds `text`.
    #[track_caller]
    fn wait(&mut self, text: &str) -> String {
        loop {
            if let Some(message) = self.messages.iter().find(|message| message.contains(text)) {
                return message.clone();
            }
            let mut buffer = [0; 8192];
            let length = std::io::Read::read(&mut self.socket, &mut buffer).expect(text);
            self.messages.push(String::from_utf8(buffer[..length].to_vec()).unwrap());
        }
    }
}

#[test]
fn the_recipe_gives_a_site_its_own_logs_and_format() {
    let recipe = Recipe::read("logs.md", "Logs for one site").with("127.0.0.1:3000", free_address());
    let server = Setup::new().start(&recipe.config(0));
    for (host, path) in [("shop.example.com", "/a"), ("shop.example.com", "/healthz"), ("other.test", "/b")] {
        server.ask(&format!("GET {path}"), &[&format!("Host: {host}")], "");
    }
    let line: serde_json::Value = serde_json::from_str(&server.wait_line("shop.log", "/a")).unwrap();
    assert_eq!(line["status"], 502);
    server.wait_line("shop-error.log", line["request_id"].as_str().unwrap());
    server.wait_access("\"GET /b HTTP/1.1\" 421");
    server.wait_error("host=other.test");

    fs::rename(server.path("shop-error.log"), server.path("rotated")).unwrap();
    assert_eq!(server.cli(&["reopen"]).code, Some(0));
    server.ask("GET /later", &["Host: shop.example.com"], "");
    server.wait_line("shop-error.log", "/later");
    let all = [server.error_log(), server.access_log(), server.read("shop.log"), server.read("rotated")];
    assert!(!all[..2].concat().contains("GET /a") && !all.concat().contains("healthz"), "{all:#?}");
}

#[test]
fn the_recipe_gives_every_site_files_of_its_own_that_are_never_served() {
    let recipe = Recipe::read("logs.md", "One file for each site").with("127.0.0.1:3000", free_address());
    let more = "[snippet.files]\nroute = [{ path = '/own', root = '.', access_log = '{site}.own' }, { root = '.' }]
        [[site]]\nlisten = '$ADDR'\nhosts = 'a.test'\nuse = 'files'
        [[site]]\nlisten = '$ADDR'\nhosts = 'b.test'\nuse = 'files'\naccess_log = 'fixed.log'";
    let server = Setup::new().start(&(recipe.config(0) + more));
    for (host, target, status, log) in [
        ("www.shop.example.com", "/cart", 502, "shop.example.com.log"),
        ("shop.example.com", "/pay", 502, "shop.example.com-error.log"),
        ("a.test", "/shop.example.com.log", 404, "a.test.log"),
        ("a.test", "/own", 404, "a.test.own"),
        ("b.test", "/own", 404, "b.test.own"),
        ("b.test", "/b", 404, "fixed.log"),
        ("unknown.test", "/lost", 421, "access.log"),
    ] {
        assert_eq!(server.ask(&format!("GET {target}"), &[&format!("Host: {host}")], "").status, status);
        wait_until(log, || std::fs::read_to_string(server.path(log)).unwrap().contains(&format!("GET {target} ")));
    }
    assert!(!server.path("b.test.log").exists() && !server.path("{site}.log").exists());
}

#[test]
fn a_flood_in_one_routes_error_log_hides_nothing_in_another() {
    let config = "[[site.route]]\npath = '/loud'\nproxy = '$DEAD'\nerror_log = 'loud'\n[[site.route]]\nproxy = '$DEAD'";
    let mut server = Setup::new().var("DEAD", free_address()).start(config);
    let mut client = server.connect();
    (0..300).for_each(|_| drop(client.get("/loud")));
    client.get("/quiet");
    drop(client);
    stop(&mut server);
    assert!(server.read("loud").contains("left out") && server.error_log().contains("for GET /quiet"));
    assert!(!server.error_log().contains("/loud"));
}

#[test]
fn response_headers_are_logged_as_the_client_got_them() {
    let app = App::listen().answer(|_| reply(302, &["X-Two: a", "x-two: \"b\"", "Location: /in?token=hush"], "body"));
    let format = "{response.X-TWO}|{response.Location}|{response.X-Own}|{response.Content-Length}|{response.None}";
    let server = Server::proxying(&app, &format!("response_headers.X-Own = 'own'\nlog_format = '{format}'"));
    server.get("/");
    assert_eq!(server.wait_access("|"), r"a, \x22b\x22|/in?token=REDACTED|own|4|-");
}

#[test]
fn credentials_in_a_referer_are_never_logged() {
    for keys in ["", "format = 'json'", "format = '{header.Referer}'\nredact_query = false"] {
        let server = Server::start(&logging(keys));
        server.ask("GET /", &["Referer: https://ann:hush@a.test/@b"], "");
        server.wait_access("https://REDACTED@a.test/@b");
    }
}

#[test]
fn credentials_in_a_refused_target_are_in_neither_log() {
    for password in ["hush".to_owned(), "hush".repeat(200)] {
        let server = Server::start(&logging(""));
        assert_eq!(server.ask(&format!("GET http://ann:{password}@a.test/b"), &[], "").status, 400);
        server.wait_access("http://REDACTED@a.test/b");
        server.wait_error("for GET http://REDACTED@a.test/b");
    }
}

#[test]
fn the_recipe_sends_each_line_to_syslog_over_udp() {
    for host in ["127.0.0.1", "localhost"] {
        let (port, mut daemon) = Daemon::on_udp();
        let recipe = Recipe::read("logs.md", "Syslog").with("192.0.2.7:514", format!("{host}:{port}"));
        let recipe =
            recipe.with("\"syslog\"", format!("'SYSLOG:{host}:{port}'")).with("127.0.0.1:3000", free_address());
        let server = Setup::new().start(&recipe.config(0));
        let started = daemon.wait(&format!(" turnpike[{}]: info: started", server.master().0));
        let mut client = server.connect();
        (0..3).for_each(|number| drop(client.get(&format!("/{number}/{}", "long".repeat(number * 2000)))));

        let tag = format!(" turnpike[{}]: ", server.worker().0);
        let access = ["/0/", "/1/", "/2/"].map(|path| daemon.wait(&format!("\"GET {path}")));
        assert!(access.iter().all(|line| line.contains(&format!("{tag}127.0.0.1 - - [")) && line.ends_with("\"-\"")));
        let error = daemon.wait(&format!("{tag}error: upstream"));
        for (message, priority) in [(&started, "<190>"), (&access[2], "<190>"), (&error, "<187>")] {
            let (time, rest) = message.strip_prefix(priority).unwrap().split_at(16);
            jiff::civil::DateTime::strptime("%Y %b %e %T ", format!("2024 {time}")).unwrap();
            assert!(rest.split(' ').nth(1).unwrap().starts_with("turnpike[") && !rest.contains('\n'), "{message}");
        }
    }
}

#[test]
fn a_local_daemon_may_start_late_and_restart() {
    let server = Server::start(&logging("access = 'syslog:unix:log.sock'\nerror = 'syslog:unix:log.sock'"));
    assert!(server.cli(&["check"]).stderr.contains("there is no syslog socket"));
    for round in ["/first", "/second"] {
        let mut daemon = Daemon::on_path(&server);
        server.get(round);
        assert!(daemon.wait(round)[21..].starts_with("turnpike["));
        fs::remove_file(server.path("log.sock")).unwrap();
    }
    let mut daemon = Daemon::on_path(&server);
    assert_eq!(server.cli(&["reopen"]).code, Some(0));
    daemon.wait("info: reopened the logs");
}

#[test]
fn a_daemon_that_is_gone_or_stalled_delays_no_request() {
    let setup = Setup::new().var("DEAD", free_address());
    let _stalled = Daemon::on_path(&setup);
    let server = setup.start(
        "[[site.route]]\npath = '/udp'\nrespond = 204\naccess_log = 'syslog:$DEAD'
        [[site.route]]\nrespond = 204\naccess_log = 'syslog:unix:log.sock'",
    );
    let mut client = server.connect();
    (0..2000).for_each(|_| assert_eq!(client.get("/").status, 204));
    (0..5).for_each(|_| assert_eq!(client.get("/udp").status, 204));
    server.wait_error(&server.fill("log lines for syslog:$DEAD: Connection refused"));
}
