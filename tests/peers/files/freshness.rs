//! Changes that a file's times do not show, or that the kernel's cached attributes hide.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    thread,
    time::{Duration, SystemTime},
};

use crate::harness::*;

/// A server whose root is a network mount of `source`.
struct Remote {
    server: Server,
    _disk: Group,
}

impl Remote {
    fn start() -> Self {
        let setup = Setup::new().file("source/mounted", "");
        fs::create_dir(setup.path("www")).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/files/remote_disk.py"));
        let mut disk = Group::spawn(command.arg(setup.path("www")).arg(setup.path("source")));
        wait_until("the disk to be mounted", || {
            assert_eq!(disk.exit_status(), None, "it needs root, /dev/fuse and python3-fusepy");
            setup.path("www/mounted").exists()
        });
        Self { server: setup.start("[[site.route]]\nroot = 'www'"), _disk: disk }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(self.server.path("www")).status();
    }
}

#[test]
fn a_change_on_a_file_server_shows_although_the_kernel_caches_attributes() {
    let Remote { server, .. } = &Remote::start();
    server.write("source/a", "old");
    // The cache rereads a recently written file anyway, so the file must be older than that.
    thread::sleep(Duration::from_millis(2100));
    assert_eq!(server.get("/a").text(), "old");
    server.write("source/a", "newer");
    wait_until("the new bytes", || server.get("/a").text() == "newer");
}

#[test]
fn a_rewrite_within_one_second_shows_where_times_are_whole_seconds() {
    let Remote { server, .. } = &Remote::start();
    let fraction = SystemTime::UNIX_EPOCH.elapsed().unwrap().subsec_millis();
    thread::sleep(Duration::from_millis((1100 - fraction).into()));
    server.write("source/a", "old");
    assert_eq!(server.get("/a").text(), "old");
    server.write("source/a", "new");
    wait_until("the new bytes", || server.get("/a").text() == "new");
}

#[test]
fn a_write_through_mmap_shows_in_the_body_and_the_tag() {
    const WRITER: &str = "import mmap, sys
file = open(sys.argv[1], 'r+b')
view = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer:
    view[:3] = line[:3]
    print(flush=True)";
    for length in [100, 200_000] {
        let server = Setup::new().file("www/a", vec![b'.'; length]).start("[[site.route]]\nroot = 'www'");
        let mut command = Command::new("python3");
        command.args(["-c", WRITER]).arg(server.path("www/a")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut writer = command.spawn().unwrap();
        let mut answers = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut write = |text: &str| {
            writeln!(writer.stdin.as_mut().unwrap(), "{text}").unwrap();
            answers.next().unwrap().unwrap();
        };
        // Only the first write to a mapped page updates the file's timestamps.
        write("one");
        thread::sleep(Duration::from_millis(50));
        let first = server.get("/a");
        assert!(first.body.starts_with(b"one"));
        write("two");
        wait_until("the new version", || {
            let response = server.get("/a");
            response.body.starts_with(b"two") && response.header("etag") != first.header("etag")
        });
        assert!(writer.wait().unwrap().success());
    }
}
