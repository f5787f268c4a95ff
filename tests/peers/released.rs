//! `turnpike upgrade` from the last release, whose binary `.ci/run` builds and names in `TURNPIKE_RELEASED`.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::harness::{
    h2::{Event, H2Conn, code::NO_ERROR},
    *,
};

const CONFIG: &str = "[server]\nworkers = 2
    [[site]]\nlisten = '$ADDR'\nlisten_tls = '$TLS'\nhttps_redirect = false\ntls = { cert = 'site.crt', key = 'site.key' }
    [[site.route]]\nmethods = 'POST'\nproxy = '$APP'
    [[site.route]]\nroot = 'www'";

/// The released server under load, with its binary on disk replaced by this build.
struct Deployment {
    load: Load,
    server: Server,
    _app: App,
}

impl Deployment {
    fn start() -> Self {
        let released = env::var("TURNPIKE_RELEASED").expect("TURNPIKE_RELEASED must name the released binary");
        let (authority, app, tls) = (Authority::new("root"), App::listen().saying("app"), free_address());
        let setup = Setup::new().program(&["$DIR/turnpike"]).var("TLS", &tls).var("APP", app.address());
        let setup = setup.identity("site", &authority.issue(&["localhost"])).file("www/index.html", "page");
        symlink(fs::canonicalize(released).unwrap(), setup.path("turnpike")).unwrap();
        let server = setup.start(CONFIG);
        server.wait_error("the workers run as root");
        server.wait_error("started");
        symlink(BINARY, server.path("next")).unwrap();
        fs::rename(server.path("next"), server.path("turnpike")).unwrap();

        let (h1, h2) = (authority.client(), authority.client().offering(&["h2"]));
        let (fresh, address) = (h1.clone(), tls.clone());
        let load = Load::on(&server.address())
            .with(move || assert_eq!(fresh.connect(&address, "localhost").get("/").text(), "page"))
            .with(kept_tls(h1, tls.clone()))
            .with(kept_h2(h2, tls));
        load.progress();
        Self { load, server, _app: app }
    }

    fn upgrade(&self) {
        let old = self.server.workers();
        let outcome = self.server.cli(&["upgrade"]);
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
        wait_gone(&old);
        self.load.progress();
    }
}

/// A client that reconnects only when a response tells it to.
fn kept_tls(client: TlsClient, address: String) -> impl FnMut() + Send {
    let mut kept = None;
    move || {
        let mut conn = kept.take().unwrap_or_else(|| client.connect(&address, "localhost"));
        let response = conn.ask("POST /", &[], "once");
        assert_eq!(response.text(), "app");
        kept = (response.header("connection") != Some("close")).then_some(conn);
    }
}

/// A client that reconnects only after a GOAWAY.
fn kept_h2(client: TlsClient, address: String) -> impl FnMut() + Send {
    let mut kept = None;
    move || {
        let connect = || H2Conn::client(client.connect(&address, "localhost").into_stream(), &[]);
        let mut conn = kept.take().unwrap_or_else(connect);
        assert_eq!(conn.ask("POST /", &[], "once").text(), "app");
        let is_going = conn.unread().iter().any(|(_, event)| matches!(event, Event::GoAway(_, NO_ERROR)));
        kept = (!is_going).then_some(conn);
    }
}

#[test]
fn an_upgrade_under_load_loses_no_request_and_drops_root() {
    let deployment = Deployment::start();
    let (server, mut idle) = (&deployment.server, deployment.server.connect());
    assert_eq!(idle.get("/").text(), "page");
    deployment.upgrade();
    assert_eq!(idle.get("/").text(), "page");
    assert!(server.workers().iter().all(|worker| !worker.status("Uid").unwrap().starts_with("0\t")));
    assert!(server.cli(&["status"]).stdout.contains("generation 2"));
    server.reload(CONFIG);
    deployment.load.finish();
}

#[test]
fn a_root_that_the_new_worker_user_cannot_read_leaves_the_released_server_serving() {
    let deployment = Deployment::start();
    let (server, workers) = (&deployment.server, deployment.server.workers());
    let chmod = |mode| fs::set_permissions(server.path("www"), Permissions::from_mode(mode)).unwrap();
    chmod(0o700);
    let outcome = server.cli(&["upgrade"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("cannot read the root"), "{outcome:?}");
    deployment.load.progress();
    assert_eq!(server.workers(), workers);
    chmod(0o755);
    deployment.upgrade();
    deployment.load.finish();
}
