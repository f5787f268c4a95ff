//! The error log.

use jiff::Timestamp;

use super::{logging, stop, sum_after};
use crate::harness::*;

fn send_refused(server: &Server) {
    assert_eq!(server.get("/../x").status, 400);
}

#[test]
fn a_line_has_time_level_and_process() {
    let server = Server::start(&logging("error = 'errors'"));
    send_refused(&server);
    let line = server.wait_line("errors", "climbs above the root");
    let (time, rest) = line.split_once(' ').unwrap();
    time.parse::<Timestamp>().unwrap();
    assert!(rest.starts_with(&format!("info [{}] refused a request from 127.0.0.1", server.worker().0)), "{line}");
    assert!(!server.error_log().contains("refused"));
}

#[test]
fn lines_under_the_level_are_not_written() {
    let mut server =
        Setup::new().var("DEAD", free_address()).start("[log]\nlevel = 'warn'\n[[site.route]]\nproxy = '$DEAD'");
    send_refused(&server);
    assert_eq!(server.get("/").status, 502);
    stop(&mut server);
    let log = server.error_log();
    assert!(log.contains(" error [") && !log.contains(" info ["), "{log}");
}

#[test]
fn a_flood_is_cut_short_and_counted_and_silences_nothing_else() {
    let mut server = Setup::new().var("DEAD", free_address()).start("[[site.route]]\nproxy = '$DEAD'");
    let mut client = server.connect();
    (0..1000).for_each(|n| assert_eq!(client.get(&format!("/n{n}")).status, 502));
    send_refused(&server);
    drop(client);
    stop(&mut server);

    let log = server.error_log();
    let shown = log.lines().filter(|line| line.contains("for GET /n") && !line.contains("left out")).count();
    assert!((0..100).all(|n| log.contains(&format!("for GET /n{n} "))) && shown < 1000, "{log}");
    assert_eq!(shown + sum_after("left out ", &log), 1000);
    assert!(log.contains("climbs above the root"));
}

#[test]
fn repeats_are_summed_up_with_no_further_line_to_prompt_it() {
    let server = Server::start(&logging(""));
    (0..250).for_each(|_| send_refused(&server));
    assert!(server.wait_error("left out").contains("lines like this one: refused a request"));
    wait_until("every line to be accounted for", || {
        let log = server.error_log();
        log.matches("] refused").count() + sum_after("left out ", &log) == 250
    });
}

#[test]
fn a_flood_of_one_refusal_hides_no_other() {
    let server = Server::start("[[site.route]]\nrespond = 200\ndeny = ['127.0.0.1']");
    (0..200).for_each(|_| send_refused(&server));
    assert_eq!(server.get("/").status, 403);
    server.wait_error("with 403");
}
