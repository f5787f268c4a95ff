//! UDP flows.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::*;
use crate::harness::*;

const UDP: &str = "[[stream]]\nlisten = '$ADDR'\nudp = true\nproxy = '$APP'\n";

fn socket(ip: &str) -> UdpSocket {
    let socket = UdpSocket::bind((ip, 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn client_of(address: &str) -> UdpSocket {
    let client = socket("127.0.0.1");
    client.connect(address).unwrap();
    client
}

#[track_caller]
fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut bytes = vec![0; 1 << 16];
    let (length, from) = socket.recv_from(&mut bytes).unwrap();
    (bytes[..length].into(), from)
}

/// Starts a backend that answers each datagram with its own address and the sender's, until it has had none for a while.
fn mirror() -> SocketAddr {
    mirror_on(socket("127.0.0.1"))
}

fn mirror_on(socket: UdpSocket) -> SocketAddr {
    socket.set_read_timeout(Some(2 * PATIENCE)).unwrap();
    let own = socket.local_addr().unwrap();
    thread::spawn(move || {
        while let Ok((_, from)) = socket.recv_from(&mut [0; 16]) {
            socket.send_to(format!("{own} {from}").as_bytes(), from).unwrap();
        }
    });
    own
}

#[track_caller]
fn ask(client: &UdpSocket) -> String {
    client.send(b"?").unwrap();
    String::from_utf8(receive(client).0).unwrap()
}

#[test]
fn datagrams_of_any_size_keep_their_bounds_and_replies_come_from_the_address_that_was_hit() {
    for listen in ["$PORT", "'0.0.0.0:$PORT'"] {
        let backend = socket("127.0.0.1");
        let setup = Setup::new().var("APP", backend.local_addr().unwrap());
        let server = setup.start(&UDP.replace("'$ADDR'", listen));
        // A connected socket takes replies from no other address.
        let client = client_of(&format!("127.0.0.7:{}", server.port()));
        for bytes in [0, 1, 1472, 65_507].map(noise) {
            client.send(&bytes).unwrap();
            let (received, flow) = receive(&backend);
            assert!(received == bytes);
            for _ in 0..2 {
                backend.send_to(&bytes, flow).unwrap();
                assert!(receive(&client).0 == bytes);
            }
        }
    }
}

#[test]
fn each_client_keeps_its_backend_and_source_port_through_reloads_and_an_upgrade() {
    let config = |workers: usize| format!("{UDP}[upstream.u]\nservers = ['$A', '$B']\n[server]\nworkers = {workers}");
    let server = Setup::new().var("APP", "u").var("A", mirror()).var("B", mirror()).start(&config(2));
    let clients: Vec<_> = (0..500).map(|_| client_of(&server.address())).collect();
    let flows: Vec<_> = clients.iter().map(ask).collect();
    assert!(["$A ", "$B "].iter().all(|backend| flows.iter().any(|flow| flow.starts_with(&server.fill(backend)))));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..10_000).take_while(|_| !done.load(Relaxed)) {
                clients.iter().zip(&flows).step_by(25).for_each(|(client, flow)| assert_eq!(ask(client), *flow));
            }
        });
        for (command, workers) in [("reload", 2), ("reload", 3), ("upgrade", 1), ("reload", 2)] {
            server.configure(&config(workers));
            assert_eq!(server.cli(&[command]).code, Some(0));
        }
        done.store(true, Relaxed);
    });
    wait_until("the old workers to exit", || server.workers().len() == 2);
    assert_eq!(clients.iter().map(ask).collect::<Vec<_>>(), flows);
    assert_eq!(server.access_log(), "");
}

#[test]
fn a_reload_ends_the_flows_of_a_backend_that_it_removes() {
    let (first, second) = (mirror(), mirror());
    let server = Setup::new().var("APP", first).start(UDP);
    let client = client_of(&server.address());
    ask(&client);
    server.reload(&UDP.replace("$APP", &second.to_string()));
    assert!(ask(&client).starts_with(&format!("{second} ")));
    server.wait_access(" removed");
}

#[test]
fn a_flow_leaves_a_backend_that_fails_its_health_check() {
    let apps = [App::listen(), App::listen()];
    apps.iter().for_each(|app| _ = mirror_on(UdpSocket::bind(app.address()).unwrap()));
    let setup = Setup::new().var("APP", "u").var("A", apps[0].address()).var("B", apps[1].address());
    let health = "health = { connect = true, every = '100ms', timeout = '10s' }";
    let server = setup.start(&format!("{UDP}[upstream.u]\nservers = ['$A', '$B']\n{health}"));
    let (client, [first, second]) = (client_of(&server.address()), apps);
    assert!(ask(&client).starts_with(first.address()));
    drop(first);
    server.wait_error("fails its health check");
    assert!(ask(&client).starts_with(second.address()));
}

#[test]
fn a_flow_stays_with_a_failing_backend_if_the_others_are_out_of_service() {
    let setup = Setup::new().var("APP", "u").var("A", mirror()).var("B", free_address());
    let upstream = "servers = ['$A', { address = '$B', down = true }]\nhealth = { connect = true, every = '50ms' }";
    let server = setup.start(&format!("{UDP}[upstream.u]\n{upstream}"));
    let client = client_of(&server.address());
    let flow = ask(&client);
    server.wait_error("fails its health check");
    assert_eq!(ask(&client), flow);
}

#[test]
fn drain_gives_a_backend_no_new_flow_and_waits_for_those_that_it_has() {
    let setup = Setup::new().var("APP", "u").var("A", mirror()).var("B", mirror());
    let config = |idle: &str| {
        format!("{UDP}timeouts.tunnel = '{idle}'\n[upstream.u]\nservers = ['$A', {{ address = '$B', backup = true }}]")
    };
    let server = setup.start(&config("1h"));
    let client = client_of(&server.address());
    let flow = ask(&client);
    assert!(server.cli(&["drain", "$A", "--timeout", "100ms"]).stderr.contains("gave up waiting"));
    server.sync_workers();
    assert!(ask(&client_of(&server.address())).starts_with(&server.fill("$B ")));
    assert_eq!(ask(&client), flow);
    server.reload(&config("100ms"));
    assert!(server.cli(&["drain", "$A"]).stdout.contains("is drained"));
}

#[test]
fn an_old_worker_that_lives_on_keeps_no_removed_port() {
    let (app, route) = (App::listen(), "[[site.route]]\nproxy = '$HTTP'\n");
    let server = Setup::new().var("APP", mirror()).var("HTTP", app.address()).start(&format!("{route}{UDP}"));
    let mut waiting = server.connect();
    waiting.send_request("GET /", &[], "");
    let _unanswered = app.accept();
    let client = client_of(&server.address());
    ask(&client);
    server.reload(route);
    server.reload(&format!("{route}{UDP}"));
    ask(&client);
    assert!(!waiting.is_readable());
}

#[test]
fn flows_go_on_after_a_failed_reload_and_new_ones_after_a_crash() {
    let server = Setup::new().var("APP", mirror()).start(UDP);
    let (client, taken) = (client_of(&server.address()), socket("127.0.0.1"));
    let flow = ask(&client);
    server.configure(&[UDP, &UDP.replace("$ADDR", &taken.local_addr().unwrap().to_string())].concat());
    assert!(server.cli(&["reload"]).stderr.contains("cannot listen"));
    assert_eq!(ask(&client), flow);
    let worker = server.worker();
    worker.signal(Signal::SIGKILL);
    wait_gone(&[worker]);
    ask(&client);
}

#[test]
fn a_flow_ends_when_it_is_idle_or_has_had_its_responses() {
    for (keys, end) in [("timeouts.tunnel = '200ms'", " idle"), ("responses = 1", " closed")] {
        let server = Setup::new().var("APP", mirror()).start(&format!("{UDP}{keys}"));
        let answer = ask(&client_of(&server.address()));
        let expected = server.fill(&format!(r#""UDP $ADDR/udp" 200 {} "$APP" "-" 1 "#, answer.len()));
        assert!(server.wait_access(end).contains(&expected));
        assert_eq!(status_row(&server, "STREAM", &server.fill("$ADDR/udp"))[..2], ["0", "1"]);
    }
}

#[test]
fn at_the_cap_a_new_flow_displaces_only_an_idle_one() {
    let server = Setup::new().var("APP", mirror()).start(&format!("{UDP}max_flows = 2"));
    let [busy, idle, late] = [(); 3].map(|()| client_of(&server.address()));
    server.sync_workers();
    server.worker().pause();
    for client in [&busy, &idle, &late] {
        client.send(b"?").unwrap();
    }
    server.worker().resume();
    let flow = String::from_utf8(receive(&busy).0).unwrap();
    assert!(server.wait_access(" full").contains(" 503 "));
    thread::sleep(Duration::from_millis(1100));
    assert_eq!(ask(&busy), flow);
    ask(&late);
    server.wait_access(" evicted");
    assert_eq!(ask(&busy), flow);
}

#[test]
fn a_first_datagram_that_a_backend_refuses_goes_to_the_next() {
    let setup = Setup::new().var("APP", "u").var("DEAD", free_address()).var("LIVE", mirror());
    let server = setup.start(&format!("{UDP}[upstream.u]\nservers = ['$DEAD', '$LIVE']"));
    (0..8).for_each(|_| drop(ask(&client_of(&server.address()))));
    server.wait_error("has reached max_fails");
}

#[test]
fn guards_drop_datagrams_and_each_other_one_has_the_proxy_header() {
    let backend = socket("127.0.0.1");
    let upstream = format!("[upstream.u]\nservers = '{}'\nproxy_protocol = 2", backend.local_addr().unwrap());
    let server = Setup::new().var("APP", "u").start(&format!("{UDP}allow = '127.0.0.1'\n{upstream}"));
    socket("127.0.0.8").send_to(b"denied", server.address()).unwrap();
    let client = client_of(&server.address());
    let ports = [client.local_addr().unwrap().port(), server.port()].map(u16::to_be_bytes).concat();
    for bytes in [b"one", b"two"] {
        client.send(bytes).unwrap();
        let header = b"\r\n\r\n\0\r\nQUIT\n\x21\x12\0\x0c\x7f\0\0\x01\x7f\0\0\x01";
        assert_eq!(receive(&backend).0, [&header[..], &ports, bytes].concat());
    }
    assert!(server.wait_access(" denied").starts_with("127.0.0.8 "));
}

#[test]
fn a_second_server_cannot_share_the_port() {
    let server = Setup::new().var("APP", mirror()).start(UDP);
    let second = Setup::new().var("APP", mirror());
    second.configure(&UDP.replace("$ADDR", &server.address()));
    assert!(second.cli(&["run"]).stderr.contains(&server.fill("cannot listen on $ADDR/udp")));
}
