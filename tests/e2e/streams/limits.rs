//! Guards and limits on connections.

use super::*;
use crate::harness::*;

#[test]
fn allow_and_deny_close_a_client_before_the_backend_sees_it() {
    let app = App::listen();
    let server = relaying(&app, "allow = '127.0.0.0/29'\n[defaults]\ndeny = '127.0.0.2'");
    for ip in ["127.0.0.2", "127.0.0.9"] {
        Conn::open_from(ip, &server.address()).expect_close();
        assert!(server.wait_access(&format!("{ip} ")).ends_with(" denied"));
    }
    open(&server, &app);
}

#[test]
fn a_list_in_a_file_applies_without_a_reload() {
    let app = App::listen().script(|mut conn| conn.send("hello"));
    let setup = Setup::new().var("APP", app.address()).file("banned.txt", "");
    let server = setup.start(&format!("{STREAM}deny = [{{ file = 'banned.txt' }}]"));
    server.connect().expect("hello");
    server.write("banned.txt", "127.0.0.1\n");
    wait_until("the ban to hold", || server.connect().read_to_close().is_empty());
}

#[test]
fn limits_on_a_clients_connections_count_streams_also_after_they_have_moved() {
    for limit in ["concurrency_limit.max = 2\n[server]", "[server]\nmax_client_connections = 2"] {
        let (app, config) = (App::listen(), format!("{limit}\nworkers = 2"));
        let server = relaying(&app, &config);
        let (first, _second) = (open(&server, &app), open(&server, &app));
        server.connect().expect_close();
        let old = server.workers();
        server.reload(&format!("{STREAM}{config}"));
        wait_gone(&old);
        server.sync_workers();
        server.connect().expect_close();
        ping(&mut Conn::open_from("127.0.0.9", &server.address()), &mut app.accept());
        drop(first);
        wait_until("the stream to end", || {
            server.access_log().lines().any(|it| it.starts_with("127.0.0.1 ") && it.contains(" 200 "))
        });
        open(&server, &app);
    }
}

#[test]
fn max_connections_makes_further_clients_wait() {
    let app = App::listen();
    let server = relaying(&app, "[server]\nmax_connections = 2");
    let (first, _second) = (open(&server, &app), open(&server, &app));
    let mut third = server.connect();
    server.wait_error("server.max_connections (2) is reached");
    assert!(app.try_accept().is_none());
    drop(first);
    ping(&mut third, &mut app.accept());
}

#[test]
fn streams_leave_descriptors_free_although_each_takes_two() {
    let app = App::listen().script(|mut conn| {
        conn.send("hello");
        conn.has_more();
    });
    let server = Setup::new().ulimit("-n 128").var("APP", app.address()).start(STREAM);
    let clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    server.wait_error("is reached");
    clients.into_iter().for_each(|mut client| client.expect("hello"));
    assert!(!server.access_log().contains("no_upstream"));
}
