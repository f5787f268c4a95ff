//! The server under test, with its config and its certificate authority.

use serde_json::json;

use crate::{
    acme::pebble::Pebble,
    apps::Apps,
    clients::Endpoints,
    harness::{Authority, Process, Server, wait_for},
    streams::{self, Streams},
    transfer,
};

pub const WORKERS: usize = 2;
/// Less than the pages need, so that the cache evicts all the time.
pub const CACHE_SIZE: u64 = 8 << 20;
/// The lifetime of each certificate. A renewal may start with a sixth of it left, which must outlast a frozen worker.
const CERTIFICATE_SECONDS: u64 = 180;

const CONFIG: &str = "
    [server]
    workers = $WORKERS
    http3 = true
    cache_dir = 'cache'
    cache_size = $CACHE_SIZE
    state_dir = 'state'
    temp_dir = 'spool'
    [acme]
    directory = '$DIRECTORY'
    ca = 'acme.crt'
    [upstream.h1]
    servers = $H1App
    [upstream.h2]
    servers = $H2App
    [upstream.https]
    servers = $HttpsApp
    tls = { ca = 'app-ca.pem', name = 'localhost' }
    [upstream.php]
    servers = $Php
    [upstream.pages]
    servers = $PageApp
    [[site]]
    hosts = 'localhost'
    listen = '$HTTP'
    listen_tls = '$TLS'
    tls.issuer = 'acme'
    https_redirect = false
    [[site.route]]
    prefix = '/files'
    root = '.'
    [[site.route]]
    prefix = '/streamed'
    buffer_request = false
    proxy = 'h1'
    [[site.route]]
    prefix = '/spooled'
    buffer_response = true
    proxy = 'h1'
    [[site.route]]
    prefix = '/h2'
    proxy = 'h2'
    [[site.route]]
    prefix = '/https'
    proxy = 'https'
    [[site.route]]
    prefix = '/php'
    root = '.'
    php = 'php'
    [[site.route]]
    prefix = '/pages'
    proxy = 'pages'
    cache.lifetime = '1h'
    [[site.route]]
    prefix = '/keyed'
    proxy = 'pages'
    cache.key = '{cookie.user}'
    [[site.route]]
    proxy = 'h1'
";

/// The server, and everything around it that no fault touches.
pub struct Rig {
    pub server: Server,
    pub endpoints: Endpoints,
    pub streams: Streams,
    _pebble: Pebble,
}

impl Rig {
    /// Starts the server and its apps, and waits until it has its certificates.
    pub fn start() -> (Self, Apps) {
        let profile = json!({ "description": "", "validityPeriod": CERTIFICATE_SECONDS });
        let pebble = Pebble::with(json!({ "profiles": { "default": profile } }), &[]);
        let setup = pebble.setup().var("WORKERS", WORKERS).var("CACHE_SIZE", CACHE_SIZE).file("index.php", "");
        setup.open_dir("spool");
        for length in transfer::FILES {
            setup.write(&format!("files/{length}"), transfer::content(length, length));
        }
        let authority = Authority::new("the apps' root");
        let (apps, setup) = Apps::start(setup, &authority);
        let (streams, setup) = Streams::start(setup, &authority, &pebble.client);
        let server = setup.start(&[CONFIG, streams::CONFIG].concat());
        for name in ["localhost", streams::TERMINATED] {
            pebble.wait_certificate(name);
        }
        let endpoints =
            Endpoints { plain: pebble.http.clone(), secure: pebble.tls.clone(), tls: pebble.client.clone() };
        (Self { server, endpoints, streams, _pebble: pebble }, apps)
    }

    /// Waits until the old workers have exited and the dead ones are replaced, and returns the workers.
    pub fn settled_workers(&self) -> Vec<Process> {
        wait_for("the old workers to exit", || {
            // A helper looks like a worker until it has set its title.
            let workers = self.server.workers();
            (workers.len() == WORKERS && workers.iter().all(|it| it.title().contains("worker"))).then_some(workers)
        })
    }

    /// Waits until the helper of this kind runs, and returns it.
    pub fn helper(&self, kind: &str) -> Process {
        wait_for(&format!("the {kind} helper"), || self.server.helper(kind))
    }
}

/// Runs a command of `turnpike`, which must succeed.
#[track_caller]
pub fn command(server: &Server, words: &[&str]) {
    let outcome = server.cli(words);
    assert_eq!(outcome.code, Some(0), "{words:?}: {outcome:?}");
}
