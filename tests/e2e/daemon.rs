//! The master: starting, supervising its workers, and stopping.

use std::{
    fs,
    io::Write,
    os::unix::{
        fs::PermissionsExt,
        net::{UnixDatagram, UnixListener, UnixStream},
    },
    thread,
};

use nix::{sys::signal::killpg, unistd::Pid};
use serde_json::Value;

use crate::harness::*;

/// A config with this many workers that answers every request with `body`.
pub fn saying(body: &str, workers: usize) -> String {
    let patience = "header_timeout = '1h'\nkeepalive_timeout = '1h'";
    format!(
        "[server]\nworkers = {workers}\n{patience}\n[[site.route]]\nrespond = {{ status = 200, body = '{body}' }}\n"
    )
}

/// Returns the output of `turnpike status --json`. The master replies only once the server has started.
#[track_caller]
pub fn status(server: &Setup) -> Value {
    let outcome = server.cli(&["status", "--json"]);
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"))
}

/// Starts a server, and waits until all its workers are ready.
#[track_caller]
pub fn started(setup: Setup, config: &str) -> Server {
    let server = setup.start(config);
    status(&server);
    server
}

/// A request in flight, which the app has not answered yet.
pub struct InFlight {
    client: Conn,
    upstream: Conn,
}

impl InFlight {
    /// The config that `begin` needs. The caller must define `$APP`.
    pub const CONFIG: &str = "[[site.route]]\nprefix = '/slow'\nproxy = '$APP'\n[[site.route]]\nrespond = 200\n";

    pub fn begin(server: &Server, app: &App) -> Self {
        let mut client = server.connect();
        client.send_request("GET /slow", &[], "");
        let mut upstream = app.accept();
        upstream.read_request();
        Self { client, upstream }
    }

    /// Lets the app answer, and returns the client's connection.
    #[track_caller]
    pub fn finish(mut self) -> Conn {
        self.upstream.send(reply(200, &[], "at last"));
        assert_eq!(self.client.read_response().text(), "at last");
        self.client
    }
}

/// Starts a server with one request in flight. `preamble` goes before the routes in the config.
pub fn busy(setup: Setup, preamble: &str) -> (Server, InFlight) {
    let app = App::listen();
    let server = started(setup.var("APP", app.address()), &format!("{preamble}\n{}", InFlight::CONFIG));
    let request = InFlight::begin(&server, &app);
    (server, request)
}

pub fn title(process: Process) -> String {
    fs::read_to_string(format!("/proc/{}/cmdline", process.0)).unwrap().trim_end_matches('\0').to_owned()
}

fn wait_refused(server: &Server) {
    wait_until("the port to close", || Conn::try_open(&server.address()).is_err());
}

#[test]
fn a_second_instance_on_the_port_exits_and_leaves_the_first_alone() {
    let config = "[server]\npid_file = 'pid'\n[[site]]\nlisten = '$ADDR'\n[[site.route]]\nrespond = 200";
    let first = started(Setup::new(), config);
    let other = Setup::new();
    other.configure(&config.replace("$ADDR", &format!(":{}", first.port())));
    for outcome in [first.cli(&["run"]), other.cli(&["run"]), first.cli_exactly(&["serve", "--listen", "$ADDR"])] {
        assert!(outcome.code == Some(1) && outcome.stderr.contains("address is in use"), "{outcome:?}");
    }
    assert_eq!(first.read("pid"), format!("{}\n", first.master().0));
    assert_eq!((first.get("/").status, first.cli(&["reload"]).code), (200, Some(0)));
}

#[test]
fn check_disturbs_no_connection() {
    let server = started(Setup::new(), &saying("ok", 2));
    let load = Load::on(&server.address());
    (0..15).for_each(|_| assert_eq!(server.cli(&["check"]).code, Some(0)));
    load.finish();
}

#[test]
fn a_bare_port_takes_ipv4_and_ipv6() {
    let server = Server::start("[[site]]\nlisten = $PORT\n[[site.route]]\nrespond = 200");
    assert_eq!(server.get("/").status, 200);
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let over_ipv6 = Conn::try_open(&format!("[::1]:{}", server.port())).map(|mut client| client.get("/").status);
    assert_eq!(over_ipv6.ok(), has_ipv6.then_some(200));
}

#[test]
fn a_unix_socket_replaces_a_stale_one_is_open_to_all_and_goes_at_the_end() {
    let setup = Setup::new();
    // A socket file that never listened refuses connections, like the one that a killed server leaves.
    drop(UnixDatagram::bind(setup.path("web.sock")).unwrap());
    let mut server = started(setup, "[[site]]\nlisten = 'unix:$DIR/web.sock'\n[[site.route]]\nrespond = 200");
    let mode = |name| fs::metadata(server.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("web.sock"), mode("control.sock")), (0o666, 0o600));
    assert_eq!(server.cli(&["reload"]).code, Some(0));
    assert_eq!(Conn::open(&server.fill("unix:$DIR/web.sock")).get("/").status, 200);
    server.signal(Signal::SIGTERM);
    assert!(server.wait_exit().success());
    assert!(!server.path("web.sock").exists() && !server.path("control.sock").exists());
}

#[test]
fn a_live_unix_socket_or_another_file_is_never_replaced() {
    let setup = Setup::new().file("notes", "precious");
    let _live = UnixListener::bind(setup.path("live")).unwrap();
    for (name, cause) in [("live", "in use"), ("notes", "not a socket")] {
        setup.configure(&format!("[[site]]\nlisten = 'unix:$DIR/{name}'\n[[site.route]]\nrespond = 200"));
        let outcome = setup.cli(&["run"]);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
    }
    assert!(setup.read("notes") == "precious" && UnixStream::connect(setup.path("live")).is_ok());
}

#[test]
fn a_dead_worker_is_replaced_on_the_running_config_and_its_queue_waits() {
    let server = started(Setup::new(), &saying("running", 1));
    server.configure(&saying("on disk", 1));
    let worker = server.worker();
    worker.pause();
    let mut queued = server.connect();
    worker.signal(Signal::SIGKILL);
    assert_eq!(queued.get("/").text(), "running");
    server.wait_error("was killed by SIGKILL");
}

#[test]
fn a_stuck_worker_holds_up_no_command_and_is_replaced() {
    let server = started(Setup::new(), &saying("ok", 1));
    let stuck = server.worker();
    stuck.pause();
    assert_eq!(status(&server)["generation"], 1);
    server.wait_error("stuck");
    wait_gone(&[stuck]);
    assert_eq!(server.get("/").status, 200);
}

#[test]
fn workers_finish_their_requests_and_exit_when_the_master_dies() {
    let (server, request) = busy(Setup::new(), "");
    let worker = server.worker();
    server.signal(Signal::SIGKILL);
    wait_refused(&server);
    request.finish();
    wait_gone(&[worker]);
}

#[test]
fn term_or_quit_to_the_whole_group_lets_requests_finish() {
    for signal in [Signal::SIGTERM, Signal::SIGQUIT] {
        let (mut server, request) = busy(Setup::new(), "[server]\npid_file = 'pid'");
        let _idle = server.connect();
        killpg(Pid::from_raw(server.master().0.cast_signed()), signal).unwrap();
        wait_refused(&server);
        assert!(server.cli(&["reload"]).stderr.contains("stopping"));
        request.finish().expect_close();
        assert!(server.wait_exit().success());
        assert!(!server.path("pid").exists());
    }
}

#[test]
fn int_a_second_term_or_the_timeout_cuts_requests_off() {
    let stops = [(&[Signal::SIGINT][..], "1h"), (&[Signal::SIGTERM; 2], "1h"), (&[Signal::SIGTERM], "100ms")];
    // If the default stop_timeout applied to all servers, this earlier stop would cut its request off first.
    let (control, waiting) = busy(Setup::new(), "[server]\nstop_timeout = '1h'");
    control.signal(Signal::SIGTERM);
    control.wait_error("stopping");
    for (signals, timeout) in stops {
        let (mut server, mut request) = busy(Setup::new(), &format!("[server]\nstop_timeout = '{timeout}'"));
        let worker = server.worker();
        for &signal in signals {
            server.signal(signal);
            server.wait_error("stopping");
        }
        assert!(server.wait_exit().success());
        assert!(!request.client.has_more() && !worker.is_alive());
    }
    waiting.finish();
}

#[test]
fn the_stop_command_returns_once_the_server_is_gone() {
    let (server, request) = busy(Setup::new(), "");
    let worker = server.worker();
    thread::scope(|scope| {
        let stop = scope.spawn(|| server.cli(&["stop"]));
        wait_refused(&server);
        assert!(!stop.is_finished());
        request.finish();
        assert_eq!(stop.join().unwrap().code, Some(0));
    });
    assert!(!worker.is_alive() && !server.path("control.sock").exists());
}

#[test]
fn titles_show_role_and_generation_and_the_environment_survives_them() {
    let server = started(Setup::new().env("WORD", "intact"), &saying("${WORD}", 1));
    server.reload(&saying("still ${WORD}", 1));
    assert_eq!(title(server.master()), server.fill("turnpike: master, generation 2 ($DIR/turnpike.toml)"));
    assert_eq!(title(server.worker()), "turnpike: worker 0, generation 2");
    assert_eq!(server.get("/").text(), "still intact");
}

#[test]
fn a_worker_holds_none_of_the_masters_or_its_siblings_sockets() {
    let server = started(Setup::new(), &saying("ok", 3));
    let sockets = |process: Process| {
        let all = process.descriptors().into_iter().map(|path| path.display().to_string());
        all.filter(|name| name.starts_with("socket:")).collect::<std::collections::HashSet<_>>()
    };
    for worker in server.workers() {
        assert_eq!(sockets(worker).intersection(&sockets(server.master())).count(), 1, "only its listener");
    }
}

#[test]
fn auto_is_one_worker_for_each_core_that_may_be_used() {
    let server = started(Setup::new(), "[server]\nworkers = 'auto'\n[[site.route]]\nrespond = 200");
    assert_eq!(server.workers().len(), thread::available_parallelism().unwrap().get());
}

#[test]
fn systemd_hears_of_readiness_reloads_and_the_stop() {
    let setup = Setup::new();
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |start: &str| {
        let mut message = [0; 1024];
        let length = systemd.recv(&mut message).unwrap();
        let message = String::from_utf8_lossy(&message[..length]);
        message.strip_prefix(start).unwrap_or_else(|| panic!("{message}")).to_owned()
    };
    let socket = setup.path("notify");
    let server = setup.env("NOTIFY_SOCKET", socket).start(&saying("ok", 1));
    hear("READY=1\nSTATUS=started");
    server.write("turnpike.toml", "broken");
    server.signal(Signal::SIGHUP);
    hear("RELOADING=1\nMONOTONIC_USEC=");
    hear("READY=1\nSTATUS=the reload failed");
    server.configure(&saying("ok", 1));
    server.signal(Signal::SIGUSR2);
    hear("RELOADING=1");
    hear("READY=1\nSTATUS=upgraded");
    server.signal(Signal::SIGTERM);
    let micros: u64 = hear("STOPPING=1\nEXTEND_TIMEOUT_USEC=").trim().parse().unwrap();
    assert!((25..60).contains(&(micros / 1_000_000)), "{micros} does not fit server.stop_timeout");
}

#[test]
fn silent_and_confused_control_clients_hold_up_nobody() {
    let server = started(Setup::new(), &saying("ok", 1));
    let _silent: Vec<_> = (0..10).map(|_| UnixStream::connect(server.path("control.sock")).unwrap()).collect();
    let mut confused = UnixStream::connect(server.path("control.sock")).unwrap();
    confused.write_all(b"\"dance\"\n").unwrap();
    assert!(String::from_utf8_lossy(&Conn::over(confused).read_to_close()).contains("no such command"));
    assert_eq!(server.cli(&["reload"]).code, Some(0));
}

#[test]
fn a_worker_that_a_real_time_signal_kills_is_seen_to_die() {
    let server = started(Setup::new(), &saying("ok", 1));
    let kill = format!("kill -{} {}", libc::SIGRTMIN(), server.worker().0);
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    server.wait_error("was killed by signal");
    assert_eq!(server.get("/").text(), "ok");
}
