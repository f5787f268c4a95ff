//! One worker serves many at once, whatever any one of them does.

use std::{
    fs::File,
    io::{self, Read},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use super::MIRROR;
use crate::harness::{App, Conn, Server, Setup, reply, request, wait_until};

#[test]
fn a_hundred_requests_to_a_slow_app_overlap_on_one_worker() {
    let app = App::listen();
    let server = Server::proxying(&app, "");
    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.send_request(&format!("GET /{n}"), &[], "");
    }
    // The app answers none until it holds them all.
    let mut upstreams: Vec<_> = (0..100).map(|_| app.accept()).collect();
    let requests: Vec<_> = upstreams.iter_mut().map(Conn::read_request).collect();
    for (upstream, request) in upstreams.iter_mut().zip(requests).rev() {
        upstream.send(reply(200, &[], request.target));
    }
    for (n, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.read_response().text(), format!("/{n}"));
    }
}

#[test]
fn a_download_of_a_gigabyte_starves_nobody() {
    const LENGTH: u64 = 1 << 30;
    let setup = Setup::new();
    File::create(setup.write("www/big.bin", "")).unwrap().set_len(LENGTH).unwrap();
    let server = setup.start(&format!("[[site.route]]\npath = '/big.bin'\nroot = 'www'\n{MIRROR}"));
    let (mut greedy, mut other) = (server.connect(), server.connect());
    greedy.send_request("GET /big.bin", &[], "");
    assert_eq!(greedy.read_head().status, 200);

    thread::scope(|scope| {
        let others = scope.spawn(|| (0..20).all(|_| other.get("/").status == 200));
        let (mut buffer, mut received) = (vec![0; 1 << 20], 0);
        while !others.is_finished() {
            assert!(received < LENGTH, "the others had to wait for the whole download");
            greedy.read_exact(&mut buffer).unwrap();
            received += 1 << 20;
        }
        assert!(others.join().unwrap());
    });
}

#[test]
fn a_client_that_pipelines_without_pause_starves_nobody() {
    let server = Server::start(&format!("[log]\naccess = false\n{MIRROR}"));
    let mut greedy = server.connect();
    let mut writer = greedy.writer();
    let (flowing, done) = (AtomicBool::new(false), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let batch = request("GET /", &[], "").repeat(2000);
            while !done.load(Relaxed) {
                writer.send(&batch);
            }
            writer.stream().shutdown(std::net::Shutdown::Both).unwrap();
        });
        scope.spawn(|| {
            flowing.store(greedy.has_more(), Relaxed);
            io::copy(&mut greedy, &mut io::sink())
        });
        let others = scope.spawn(|| {
            wait_until("the pipeline to flow", || flowing.load(Relaxed));
            (0..20).all(|_| server.get("/").status == 200)
        });
        let served = others.join();
        done.store(true, Relaxed);
        assert!(served.unwrap());
    });
}

#[test]
fn a_client_that_pipelines_and_never_reads_is_held_back() {
    let server = Server::start(&format!("[log]\naccess = false\n{MIRROR}"));
    server.get("/");
    let before = server.worker().rss();
    let mut deaf = server.connect();
    deaf.stream().set_write_timeout(Some(std::time::Duration::from_secs(1))).unwrap();
    let batch = request(&format!("GET /{}", "a".repeat(1000)), &[], "").repeat(1000);
    assert!((0..200).any(|_| deaf.try_send(&batch).is_err()), "200 MB of requests were taken in");
    assert_eq!(server.get("/").status, 200);
    assert!(server.worker().peak_rss() < before + (16 << 20));
}

#[test]
fn clients_that_stall_in_their_heads_hold_up_nobody() {
    let server = Server::start(&format!("[server]\nheader_timeout = '1h'\n{MIRROR}"));
    let mut stalled: Vec<_> = (0..300).map(|_| server.connect()).collect();
    for client in &mut stalled {
        client.send("GET / HTTP/1.1\r\nHo");
    }
    assert_eq!(server.get("/").status, 200);
    for client in &mut stalled {
        client.send("st: x\r\n\r\n");
        assert_eq!(client.read_response().status, 200);
    }
}
