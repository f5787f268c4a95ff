//! A store whose disk is full, read-only or hung.

use std::{fs, path::PathBuf, process::Command, thread, time::Duration};

use crate::harness::{App, Group, Message, Server, Setup, noise, reply, wait_until};

const CONFIG: &str = "[server]\ncache_dir = 'cache'\noffload_threads = 2
    [[site.route]]\next = 'txt'\nroot = 'www'\n[[site.route]]\nproxy = '$APP'\ncache = true";

/// The directory in which `cache` is a mount point. On drop, its disk resumes and is unmounted.
struct Mounted(PathBuf);

impl Mounted {
    fn at(setup: &Setup) -> Self {
        fs::create_dir(setup.path("cache")).unwrap();
        Self(setup.dir().into())
    }

    fn mount(&self, arguments: &[&str]) -> bool {
        Command::new("mount").args(arguments).arg(self.0.join("cache")).status().unwrap().success()
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        _ = fs::remove_file(self.0.join("stalled"));
        _ = Command::new("umount").arg("-l").arg(self.0.join("cache")).status();
    }
}

/// Answers `/LENGTH` with that many bytes.
fn app() -> App {
    App::listen().answer(|request| reply(200, &["Cache-Control: max-age=600"], noise(length(&request.target))))
}

fn length(target: &str) -> usize {
    target[1..].parse().unwrap()
}

#[track_caller]
fn is_hit(response: &Message, target: &str) -> bool {
    assert!(response.body == noise(length(target)), "{target} has {} bytes", response.body.len());
    response.header("cache-status").unwrap().starts_with("Turnpike; hit")
}

/// Asks until the response is in the store, as the helper counts it, and a hit.
#[track_caller]
fn store(server: &Server, target: &str, entries: usize) {
    wait_until("the response to be stored", || {
        is_hit(&server.get(target), target)
            && server.cli(&["status"]).stdout.contains(&format!("stored: {entries} responses"))
    });
}

#[test]
fn a_full_or_read_only_disk_passes_misses_on_and_serves_what_it_has() {
    let (app, setup) = (app(), Setup::new());
    let mounted = Mounted::at(&setup);
    assert!(mounted.mount(&["-t", "tmpfs", "-o", "size=1m", "tmpfs"]), "this test needs root");
    let server = setup.var("APP", app.address()).start(CONFIG);
    // The disk goes before the server's directory.
    let mounted = { mounted };
    store(&server, "/200000", 1);

    for target in ["/5000000", "/900000", "/5000000"] {
        assert!(!is_hit(&server.get(target), target));
    }
    server.wait_error("No space left");
    wait_until("the partial files to go", || fs::read_dir(server.path("cache")).unwrap().count() == 1);
    store(&server, "/1000", 2);

    wait_until("the written files to be closed", || mounted.mount(&["-o", "remount,ro"]));
    assert!(!is_hit(&server.get("/300000"), "/300000"));
    server.wait_error("Read-only file system");
    assert_eq!(server.cli(&["stop"]).code, Some(0));
    let server = server.restart();
    let _mounted = mounted;
    assert!(["/1000", "/200000"].iter().all(|target| is_hit(&server.get(target), target)));
}

#[test]
fn a_hung_disk_holds_up_neither_hot_hits_nor_misses_nor_static_files() {
    let (app, setup) = (app(), Setup::new().file("www/old.txt", ""));
    let mounted = Mounted::at(&setup);
    setup.open_dir("backing");
    setup.write("backing/mark", "");
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/cache/gated_store.py"));
    let mut disk = Group::spawn(command.arg(setup.path("cache")).arg(setup.dir()));
    wait_until("the disk to be mounted", || {
        assert_eq!(disk.exit_status(), None, "it needs root, /dev/fuse and python3-fusepy");
        setup.path("cache/mark").exists()
    });
    let server = setup.var("APP", app.address()).start(CONFIG);
    let _mounted = mounted;
    let targets = ["/1000", "/100001", "/100002", "/100003"];
    targets.iter().zip(1..).for_each(|(target, entries)| store(&server, target, entries));
    assert!(targets.iter().all(|target| is_hit(&server.get(target), target)));

    // For a second after a hit, an open file is sent with no test of the disk.
    thread::sleep(Duration::from_secs(1));
    server.write("stalled", "");
    assert!(["/1", "/2", "/3000000"].iter().all(|target| !is_hit(&server.get(target), target)));
    server.wait_error("server.cache_dir is too slow");
    // The worker closes these files, which hangs more threads than static files have.
    assert!(targets[1..].iter().all(|target| !is_hit(&server.get(target), target)));
    server.write("www/new.txt", "new");
    assert_eq!(server.get("/new.txt").text(), "new");
    assert!(is_hit(&server.get("/1000"), "/1000"));

    fs::remove_file(server.path("stalled")).unwrap();
    store(&server, "/4", targets.len() + 1);
}
