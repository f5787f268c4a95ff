//! Host names whose addresses change, and a disk that fills up. The server runs in its own mount namespace.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    thread,
    time::Duration,
};

use socket2::{Domain, Socket, Type};

use crate::harness::{App, BINARY, Conn, Server, Setup, free_port, noise, reply, wait_until};

/// Returns a setup whose server starts after these shell commands, in a private mount namespace.
fn with_mounts(commands: &str) -> Setup {
    let script = format!("{commands} && exec \"$@\"");
    Setup::new().program(&["unshare", "--mount", "sh", "-c", &script, "-", BINARY])
}

const OWN_HOSTS: &str = "mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf";
const TO_APP: &str = "[[site.route]]\nproxy = 'app'\n[upstream.app]\nservers = 'app.test:$APP'\n";

/// Makes the file `hosts` the only source of names. `$APP` is the port.
fn with_hosts(hosts: &str, port: u16) -> Setup {
    with_mounts(OWN_HOSTS)
        .file("hosts", hosts)
        .file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        .var("APP", port)
}

/// Starts a proxy to `app.test`, which it resolves again at short intervals.
fn resolving(hosts: &str, port: u16) -> Server {
    with_hosts(hosts, port).start(&format!("{TO_APP}resolve_every = '100ms'"))
}

/// Returns the status without its recent errors, which name backends too.
fn status_tables(server: &Server) -> String {
    server.cli(&["status"]).stdout.split("RECENT ERRORS").next().unwrap().to_owned()
}

/// Whether a line of the status holds all these words.
fn status_has(server: &Server, words: &[&str]) -> bool {
    status_tables(server).lines().any(|line| words.iter().all(|word| line.contains(word)))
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
    // The loop spans ten resolve intervals, in which a failed lookup must not remove the address.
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
    assert!(status_has(&server, &["app.test", "down", "lookup"]));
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

#[test]
fn thousands_of_names_serve_from_the_start_and_through_a_reload_with_no_dns() {
    let port = free_port();
    let _app = app_on("127.0.0.2", port);
    let hosts: String = (0..6000).map(|n| format!("127.0.0.2 app{n}.test\n")).collect();
    let config: String =
        (0..6000).map(|n| format!("[[site.route]]\npath = '/{n}'\nproxy = 'app{n}.test:{port}'\n")).collect();
    let server = with_hosts(&hosts, port).start(&config);
    let assert_all_serve = || {
        let mut client = server.connect();
        (0..6000).rev().step_by(20).for_each(|n| assert_eq!(client.get(&format!("/{n}")).status, 200, "{n}"));
    };
    assert_all_serve();
    // The reply to `status` comes after all earlier messages from the worker to the master.
    server.cli(&["status"]);
    server.write("hosts", "");
    server.reload(&config);
    assert_all_serve();
}

#[test]
fn a_name_whose_address_refuses_is_looked_up_early() {
    let port = free_port();
    let (old, _new) = (app_on("127.0.0.2", port), app_on("127.0.0.3", port));
    let server = with_hosts("127.0.0.2 app.test\n", port).start(&format!("{TO_APP}resolve_every = '1h'"));
    assert_eq!(server.get("/").text(), "127.0.0.2");
    server.write("hosts", "127.0.0.3 app.test\n");
    drop(old);
    wait_until("traffic to follow", || server.get("/").text() == "127.0.0.3");
}

#[test]
fn an_address_that_returns_healthy_is_still_up_after_a_reload() {
    let port = free_port();
    let _other = app_on("127.0.0.3", port);
    let both = "127.0.0.2 app.test\n127.0.0.3 app.test\n";
    let config = format!(
        "{TO_APP}resolve_every = '50ms'\nhealth = {{ path = '/', every = '50ms', timeout = '20s', passes = 1000 }}"
    );
    let server = with_hosts(both, port).start(&config);
    wait_until("it to be down", || status_has(&server, &["127.0.0.2", " down "]));
    server.write("hosts", "127.0.0.3 app.test\n");
    wait_until("it to leave", || !status_has(&server, &["127.0.0.2"]));
    let _app = app_on("127.0.0.2", port);
    server.write("hosts", both);
    wait_until("it to return", || status_has(&server, &["127.0.0.2", " up "]));
    server.reload(&config);
    let mut client = server.connect();
    assert!((0..4).any(|_| client.get("/").text() == "127.0.0.2"));
}

#[test]
fn tries_bounds_the_wait_for_the_silent_addresses_of_a_name() {
    let port = free_port();
    // A listener whose accept queue is full drops each SYN, so a connect to it hangs.
    let silent = |n| {
        let address = format!("127.0.0.{n}:{port}");
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.bind(&address.parse::<SocketAddr>().unwrap().into()).unwrap();
        listener.listen(0).unwrap();
        (Conn::open(&address), listener)
    };
    let _listeners: Vec<_> = (2..12).map(silent).collect();
    let hosts: String = (2..12).map(|n| format!("127.0.0.{n} app.test\n")).collect();
    let server = with_hosts(&hosts, port).start(&format!("{TO_APP}tries = 2\n[defaults]\ntimeouts.connect = '500ms'"));
    assert_eq!(server.get("/").status, 504);
    assert_eq!(status_tables(&server).matches("timeouts.connect").count(), 2);
}

#[test]
fn addresses_with_no_route_are_left_out() {
    let script = format!("ip link set lo up && {OWN_HOSTS} && exec \"$@\"");
    let server = with_hosts("2001:db8::1 app.test\n127.0.0.2 app.test\n", 3000)
        .program(&["unshare", "--mount", "--net", "sh", "-c", &script, "-", BINARY])
        .start(TO_APP);
    wait_until("the lookup", || status_has(&server, &["127.0.0.2:3000"]));
    assert!(!status_has(&server, &["2001:db8::1"]));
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

#[test]
fn when_a_name_moves_flows_follow_it_and_streams_stay_and_still_count() {
    let port = free_port();
    let app = App::listen_on(&format!("127.0.0.2:{port}"));
    let [old, new] = ["127.0.0.2", "127.0.0.3"].map(|ip| UdpSocket::bind((ip, port)).unwrap());
    let stream = "[[stream]]\nlisten = '$ADDR'\nproxy = 'app'\n";
    let upstream = "[upstream.app]\nservers = 'app.test:$APP'\nresolve_every = '100ms'";
    let server = with_hosts("127.0.0.2 app.test\n", port).start(&format!("{stream}{stream}udp = true\n{upstream}"));
    let (mut client, mut backend, sender) = (server.connect(), app.accept(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let reaches = |backend: &UdpSocket| {
        backend.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        sender.send_to(b"?", server.address()).unwrap();
        backend.recv(&mut [0]).is_ok()
    };
    wait_until("a datagram to arrive", || reaches(&old));

    server.write("hosts", "127.0.0.3 app.test\n");
    wait_until("the flow to follow", || reaches(&new));
    client.send("ping");
    backend.expect("ping");
    assert!(status_has(&server, &["127.0.0.2", "draining"]));
}
