//! Long transfers over a link with loss, reordering and delay. A relay makes the link, since not every kernel has netem.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    net::UdpSocket,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use nix::sched::{CloneFlags, unshare};
use socket2::SockRef;

use super::{ngtcp2::fetch, *};
use crate::harness::{noise, quic::wait_readable};

const SIZE: usize = 100_000_000;
/// The delay of each direction. One packet in twenty takes up to `REORDERING` longer, and one in fifty is lost.
const DELAY: Duration = Duration::from_millis(25);
const REORDERING: Duration = Duration::from_millis(5);

/// Relays between one client and `server` until `done` is set. Returns how many packets it has dropped.
fn relay(socket: UdpSocket, server: &str, done: &AtomicBool) -> usize {
    socket.set_nonblocking(true).unwrap();
    SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
    let (socket, server) = (Arc::new(socket), server.parse().unwrap());
    let (mut client, mut random, mut dropped) = (server, fastrand::Rng::with_seed(1), 0);
    let (mut in_flight, mut buffer) = (BinaryHeap::new(), [0; 2048]);
    while !done.load(Relaxed) {
        wait_readable(&[Arc::clone(&socket)], Duration::from_millis(1));
        while let Ok((length, from)) = socket.recv_from(&mut buffer) {
            let to = if from == server { client } else { (client = from, server).1 };
            let extra = if random.u8(..20) == 0 { REORDERING.mul_f32(random.f32()) } else { Duration::ZERO };
            match random.u8(..50) {
                0 => dropped += 1,
                _ => in_flight.push(Reverse((Instant::now() + DELAY + extra, to, buffer[..length].to_vec()))),
            }
        }
        while let Some(Reverse((due, to, packet))) = in_flight.peek()
            && *due <= Instant::now()
        {
            _ = socket.send_to(packet, to);
            in_flight.pop();
        }
    }
    dropped
}

/// Runs `gtlsclient` through a relay of its own, and returns the response's body.
fn through_relay(server: &Server, options: &str, path: &str) -> Vec<u8> {
    let (socket, done, start) = (UdpSocket::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false), Instant::now());
    let port = socket.local_addr().unwrap().port();
    let (body, dropped) = thread::scope(|scope| {
        let relay = scope.spawn(|| relay(socket, &server.address(), &done));
        let body = scope.spawn(|| fetch(server, port, options, path, &format!("got-{path}"))).join();
        done.store(true, Relaxed);
        (body.unwrap(), relay.join().unwrap())
    });
    println!("/{path} took {:.1?}, and {dropped} packets were dropped", start.elapsed());
    assert!(dropped > 1000);
    body
}

#[test]
fn a_download_and_an_upload_of_100_mb_arrive_whole() {
    // The namespace is that of this thread, and of all that it starts.
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
    let (big, app) = (noise(SIZE), App::listen().saying("received"));
    let server = setup().file("www/big", &big).var("APP", app.address()).start(&config("http3 = true\nworkers = 2"));
    thread::scope(|scope| {
        scope.spawn(|| assert!(through_relay(&server, "", "big") == big));
        // The client's default, CUBIC, would take seven minutes on this link.
        assert_eq!(through_relay(&server, "--cc=bbr -m POST -d www/big", "app"), b"received");
    });
    assert!(app.last_request().body == big);
}
