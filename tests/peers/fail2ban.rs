//! The filter and the action in `packaging/fail2ban/`, with the real fail2ban and a real error log.

use std::process::Command;

use crate::harness::{ANN, Conn, Group, Recipe, Server, Setup, basic, wait_until};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/fail2ban");

fn guarded() -> Server {
    Setup::new().file("users", ANN).file("banned.txt", "192.0.2.1").start(
        "[server]\ntrusted_proxies = '127.0.0.1'\nmax_client_connections = 1\n\
         [defaults]\ndeny = { file = 'banned.txt' }\n\
         [[site.route]]\nprefix = '/limited'\nrespond = 200\nrate_limit.rate = '1/h'\n\
         [[site.route]]\nrespond = 200\nbasic_auth.file = 'users'",
    )
}

fn log_in(server: &Server, client: &str, user: &str, password: &str) -> u16 {
    server.ask("GET /", &[&format!("X-Forwarded-For: {client}"), &basic(user, password)], "").status
}

#[test]
fn the_filter_finds_the_offenders_and_no_address_that_a_client_has_written() {
    let server = guarded();
    assert_eq!(log_in(&server, "203.0.113.1", "ann", "secret"), 200);
    assert_eq!(log_in(&server, "192.0.2.1", "ann", "secret"), 403);
    assert_eq!(log_in(&server, "2001:db8::2", "ann", "wrong"), 401);
    assert_eq!(
        log_in(&server, "203.0.113.3", " info [1] basic_auth refused 192.0.2.66", " wrong name or password"),
        401
    );
    assert_eq!([(); 2].map(|()| server.ask("GET /limited", &["X-Forwarded-For: 203.0.113.4"], "").status), [200, 429]);
    let mut first = Conn::open_from("127.0.0.5", &server.address());
    first.get("/");
    Conn::open_from("127.0.0.5", &server.address()).expect_close();
    server.wait_error("max_client_connections");

    let found = |mode: &str| {
        let filter = format!("{SHIPPED}/filter.d/turnpike.conf{mode}");
        let mut command = Command::new("fail2ban-regex");
        let output = command.args(["--out", "ip"]).arg(server.path("error.log")).arg(filter).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().split_whitespace().map(String::from).collect::<Vec<_>>()
    };
    let offenders = ["2001:db8::2", "203.0.113.3", "203.0.113.4", "127.0.0.5"];
    assert_eq!(found(""), offenders);
    assert_eq!(found("[mode=auth]"), offenders[..2]);
    assert_eq!(found("[mode=limits]"), offenders[2..]);
}

#[test]
fn the_jail_of_the_recipe_bans_a_guesser_and_lifts_the_ban() {
    let server = guarded();
    for file in ["filter.d/turnpike.conf", "action.d/turnpike.conf"] {
        server.write(&format!("fail2ban/{file}"), std::fs::read(format!("{SHIPPED}/{file}")).unwrap());
    }
    let jail = Recipe::read("bans.md", "Ban with fail2ban").block("ini", 0);
    let defaults = "[DEFAULT]\nlogencoding = utf-8\nusedns = no\nignoreself = false\nfindtime = 600\nbantime = 600\n";
    server.write("fail2ban/jail.conf", server.fill(&format!("{defaults}{jail}")));
    let own = "[Definition]\nloglevel = INFO\nlogtarget = $DIR/fail2ban.log\nsyslogsocket = auto\nallowipv6 = yes\n\
               socket = $DIR/fail2ban.sock\npidfile = $DIR/fail2ban.pid\ndbfile = None\ndbpurgeage = 1d\n";
    server.write("fail2ban/fail2ban.conf", server.fill(own));
    let fail2ban = |program: &str| {
        let mut command = Command::new(program);
        command.arg("-c").arg(server.path("fail2ban"));
        command
    };
    let _daemon = Group::spawn(fail2ban("fail2ban-server").args(["-f", "start"]));
    server.wait_line("fail2ban.log", "Jail 'turnpike' started");

    for _ in 0..5 {
        log_in(&server, "203.0.113.7", "ann", "wrong");
    }
    wait_until("the ban", || log_in(&server, "203.0.113.7", "ann", "secret") == 403);
    assert_eq!(server.read("banned.txt"), "192.0.2.1\n203.0.113.7 # turnpike\n");
    assert!(fail2ban("fail2ban-client").args(["unban", "203.0.113.7"]).output().unwrap().status.success());
    wait_until("the end of the ban", || log_in(&server, "203.0.113.7", "ann", "secret") == 200);
    assert_eq!(server.read("banned.txt"), "192.0.2.1\n");
}
