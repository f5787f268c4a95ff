//! A disk that hangs until the test resumes it. A request that is answered meanwhile has not waited for the disk.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use crate::harness::*;

/// A server with a stallable disk mounted at `/slow`.
struct Rig {
    server: Server,
    _disk: Group,
}

impl Rig {
    /// Starts a server that revalidates its file cache on every request.
    fn start() -> Self {
        Self::with("file_cache = { check_every = '0s' }")
    }

    fn with(server_keys: &str) -> Self {
        let setup = Setup::new().memory_cap(96).file("www/small", "hot").file("www/large", noise(1 << 20));
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/files/gated_disk.py"));
        fs::create_dir(setup.path("www/slow")).unwrap();
        let mut disk = Group::spawn(command.arg(setup.path("www/slow")).arg(setup.dir()));
        wait_until("the disk to be mounted", || {
            assert_eq!(disk.exit_status(), None, "it needs root, /dev/fuse and python3-fusepy");
            setup.path("www/slow/1.dat").exists()
        });
        let server = setup.start(&format!("[server]\n{server_keys}\n[[site.route]]\nroot = 'www'\nlisting = true"));
        let rig = Self { server, _disk: disk };
        // A file that was written just now is read again at its next check.
        std::thread::sleep(Duration::from_millis(50));
        rig.assert_hot_files_are_served();
        rig
    }

    fn stall(&self) {
        self.server.write("calls", "");
        self.server.write("stalled", "");
    }

    fn resume(&self) {
        fs::remove_file(self.server.path("stalled")).unwrap();
    }

    fn ask(&self, name: &str) -> Conn {
        let mut client = self.server.connect();
        client.send_request(&format!("GET /slow/{name}"), &[], "");
        client
    }

    fn calls(&self, call: &str) -> usize {
        self.server.read("calls").lines().filter(|line| line.starts_with(call)).count()
    }

    fn assert_hot_files_are_served(&self) {
        assert_eq!(self.server.ask("GET /small", &["Accept-Encoding: gzip"], "").text(), "hot");
        assert!(self.server.get("/large").body == noise(1 << 20));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.server.path("stalled"));
        let _ = Command::new("umount").arg("-l").arg(self.server.path("www/slow")).status();
    }
}

#[test]
fn hot_files_are_served_while_every_disk_thread_hangs() {
    let rig = Rig::start();
    assert_eq!(rig.ask("100000.dat").read_response().status, 200);
    rig.stall();
    let cold: Vec<_> = (100_000..100_008).map(|length| (length, rig.ask(&format!("{length}.dat")))).collect();
    wait_until("the disk to be asked", || rig.calls("") > 0);
    (0..20).for_each(|_| rig.assert_hot_files_are_served());
    rig.resume();
    for (length, mut client) in cold {
        assert!(client.read_response().body == vec![b'x'; length]);
    }
}

#[test]
fn a_disk_that_hangs_in_the_middle_of_a_download_holds_up_nothing_else() {
    let (rig, length) = (Rig::start(), 60_000_000);
    let mut client = rig.ask(&format!("{length}.dat"));
    let mut response = client.read_head();
    rig.stall();
    let download = std::thread::spawn(move || {
        client.read_body(&mut response);
        response.body
    });
    wait_until("the disk to be asked", || rig.calls("") > 0);
    (0..20).for_each(|_| rig.assert_hot_files_are_served());
    rig.resume();
    assert!(download.join().unwrap() == vec![b'x'; length]);
}

#[test]
fn requests_that_miss_together_share_one_fetch() {
    let rig = Rig::start();
    rig.stall();
    let clients: Vec<_> = (0..20).map(|_| rig.ask("3.dat")).collect();
    rig.assert_hot_files_are_served();
    rig.resume();
    clients.into_iter().for_each(|mut client| assert_eq!(client.read_response().text(), "xxx"));
    assert_eq!(rig.calls("open /3.dat"), 1);
}

#[test]
fn a_full_queue_gives_503_and_spares_hot_files() {
    let rig = Rig::start();
    rig.stall();
    (0..4200).for_each(|n| drop(rig.ask(&format!("{n}.missing"))));
    assert!(rig.server.wait_error("server.offload_threads").contains("www/slow/"));
    assert_eq!(rig.ask("5.dat").read_response().status, 503);
    rig.assert_hot_files_are_served();
}

#[test]
fn a_request_waits_a_minute_for_the_disk_and_then_gets_503() {
    let rig = Rig::start();
    rig.stall();
    let mut client = rig.ask("5.dat");
    client.stream().set_read_timeout(Some(Duration::from_secs(60) + PATIENCE)).unwrap();
    assert_eq!(client.read_response().status, 503);
    rig.server.wait_error("no disk thread has answered in 60 s (server.offload_threads)");
}

#[test]
fn requests_that_wait_for_the_disk_cost_little() {
    let rig = Rig::with("[[site.route]]\npath = '/ok'\nrespond = 200");
    rig.stall();
    let mut names = (0..).map(|n| format!("{n}.missing"));
    let crowd = Crowd::gather(&rig.server, 1000, || rig.ask(&names.next().unwrap()));
    crowd.assert_each_holds_at_most(16, "a wait for the disk");
}

#[test]
fn listings_of_a_slow_disk_leave_room_for_files_and_short_listings() {
    let rig = Rig::with("offload_threads = 2");
    rig.server.write("calls", "");
    let _listings = [rig.ask(""), rig.ask(""), rig.ask("")];
    wait_until("the directory to be read", || rig.calls("getattr") > 5);
    rig.server.write("www/new/cold", "cold");
    assert_eq!(rig.server.get("/new/cold").text(), "cold");
    assert!(rig.server.get("/new/").text().contains("cold"));
}

#[test]
fn a_file_in_demand_is_served_from_the_cache_while_its_check_hangs() {
    let rig = Rig::with("file_cache = { check_every = '8s' }");
    let (mut client, loaded) = (rig.server.connect(), Instant::now());
    assert_eq!(client.get("/slow/3.dat").text(), "xxx");
    rig.stall();
    // A request in the last eighth of the interval starts the revalidation.
    while rig.calls("getattr /3.dat") == 0 || loaded.elapsed() < Duration::from_secs(9) {
        assert_eq!(client.get("/slow/3.dat").text(), "xxx");
        assert!(loaded.elapsed() < Duration::from_secs(60), "the file is never checked");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(rig.calls("getattr /3.dat"), 1);
}
