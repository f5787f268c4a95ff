//! TLS with curl and OpenSSL as clients and app, and with files as OpenSSL writes them.

mod clients;
mod keys;
mod version_1;

use std::process::{Command, Output};

use crate::harness::Setup;

/// The config of a default site on `$ADDR` with the files that [`self_sign`] writes. The caller appends the first
/// route's keys.
const SITE: &str = "[[site]]\nlisten_tls = '$ADDR'\ntls = { cert = 'site.crt', key = 'site.key' }\n[[site.route]]\n";
const OK: &str = "respond = { status = 200, body = 'ok' }\n";
const CURL: &str = "curl -sS -m 30 --noproxy '*' --cacert site.crt --resolve localhost:$PORT:127.0.0.1";

/// Runs a line of shell in the server's directory.
pub fn try_shell(setup: &Setup, line: &str) -> Output {
    Command::new("sh").args(["-c", &setup.fill(line)]).current_dir(setup.dir()).output().unwrap()
}

/// Like [`try_shell`], but the command must succeed. Returns its standard output.
#[track_caller]
pub fn shell(setup: &Setup, line: &str) -> String {
    let output = try_shell(setup, line);
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Runs the command `make_key`, which must write `site.key`, and creates a self-signed `site.crt` for that key.
#[track_caller]
pub fn self_sign(make_key: &str) -> Setup {
    let setup = Setup::new();
    shell(&setup, &format!("openssl {make_key}"));
    shell(
        &setup,
        "openssl req -x509 -key site.key -out site.crt -subj /CN=localhost -addext subjectAltName=DNS:localhost",
    );
    setup
}
