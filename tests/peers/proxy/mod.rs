//! The proxy in front of real apps, and on a system whose names and disks change.

mod gunicorn;
mod node;
mod rolling_restart;
mod system;
mod uwsgi;

use std::process::Command;

use crate::harness::{Conn, Group, Server, Setup, free_address, wait_until};

/// Starts an app on the address that `command` is given, and a proxy with one route to it.
#[track_caller]
fn behind_proxy(command: impl FnOnce(&str) -> Command) -> (Group, Server) {
    let address = free_address();
    let mut app = Group::spawn(&mut command(&address));
    wait_until("the app to listen", || {
        assert_eq!(app.exit_status(), None, "the app exited as it started");
        Conn::try_open(&address).is_ok()
    });
    (app, Setup::new().var("APP", address).start("[[site.route]]\nproxy = '$APP'"))
}
