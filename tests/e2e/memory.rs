//! `server.max_buffer_memory` caps the total that stalled clients can make a worker hold, while other clients are
//! served.

use std::{any::Any, fs::File, io::Write, sync::mpsc, thread};

use crate::harness::{
    h2::{H2Conn, code::*, frame, head_frames, request_fields},
    *,
};

const CONFIG: &str = "
    [defaults]
    timeouts = { body = '1h', send = '1h', upstream = '1h', connect = '1h' }
    [[site]]
    listen = '$ADDR'
    listen_tls = '$SECURE'
    tls = { cert = 'site.crt', key = 'site.key' }
    https_redirect = false
    [[site.route]]
    prefix = '/files'
    root = 'www'
    [[site.route]]
    path = '/hung'
    proxy = '$HUNG'
    [[site.route]]
    path = '/compressed'
    compress = true
    proxy = '$APP'
    [[site.route]]
    proxy = '$APP'
";

/// A way in which a client stalls and makes the worker hold memory.
#[derive(Debug, Clone, Copy)]
enum Stall {
    /// HTTP/2: 128 streams that each name one long field 15 times, for an app that hangs.
    LargeHeads,
    /// HTTP/2: 128 streams for a large file, with open windows, never read.
    UnreadFiles,
    /// HTTP/2: 128 streams for an app that hangs.
    ManyStreams,
    /// HTTP/2: bodies for an app that hangs.
    Uploads,
    UnreadResponse,
    UnreadCompressed,
    /// HTTP/1: an unfinished head of nearly the maximum length.
    PartialHead,
    /// HTTP/1: a short body with long trailers, for an app that hangs.
    LongTrailers,
}

const STALLS: [Stall; 8] = {
    use Stall::*;
    [LargeHeads, UnreadFiles, ManyStreams, Uploads, UnreadResponse, UnreadCompressed, PartialHead, LongTrailers]
};

struct Rig {
    server: Server,
    worker: Process,
    tls: TlsClient,
    _apps: [App; 2],
}

impl Rig {
    fn start(cap_in_mib: usize, server_keys: &str) -> Self {
        raise_descriptor_limit();
        let (authority, setup) = (Authority::new("test root"), Setup::new().memory_cap(cap_in_mib));
        let hung = App::listen_on(&setup.fill("unix:$DIR/hung.sock"));
        let app = App::listen_on(&setup.fill("unix:$DIR/app.sock")).script(|mut conn| {
            if conn.read_request().target == "/short" {
                return conn.send(reply(200, &["Connection: close"], noise(200_000)));
            }
            let piece = chunk(noise(1 << 16));
            conn.stream().set_write_timeout(None).unwrap();
            conn.send(reply(200, &["Content-Type: text/plain", "Transfer-Encoding: chunked"], ""));
            while conn.try_send(&piece).is_ok() {}
        });
        File::create(setup.write("www/files/large.bin", "")).unwrap().set_len(4 << 20).unwrap();
        let setup = setup.identity("site", &authority.issue(&["localhost"])).var("SECURE", free_address());
        let config = format!("[server]\nheader_timeout = '1h'\n{server_keys}\n{CONFIG}");
        let server = setup.var("APP", app.address()).var("HUNG", hung.address()).start(&config);
        Self { worker: server.worker(), server, tls: authority.client(), _apps: [app, hung] }
    }

    fn connect_small(&self, address: &str) -> Conn {
        Conn::open_with_small_buffers(&self.server.fill(address), 4 << 10)
    }

    /// Opens one connection that stalls.
    fn stall(&self, kind: Stall) -> Box<dyn Any> {
        let wire = match kind {
            Stall::LargeHeads => large_heads(),
            Stall::UnreadFiles => heads("GET /files/large.bin", 128, true),
            Stall::ManyStreams => heads("GET /hung", 128, true),
            Stall::Uploads => {
                let data = (0..8).flat_map(|index| frame(DATA, 0, 2 * index + 1, &[0; 8000]));
                heads("POST /hung", 8, false).into_iter().chain(data).collect()
            }
            Stall::UnreadResponse => return self.stall_tls(request("GET /", &[], "")),
            Stall::UnreadCompressed => {
                return self.stall_tls(request("GET /compressed", &["Accept-Encoding: zstd"], ""));
            }
            Stall::PartialHead => return self.stall_tls(format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(60_000)).into()),
            Stall::LongTrailers => {
                let body = format!("1\r\na\r\n0\r\nX: {}\r\n\r\n", "x".repeat(60_000));
                return self.stall_tls(request("POST /hung", &["Transfer-Encoding: chunked"], body));
            }
        };
        let mut client = H2Conn::client(self.connect_small("$ADDR"), &[(INITIAL_WINDOW_SIZE, 1 << 30)]);
        client.grant(0, 1 << 30);
        client.send(wire);
        Box::new(client)
    }

    fn stall_tls(&self, bytes: Vec<u8>) -> Box<dyn Any> {
        let mut client = self.tls.secure(self.connect_small("$SECURE"), "localhost").unwrap();
        // The worker may have closed the connection already.
        let _ = client.write_all(&bytes).and_then(|()| client.flush());
        Box::new(client)
    }

    #[track_caller]
    fn assert_normal_clients_are_served(&self) {
        assert!(self.server.get("/short").body == noise(200_000));
        assert_eq!(H2Conn::client(self.server.connect(), &[]).get("/files/large.bin").body.len(), 4 << 20);
        assert_eq!(self.server.workers(), [self.worker]);
    }

    /// Returns how much the stalled connections have raised the worker's peak memory.
    fn serve_through_crowd(&self, kind: Stall, count: usize) -> usize {
        self.assert_normal_clients_are_served();
        let (before, mut crowd) = (self.worker.peak_rss(), Vec::new());
        for index in 1..=count {
            crowd.push(self.stall(kind));
            if index % (count / 3) == 0 {
                self.assert_normal_clients_are_served();
            }
        }
        let growth = self.worker.peak_rss() - before;
        println!("{count} of {kind:?}: {} kB more at the peak", growth / 1000);
        growth
    }
}

fn heads(line: &str, count: u32, ends: bool) -> Vec<u8> {
    (0..count).flat_map(|index| head_frames(2 * index + 1, &request_fields(line, &[]), ends)).collect()
}

/// The first head puts a field of 4,000 bytes into the dynamic table, and every head names it 15 times.
fn large_heads() -> Vec<u8> {
    let start = &head_frames(1, &request_fields("GET /hung", &[]), true)[9..];
    let entry = [b"\x40\x03x-a\x7f\xa1\x1e", &[b'a'; 4000][..]].concat();
    let block = |index| [start, if index == 0 { &entry } else { &[0xbe] }, &[0xbe; 14]].concat();
    (0..128).flat_map(|index| frame(HEADERS, END_HEADERS | END_STREAM, 2 * index + 1, &block(index))).collect()
}

#[test]
fn a_few_bytes_of_http2_pin_less_than_a_megabyte() {
    const COUNT: usize = 30;
    for kind in [Stall::LargeHeads, Stall::UnreadFiles] {
        let rig = Rig::start(400, "");
        assert!(rig.serve_through_crowd(kind, COUNT) < COUNT * 1_000_000, "{kind:?}");
        assert!(!rig.server.error_log().contains("max_buffer_memory"));
    }
}

#[test]
fn the_limit_holds_against_a_crowd_of_any_shape_and_normal_clients_are_served() {
    for kind in STALLS {
        let rig = Rig::start(400, "max_buffer_memory = '8MiB'");
        // Over 100 of these fit the limit, and each has a TLS session and a task that do not count towards it.
        let is_small = matches!(kind, Stall::PartialHead | Stall::LongTrailers);
        let (count, most) = if is_small { (300, 20 << 20) } else { (150, 16 << 20) };
        assert!(rig.serve_through_crowd(kind, count) < most, "{kind:?}");
        rig.server.wait_error("server.max_buffer_memory was reached");
    }
}

#[test]
fn a_download_that_is_getting_on_outlasts_those_that_stall() {
    let rig = Rig::start(400, "max_buffer_memory = '8MiB'");
    let mut reader = rig.server.connect();
    reader.send_request("GET /", &[], "");
    let (stop, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
                reader.read_bytes(1 << 16);
            }
        });
        rig.serve_through_crowd(Stall::UnreadResponse, 150);
        drop(stop);
    });
    rig.server.wait_error("server.max_buffer_memory was reached");
}

#[test]
#[ignore = "it takes minutes in a debug build"]
fn on_defaults_a_worker_capped_at_400_mib_serves_through_2000_of_any_shape() {
    for kind in STALLS {
        assert!(Rig::start(400, "").serve_through_crowd(kind, 2000) < 350 << 20, "{kind:?}");
    }
}
