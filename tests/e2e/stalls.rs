//! One worker serves a normal client and stays under a memory cap, however many other clients stall.

use std::{fs::File, io::Write, thread};

use crate::harness::{
    h2::{H2Conn, code::INITIAL_WINDOW_SIZE},
    *,
};

/// The cap on each process's memory, in MiB.
const CAP: usize = 96;
const CROWD: usize = 200;
/// The number of clients that never read. It is smaller, since each also fills the kernel's buffers.
const NON_READERS: usize = 60;
const SPOOLED: usize = 500 << 10;
const ENDLESS: u64 = 1 << 30;

const CONFIG: &str = "
    [server]
    header_timeout = '1h'
    [defaults]
    timeouts = { body = '1h', send = '1h', upstream = '1h' }
    [[site]]
    listen = '$ADDR'
    listen_tls = '$SECURE'
    tls = { cert = 'site.crt', key = 'site.key' }
    https_redirect = false
    [[site.route]]
    path = '/ok'
    respond = 200
    [[site.route]]
    path = '/endless.bin'
    root = 'www'
    [[site.route]]
    path = '/streamed'
    buffer_request = false
    proxy = '$APP'
    [[site.route]]
    path = '/spooled'
    buffer_response = true
    proxy = '$APP'
    [[site.route]]
    proxy = '$APP'
";

struct Rig {
    server: Server,
    app: App,
    tls: TlsClient,
}

impl Rig {
    /// The app is on a unix socket, whose buffers are small.
    fn start() -> Self {
        let (authority, setup) =
            (Authority::new("test root"), Setup::new().memory_cap(CAP).var("SECURE", free_address()));
        let app = App::listen_on(&setup.fill("unix:$DIR/app.sock"));
        File::create(setup.write("www/endless.bin", "")).unwrap().set_len(ENDLESS).unwrap();
        let setup = setup.identity("site", &authority.issue(&["localhost"])).var("APP", app.address());
        Self { server: setup.start(CONFIG), app, tls: authority.client() }
    }

    /// Starts with an app whose responses never end, except on `/spooled`. They are chunked on `/chunks`, and otherwise
    /// have a length.
    fn with_endless_app() -> Self {
        let rig = Self::start();
        let app = rig.app.script(|mut conn| {
            let (framing, piece) = match conn.read_request().target.as_str() {
                "/chunks" => ("Transfer-Encoding: chunked".to_owned(), chunk(noise(1 << 16))),
                "/spooled" => return conn.send(reply(200, &[], noise(SPOOLED))),
                _ => (format!("Content-Length: {ENDLESS}"), noise(1 << 16)),
            };
            conn.stream().set_write_timeout(None).unwrap();
            conn.send(reply(200, &[&framing], ""));
            while conn.try_send(&piece).is_ok() {}
        });
        Self { app, ..rig }
    }

    fn connect_small(&self, address: &str) -> Conn {
        Conn::open_with_small_buffers(&self.server.fill(address), 16 << 10)
    }

    fn secure(&self) -> TlsConn {
        self.tls.secure(self.connect_small("$SECURE"), "localhost").unwrap()
    }
}

fn sent<C: Write>(mut client: C, bytes: impl AsRef<[u8]>) -> C {
    client.write_all(bytes.as_ref()).and_then(|()| client.flush()).unwrap();
    client
}

/// Requests `target`, reads the response's head, and then stops reading.
fn stop_reading<S: std::io::Read + Write>(mut client: Conn<S>, target: &str) -> Conn<S> {
    client.send_request(&format!("GET {target}"), &[], "");
    assert_eq!(client.read_head().status, 200);
    client
}

#[test]
fn handshakes_that_stall_cost_little() {
    let rig = Rig::start();
    let crowd = Crowd::gather(&rig.server, CROWD, || {
        let mut client = rig.connect_small("$SECURE");
        rig.tls.begin("localhost").write_tls(&mut client).unwrap();
        assert!(client.has_more());
        client
    });
    crowd.assert_each_holds_at_most(24, "a TLS handshake");
}

#[test]
fn heads_that_trickle_over_tls_cost_little() {
    let rig = Rig::start();
    let mut crowd = Crowd::gather(&rig.server, CROWD, || sent(rig.secure(), "GET /ok HTTP/1.1\r\nHost: "));
    (0..3).for_each(|_| crowd.trickle(|client| client.send("a")));
    crowd.assert_each_holds_at_most(20, "a head over TLS");
    crowd.trickle(|client| client.send("\r\n\r\n"));
    crowd.trickle(|client| assert_eq!(client.read_response().status, 200));
}

#[test]
fn bodies_that_trickle_cost_little_and_do_not_trouble_the_app() {
    let rig = Rig::start();
    let head = request("POST /", &["Content-Length: 1000000"], "");
    let mut crowd = Crowd::gather(&rig.server, CROWD, || sent(rig.server.connect(), &head));
    (0..3).for_each(|_| crowd.trickle(|client| client.send("a")));
    crowd.assert_each_holds_at_most(12, "a buffered body");
    assert!(rig.app.try_accept().is_none());
}

#[test]
fn buffered_bodies_share_one_allowance_of_memory_and_arrive_whole() {
    let (rig, body) = (Rig::start(), noise(120 << 10));
    let whole = request("POST /", &[], &body);
    let (most, last) = whole.split_at(whole.len() - 1);
    // Together these connections send more than the memory cap.
    let mut crowd = Crowd::gather(&rig.server, 800, || sent(rig.server.connect(), most));
    crowd.assert_each_holds_at_most(80, "a buffered body of 120 KiB");
    let _app = rig.app.answer(move |request| reply(if request.body == body { 200 } else { 400 }, &[], ""));
    crowd.trickle(|client| assert_eq!(sent(client, last).read_response().status, 200));
}

#[test]
fn buffered_responses_share_that_allowance_and_arrive_whole() {
    let (rig, body) = (Rig::with_endless_app(), noise(SPOOLED));
    let mut crowd = Crowd::gather(&rig.server, 300, || {
        let mut client = sent(rig.connect_small("$ADDR"), request("GET /spooled", &[], ""));
        assert!(client.has_more());
        client
    });
    crowd.assert_each_holds_at_most(160, "an unread response of 500 KiB with buffer_response");
    crowd.trickle(|client| assert!(client.read_response().body == body));
}

#[test]
fn streamed_bodies_that_trickle_cost_little() {
    let rig = Rig::start();
    let head = request("POST /streamed", &["Content-Length: 1000000"], "a");
    let mut crowd = Crowd::gather(&rig.server, CROWD, || (sent(rig.server.connect(), &head), rig.app.accept()));
    (0..3).for_each(|_| crowd.trickle(|(client, _)| client.send("a")));
    crowd.assert_each_holds_at_most(12, "a streamed body");
}

#[test]
fn bodies_that_trickle_over_http2_cost_little() {
    let rig = Rig::start();
    let mut crowd = Crowd::gather(&rig.server, CROWD, || {
        let mut client = H2Conn::client(rig.server.connect(), &[]);
        let stream = client.open("POST /", &[], false);
        (client, stream)
    });
    (0..3).for_each(|_| crowd.trickle(|(client, stream)| client.send_data(*stream, "a", false)));
    crowd.assert_each_holds_at_most(40, "a body over HTTP/2");
}

#[test]
fn clients_that_never_read_a_file_cost_little() {
    let rig = Rig::start();
    let plain = Crowd::gather(&rig.server, NON_READERS, || stop_reading(rig.connect_small("$ADDR"), "/endless.bin"));
    plain.assert_each_holds_at_most(16, "an unread file");
    let secure = Crowd::gather(&rig.server, NON_READERS, || stop_reading(rig.secure(), "/endless.bin"));
    secure.assert_each_holds_at_most(88, "an unread file over TLS");
}

#[test]
fn clients_that_never_read_an_apps_response_cost_a_buffer_or_two() {
    let rig = Rig::with_endless_app();
    let counted = Crowd::gather(&rig.server, NON_READERS, || stop_reading(rig.connect_small("$ADDR"), "/"));
    counted.assert_each_holds_at_most(88, "an unread response with a length");
    let chunked = Crowd::gather(&rig.server, NON_READERS, || stop_reading(rig.connect_small("$ADDR"), "/chunks"));
    chunked.assert_each_holds_at_most(96, "an unread response in chunks");
    let secure = Crowd::gather(&rig.server, NON_READERS, || stop_reading(rig.secure(), "/"));
    secure.assert_each_holds_at_most(160, "an unread response over TLS");
}

#[test]
fn streams_whose_window_never_opens_cost_a_frame_and_the_apps_buffer() {
    for (target, kib, kind) in
        [("/endless.bin", 64, "a file behind a shut window"), ("/", 160, "an app's response behind a shut window")]
    {
        let rig = Rig::with_endless_app();
        let crowd = Crowd::gather(&rig.server, NON_READERS, || {
            let mut client = H2Conn::client(rig.server.connect(), &[(INITIAL_WINDOW_SIZE, 0)]);
            let stream = client.open(&format!("GET {target}"), &[], true);
            assert_eq!(client.read_head(stream).0.status, 200);
            client
        });
        crowd.assert_each_holds_at_most(kib, kind);
    }
}

#[test]
fn requests_that_an_app_accepts_and_never_answers_cost_little() {
    let rig = Rig::start();
    let head = request("GET /", &[], "");
    let crowd = Crowd::gather(&rig.server, CROWD, || (sent(rig.server.connect(), &head), rig.app.accept()));
    crowd.assert_each_holds_at_most(12, "a silent app");
    let upload = request("POST /", &[], noise(6 << 10));
    let crowd = Crowd::gather(&rig.server, CROWD, || (sent(rig.server.connect(), &upload), rig.app.accept()));
    crowd.assert_each_holds_at_most(20, "a silent app that was sent 6 KiB");
}

#[test]
fn streams_that_are_reset_without_pause_hold_up_nobody() {
    let rig = Rig::start();
    let (server, worker) = (&rig.server, rig.server.worker());
    thread::scope(|scope| {
        let floods = [true, false].map(|at_once| {
            scope.spawn(move || {
                for _ in 0..10 {
                    let mut client = H2Conn::client(server.connect(), &[]);
                    assert!((0..200).any(|_| !client.open_and_reset(100, at_once)), "the connection stays open");
                }
            })
        });
        while !floods.iter().all(|flood| flood.is_finished()) {
            assert_eq!(server.get("/ok").status, 200);
        }
    });
    assert_eq!(server.workers(), [worker]);
}
