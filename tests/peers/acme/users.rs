//! Which user the helper runs as, and who can read the store.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
};

use super::{NAME, pebble::Pebble, simple};
use crate::harness::{BINARY, Process, Setup, TlsClient, wait_for};

fn uid(process: Process) -> String {
    process.status("Uid").unwrap().split('\t').next().unwrap().into()
}

#[test]
fn the_helper_has_a_user_of_its_own_and_workers_cannot_read_the_account_key() {
    let pebble = Pebble::start();
    let setup = pebble.setup();
    fs::set_permissions(setup.path("acme.crt"), Permissions::from_mode(0o600)).unwrap();
    let server = setup.start(&simple());
    let first = pebble.wait_certificate(NAME);
    let helper = server.certificate_helper();
    let worker = server.workers().into_iter().find(|child| *child != helper).unwrap();
    assert!(uid(helper) != "0" && uid(helper) != uid(worker));
    assert_eq!(helper.status("CapEff").unwrap(), "0000000000000000");
    let key = server
        .path(&format!("state/certificates/acme/{}_dir/account.json", pebble.gateway.address().replace(':', "_")));
    let can_read = |user: String| {
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid", &user, "--regid", &user, "--clear-groups", "test", "-r"])
            .arg(&key)
            .status()
            .unwrap()
            .success()
    };
    assert_eq!([uid(helper), uid(worker)].map(can_read), [true, false]);

    // A backup that root has restored, below a directory that only root may enter.
    server.cli(&["stop"]);
    assert!(Command::new("chown").args(["-R", "root:"]).arg(server.path("state")).status().unwrap().success());
    fs::set_permissions(server.path("state"), Permissions::from_mode(0o700)).unwrap();
    let server = server.restart();
    assert_eq!(pebble.wait_certificate(NAME), first);
    assert_eq!(server.cli(&["certs", "--renew", NAME]).code, Some(0));
}

#[test]
fn an_ordinary_user_keeps_the_store_in_the_state_home() {
    let setup = Setup::new().file("www/index.html", "page");
    let home = setup.open_dir("home");
    fs::copy(BINARY, setup.path("turnpike")).unwrap();
    let as_user = ["setpriv", "--reuid", "54321", "--regid", "54321", "--clear-groups", "$DIR/turnpike"];
    let arguments = ["serve", "www", "--host", "app.localhost", "--listen", "$ADDR"];
    let server = setup.env("XDG_STATE_HOME", &home).program(&as_user).start_exactly(&arguments);
    let root = wait_for("the root", || {
        let mut command = Command::new(as_user[0]);
        command.args(as_user[1..].iter().map(|word| server.fill(word))).args(["certs", "--root"]);
        let output = command.env("XDG_STATE_HOME", &home).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    });
    TlsClient::trusting(&root).wait_certificate(&server.address(), "app.localhost");
    assert_eq!(fs::metadata(home.join("turnpike/certificates")).unwrap().uid(), 54321);
}
