//! Uploads that the spool cannot hold, or loses.

use std::{fs, thread};

use crate::harness::{App, Server, Setup, chunk, noise, reply, request, wait_for, wait_until};

fn spooling(app: &App, server_keys: &str) -> Server {
    let setup = Setup::new().var("APP", app.address());
    setup.open_dir("spool");
    setup.start(&format!("[server]\ntemp_dir = 'spool'\n{server_keys}\n[[site.route]]\nproxy = '$APP'"))
}

/// Finds the worker's spool file among its descriptors in /proc.
fn spool_file(server: &Server) -> Option<fs::DirEntry> {
    let mut descriptors = fs::read_dir(format!("/proc/{}/fd", server.worker().0)).unwrap().flatten();
    descriptors.find(|entry| fs::read_link(entry.path()).is_ok_and(|path| path.starts_with(server.path("spool"))))
}

#[test]
fn a_body_that_declares_more_than_max_spool_is_streamed_from_its_start() {
    let app = App::listen();
    let server = spooling(&app, "max_spool = '1m'");
    let (mut client, upload) = (server.connect(), request("PUT /", &[], noise(3 << 20)));
    client.send(&upload[..1000]);
    let mut upstream = app.accept();
    let mut writer = client.writer();
    let sender = thread::spawn(move || writer.send(&upload[1000..]));
    assert!(upstream.read_request().body == noise(3 << 20));
    upstream.send(reply(200, &[], ""));
    assert_eq!(client.read_response().status, 200);
    sender.join().unwrap();
}

#[test]
fn a_chunked_body_that_outgrows_max_spool_arrives_whole_with_its_trailers() {
    let app = App::listen().saying("ok");
    for max_spool in ["1m", "1"] {
        let server = spooling(&app, &format!("max_spool = '{max_spool}'"));
        for length in [(1 << 20) + 1, 3 << 20] {
            let body = [chunk(noise(length)), b"0\r\nX-Sum: 1\r\n\r\n".into()].concat();
            assert_eq!(server.ask("POST /", &["Transfer-Encoding: chunked"], body).status, 200);
            let seen = app.last_request();
            assert!(seen.body == noise(length) && seen.trailer("x-sum") == Some("1"));
        }
    }
}

#[test]
fn a_spool_file_that_cannot_be_read_gives_503_and_is_not_held_against_the_app() {
    // A body with trailers is sent from the spool file by another code path.
    for end in ["0\r\n\r\n", "0\r\nX-Sum: 1\r\n\r\n"] {
        let app = App::listen();
        let server = spooling(&app, "");
        let mut client = server.connect();
        client.send_request("POST /", &["Transfer-Encoding: chunked"], chunk(noise(24 << 20)));
        client.send(end);
        // The app has not read yet, so most of the file is still unsent when it is truncated.
        let mut upstream = app.accept();
        let file = wait_for("the spool file", || spool_file(&server));
        fs::File::options().write(true).open(file.path()).unwrap().set_len(16 << 20).unwrap();
        upstream.read_to_close();
        assert_eq!(client.read_response().status, 503);
        server.wait_error("spool file");
        assert!(!server.cli(&["status"]).stdout.contains("failing"));
    }
}

#[test]
fn uploads_work_in_a_temp_dir_that_was_removed_and_made_again() {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    let server = spooling(&app, "");
    for _ in 0..2 {
        // Holding the old directory open keeps the new one from reusing its inode number.
        let _old = fs::File::open(server.path("spool")).unwrap();
        fs::remove_dir(server.path("spool")).unwrap();
        assert_eq!(server.ask("POST /", &[], noise(200 << 10)).status, 503);
        server.open_dir("spool");
        assert!(server.ask("POST /", &[], noise(1 << 20)).body == noise(1 << 20));
        wait_until("the spool file to go", || spool_file(&server).is_none());
    }
}
