//! Delivery of log lines to files, pipes and sockets.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::{
        fd::OwnedFd,
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    process::Command,
    sync::mpsc,
    thread,
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::stat::Mode,
    unistd::{mkfifo, pipe},
};
use serde_json::Value;

use super::{logging, stop, sum_after};
use crate::harness::*;

/// Has four workers log long lines to `output`, their standard output, faster than the test reads `input`.
fn shared_by_workers(input: OwnedFd, output: OwnedFd) {
    let setup = Setup::new();
    setup.configure(&format!("{}\n[server]\nworkers = 4", logging("format = 'json'\nlevel = 'error'")));
    let _server =
        Group::spawn(Command::new(BINARY).args(["run", "-c"]).arg(setup.path("turnpike.toml")).stdout(output));
    wait_until("the server to listen", || Conn::try_open(&setup.address()).is_ok());
    for n in 0..400 {
        let agent = format!("User-Agent: {}", "\"x".repeat(n * 10));
        assert_eq!(Conn::open(&setup.address()).ask(&format!("GET /{n}"), &[&agent], "").status, 200);
    }
    let reader =
        thread::spawn(|| BufReader::with_capacity(700, File::from(input)).lines().take(400).collect::<Vec<_>>());
    wait_until("every line", || reader.is_finished());
    let number = |line: String| {
        assert!(line.len() < libc::PIPE_BUF);
        let line: Value = serde_json::from_str(&line).unwrap();
        let n: usize = line["uri"].as_str().unwrap()[1..].parse().unwrap();
        let agent = line["user_agent"].as_str().unwrap();
        assert!(agent.len() == n * 20 || n > 100 && agent.ends_with("..."), "{line}");
        n
    };
    let mut numbers: Vec<_> = reader.join().unwrap().into_iter().map(Result::unwrap).map(number).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..400));
}

#[test]
fn lines_stay_whole_on_a_pipe_or_socket_that_workers_share_blocking_or_not() {
    for flags in [OFlag::empty(), OFlag::O_NONBLOCK] {
        let sockets = UnixStream::pair().unwrap();
        let pipe = std::io::pipe().unwrap();
        for (input, output) in [(pipe.0.into(), OwnedFd::from(pipe.1)), (sockets.0.into(), sockets.1.into())] {
            fcntl(&output, FcntlArg::F_SETFL(flags)).unwrap();
            shared_by_workers(input, output);
        }
    }
}

#[test]
fn lines_keep_their_order_across_reopens_and_are_all_written_at_exit() {
    let mut server = Server::start(&logging("access = 'hits'\nformat = '{query}'"));
    let mut client = server.connect();
    for n in 0..1000 {
        client.get(&format!("/?{n}"));
        if n % 250 == 100 {
            fs::rename(server.path("hits"), server.path(&format!("hits.{}", n / 250))).unwrap();
            assert_eq!(server.cli(&["reopen"]).code, Some(0));
        }
    }
    drop(client);
    stop(&mut server);
    let files = ["hits.0", "hits.1", "hits.2", "hits.3", "hits"].map(|name| server.read(name));
    assert_eq!(files.concat(), (0..1000).map(|n| format!("{n}\n")).collect::<String>());
    assert!(files[0].contains("\n100\n") && files[4].ends_with("999\n"));
}

/// Builds a config with the sites `s0`, `s1` and so on, each with a log file named after it.
fn sites(count: usize) -> String {
    let site =
        |n| format!("[[site]]\nlisten = '$ADDR'\nhosts = 's{n}'\naccess_log = 's{n}'\n[[site.route]]\nrespond = 204\n");
    (0..count).map(site).collect()
}

#[test]
fn stalled_logs_hold_up_no_other_and_account_for_every_line() {
    let setup = Setup::new();
    let unread = |n| {
        let path = setup.path(&format!("s{n}"));
        mkfifo(&path, Mode::S_IRWXU).unwrap();
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap()
    };
    let _pipes: Vec<_> = (0..8).map(unread).collect();
    let mut server = setup.start(&sites(9));
    let (mut client, line) = (server.connect(), format!("GET /{}", "x".repeat(3500)));
    for n in (0..8).flat_map(|n| [n; 40]).chain([0; 3000]) {
        assert_eq!(client.ask(&line, &[&format!("Host: s{n}")], "").status, 204);
    }
    client.ask("GET /healthy", &["Host: s8"], "");
    server.wait_line("s8", "/healthy");
    server.wait_error(&server.fill("log lines for $DIR/s0: it takes them more slowly than they come"));

    let (reader, (sender, lines)) = (BufReader::new(File::open(server.path("s0")).unwrap()), mpsc::channel());
    thread::spawn(move || reader.lines().try_for_each(|line| sender.send(line.unwrap().len())));
    let mut read = 0;
    wait_until("each line to be read or counted as dropped", || {
        read += lines.try_iter().count() as u64;
        let status: Value = serde_json::from_str(&server.cli(&["status", "--json"]).stdout).unwrap();
        read + status["slots"][0]["dropped_log_lines"].as_u64().unwrap() == 3040
    });
    drop(client);
    stop(&mut server);
    server.wait_error(&server.fill("log lines for $DIR/s7: the worker had to exit before it took them"));
}

#[test]
fn every_line_that_a_full_disk_refuses_is_reported() {
    let mut server = Server::start(&logging("access = '/dev/full'"));
    server.get("/");
    server.wait_error("dropped 1 log lines for /dev/full: No space left on device");
    (0..20).for_each(|_| drop(server.get("/")));
    stop(&mut server);
    assert_eq!(sum_after("dropped ", &server.error_log()), 21);
}

#[test]
fn a_line_that_a_full_file_tore_does_not_spoil_the_next() {
    let setup = Setup::new().ulimit("-f 8");
    let server = setup.start(&logging("access = 'hits'\nformat = '{uri}'"));
    server.get(&format!("/{}", "x".repeat(20_000)));
    server.wait_error("dropped 1 log lines");
    File::options().write(true).open(server.path("hits")).unwrap().set_len(3).unwrap();
    server.get("/next");
    assert_eq!(server.wait_line("hits", "/next"), "/next");
}

#[test]
fn a_torn_line_is_ended_once_by_whichever_process_writes_next() {
    let config = logging("access = 'hits'\nerror = 'errors'\nformat = '{uri}'");
    let server = Setup::new().file("hits", "/torn").start(&config);
    server.get("/first");
    server.wait_line("hits", "/first");
    server.wait_line("errors", "started");
    for name in ["hits", "errors"] {
        server.write(name, server.read(name) + "/torn");
    }
    // The workers of the first reload also find the partial line, and exit without writing anything.
    (0..2).for_each(|_| server.reload(&config));
    server.worker();
    server.get("/second");
    server.wait_line("hits", "/second");
    assert_eq!(server.read("hits"), "/torn\n/first\n/torn\n/second\n");
    assert_eq!(server.wait_line("errors", "/torn"), "/torn");
}

#[test]
fn a_log_whose_reader_has_gone_harms_no_worker() {
    let (input, output) = pipe().unwrap();
    drop(input);
    let setup = Setup::new();
    setup.configure(&logging("error = 'errors'"));
    let server = Group::spawn(Command::new(BINARY).args(["run", "-c"]).arg(setup.path("turnpike.toml")).stdout(output));
    let mut client = wait_for("the server to listen", || Conn::try_open(&setup.address()).ok());
    wait_until("the loss to be reported", || {
        client.get("/");
        setup.read("errors").contains("log lines for stdout: Broken pipe")
    });
    assert_eq!((client.get("/").status, server.leader().children().len()), (200, 1));
}

#[test]
fn a_thousand_files_take_one_thread_and_little_memory() {
    let server = Server::start(&sites(1000));
    let mut client = server.connect();
    client.ask("GET /first", &["Host: s0"], "");
    server.wait_line("s0", "/first");
    let (worker, before) = (server.worker(), server.worker().rss());
    (0..1000).for_each(|n| drop(client.ask(&format!("GET /{n}/"), &[&format!("Host: s{n}")], "")));
    (0..1000).for_each(|n| drop(server.wait_line(&format!("s{n}"), &format!("/{n}/"))));
    assert!(worker.status("Threads").unwrap().parse::<u32>().unwrap() < 8);
    assert!(worker.rss() < before + (4 << 20));
}

#[test]
fn a_worker_goes_back_to_sleep_even_if_its_error_log_fails() {
    let server = Server::start(&logging("error = '/dev/full'"));
    server.get("/../refused");
    server.wait_access("/refused");
    wait_until("half a second with no wake-up", || {
        let switches = || server.worker().status("voluntary_ctxt_switches");
        let before = switches();
        thread::sleep(std::time::Duration::from_millis(500));
        switches() == before
    });
}
