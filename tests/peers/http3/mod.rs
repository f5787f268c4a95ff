//! HTTP/3 with clients that are not built on quinn: ngtcp2's `gtlsclient`, aioquic and Chromium.

mod aioquic;
mod chromium;
mod lossy_link;
mod ngtcp2;

use crate::{
    harness::{App, Server, Setup, reply},
    tls::self_sign,
};

/// Returns a setup with `site.crt` and `site.key` for the name `localhost`.
fn setup() -> Setup {
    self_sign("ecparam -genkey -name prime256v1 -out site.key")
}

/// Returns the config of a site that serves `www`, and passes `/app` to `$APP`. `server` adds keys to `[server]`.
fn config(server: &str) -> String {
    format!(
        "[server]\n{server}
        [[site]]\nlisten_tls = '$ADDR'\ntls = {{ cert = 'site.crt', key = 'site.key' }}
        [[site.route]]\npath = '/app'\nproxy = '$APP'\nmax_body = '1GiB'\n[[site.route]]\nroot = 'www'"
    )
}

/// Starts a server with two workers, and an app that echoes each body.
fn start(setup: Setup) -> (Server, App) {
    let app = App::listen().answer(|request| reply(200, &[], &request.body));
    (setup.var("APP", app.address()).start(&config("http3 = true\nworkers = 2")), app)
}
