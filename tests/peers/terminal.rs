//! `turnpike serve` in a real terminal, which script(1) provides.

use std::{
    fs::File,
    io::Write,
    process::{Child, Command, Stdio},
};

use crate::harness::*;

/// Runs `turnpike serve` in a terminal, and returns the terminal's process, and the master and workers.
fn serve(setup: &Setup) -> (Child, Vec<Process>) {
    let line = setup.fill(&format!("exec {BINARY} serve $DIR --listen $ADDR"));
    let mut command = Command::new("script");
    command
        .args(["-qec", &line, "/dev/null"])
        .stdin(Stdio::piped())
        .stdout(File::create(setup.path("screen")).unwrap());
    let terminal = command.spawn().unwrap();
    wait_until("the first line", || setup.read("screen").starts_with("Serving"));
    let master = Process(terminal.id()).children()[0];
    (terminal, [vec![master], master.children()].concat())
}

#[test]
fn ctrl_c_ends_every_process_without_a_complaint() {
    let setup = Setup::new();
    let (mut terminal, processes) = serve(&setup);
    terminal.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert!(wait_for("the end", || terminal.try_wait().unwrap()).success());
    assert!(!processes.iter().any(|process| process.is_alive()));
    assert!(!setup.read("screen").contains("worker"), "{}", setup.read("screen"));
}

#[test]
fn closing_the_terminal_ends_every_process() {
    let setup = Setup::new();
    let (mut terminal, processes) = serve(&setup);
    terminal.kill().unwrap();
    terminal.wait().unwrap();
    wait_gone(&processes);
}
