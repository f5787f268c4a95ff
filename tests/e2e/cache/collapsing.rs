//! Many clients that miss at once.

use super::*;
use crate::harness::{Signal, chunk, noise, raise_descriptor_limit};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[test]
fn a_thousand_clients_on_four_workers_cause_one_request_and_read_while_it_fills() {
    raise_descriptor_limit();
    let app = App::listen();
    let server = start(&app, "cache = true", "workers = 4");
    let mut clients = crowd(&server, 1000, "/", &[]);
    let (mut upstream, _) = next_request(&app);
    upstream.send(reply(200, &[FRESH, "Content-Length: 10"], "first"));
    let statuses: Vec<_> = clients.iter_mut().map(|client| status(&client.read_head())).collect();
    clients.iter_mut().for_each(|client| client.expect("first"));
    upstream.send("later");
    clients.iter_mut().for_each(|client| client.expect("later"));
    assert_eq!(statuses.iter().filter(|status| *status == "fwd=uri-miss; collapsed").count(), 999);
    assert!(app.try_accept().is_none() && !upstream.is_readable());
}

#[test]
fn a_long_body_is_read_from_its_start_by_late_clients_and_outlives_the_first() {
    let (app, body) = (App::listen(), noise(3 << 20));
    let server = start(&app, "cache = true", "workers = 4");
    let first = crowd(&server, 1, "/", &[]);
    let (mut upstream, _) = next_request(&app);
    first.into_iter().for_each(Conn::reset);
    upstream.send(reply(200, &[FRESH, CHUNKED], chunk(&body[..2 << 20])));
    let mut late = crowd(&server, 12, "/", &[]);
    let heads: Vec<_> = late.iter_mut().map(Conn::read_head).collect();
    upstream.send([chunk(&body[2 << 20..]), chunk("")].concat());
    for (client, mut head) in late.iter_mut().zip(heads) {
        client.read_body(&mut head);
        assert!(head.body == body);
    }
    wait_stored(&server, 1);
    assert!(server.get("/").body == body && app.try_accept().is_none());
}

#[test]
fn readers_do_not_hold_each_other_up_on_a_worker_that_lags_behind_a_stored_body() {
    // The start is more than a client's socket takes, and the end is more than the channel between two workers does.
    let (app, body, split) = (App::listen(), noise((8 << 20) + 240_000), 8 << 20);
    let server = start(&app, "cache = true", "workers = 2");
    let _first = crowd(&server, 1, "/", &[]);
    let (mut upstream, _) = next_request(&app);
    upstream.send(reply(200, &[FRESH, &format!("Content-Length: {}", body.len())], &body[..split]));
    let mut workers = server.workers();
    let is_filling = |path: &PathBuf| path.extension().is_some_and(|it| it == "filling");
    let leader = wait_for("a file", || workers.iter().position(|it| it.descriptors().iter().any(is_filling)));
    let (leader, follower) = (workers.remove(leader), workers[0]);
    let mut clients = crowd(&server, 30, "/", &[]);
    let heads: Vec<_> = clients.iter_mut().map(Conn::read_head).collect();

    // The leader finds the whole end in its socket, and stores the response before the follower has read any of that.
    [leader, follower].into_iter().for_each(|worker| worker.pause());
    upstream.send(&body[split..]);
    leader.resume();
    wait_stored(&server, 1);
    follower.resume();
    for (client, mut head) in clients.iter_mut().zip(heads) {
        client.read_body(&mut head);
        assert!(head.body == body);
    }
}

#[test]
fn clients_of_a_private_page_all_ask_at_once_and_then_do_not_wait_at_all() {
    let app = App::listen();
    let server = start(&app, "cache = true", "workers = 2");
    let answer = |(mut upstream, _): (Conn, Message), body: usize| {
        upstream.send(reply(200, &["Cache-Control: private", "Connection: close"], body.to_string()));
    };
    let mut clients = crowd(&server, 20, "/", &[]);
    answer(next_request(&app), 0);
    // None of these is answered before all have arrived.
    let others: Vec<_> = (1..20).map(|_| next_request(&app)).collect();
    others.into_iter().zip(1..).for_each(|(request, body)| answer(request, body));
    let bodies: std::collections::HashSet<_> = clients.iter_mut().map(|client| client.read_response().body).collect();
    assert_eq!(bodies.len(), 20);

    let _clients = crowd(&server, 20, "/", &[]);
    let _unanswered: Vec<_> = (0..20).map(|_| next_request(&app)).collect();
}

#[test]
fn a_waiting_client_gets_no_variant_but_its_own() {
    let app = App::listen();
    let server = start(&app, "cache = true", "workers = 2");
    let mut english = crowd(&server, 1, "/", &["Accept-Language: en"]);
    let first = next_request(&app);
    let mut german = crowd(&server, 8, "/", &["Accept-Language: de"]);
    let answer = |(mut upstream, request): (Conn, Message)| {
        let headers = [FRESH, "Vary: Accept-Language", "Connection: close"];
        upstream.send(reply(200, &headers, request.header("accept-language").unwrap()));
    };
    answer(first);
    answer(next_request(&app));
    assert_eq!(english[0].read_response().text(), "en");
    assert!(german.iter_mut().all(|client| client.read_response().text() == "de"));
}

#[test]
fn a_body_that_outgrows_max_object_reaches_all_its_readers_and_is_not_stored() {
    let (app, body) = (App::listen(), noise(2 << 20));
    let server = start(&app, "cache.max_object = '200KiB'", "workers = 4");
    let mut clients = crowd(&server, 8, "/", &[]);
    let (mut upstream, _) = next_request(&app);
    upstream.send(reply(200, &[FRESH, CHUNKED], chunk(&body[..10])));
    let heads: Vec<_> = clients.iter_mut().map(Conn::read_head).collect();
    std::thread::scope(|scope| {
        for (client, mut head) in clients.iter_mut().zip(heads) {
            let body = &body;
            scope.spawn(move || {
                client.read_body(&mut head);
                assert!(head.body == *body);
            });
        }
        upstream.send([chunk(&body[10..]), chunk("")].concat());
    });
    wait_stored(&server, 0);
}

#[test]
fn an_old_worker_finishes_a_fill_that_new_workers_are_reading() {
    let app = App::listen();
    let server = start(&app, "cache = true", "");
    let first = crowd(&server, 1, "/", &[]);
    let (mut upstream, _) = next_request(&app);
    upstream.send(reply(200, &[FRESH, "Content-Length: 10"], "first"));
    server.reload(&config("cache = true", ""));
    let mut client = server.connect();
    client.send_request("GET /", &[], "");
    client.read_head();
    client.expect("first");
    first.into_iter().for_each(Conn::reset);
    server.sync_workers();
    upstream.send("later");
    client.expect("later");
    server.worker();
}

#[test]
fn the_clients_of_other_workers_outlive_the_worker_that_was_asking() {
    let app = App::listen();
    let server = start(&app, "cache = true", "workers = 2");
    let _first = crowd(&server, 1, "/", &[]);
    let (_upstream, _) = next_request(&app);
    let workers = totals(&server)["workers"].as_array().unwrap().clone();
    let asking = workers.iter().find(|worker| worker["vitals"]["connections"]["active"] == 1).unwrap();
    let mut clients = crowd(&server, 30, "/", &[]);
    crate::harness::Process(asking["pid"].as_u64().unwrap() as u32).signal(Signal::SIGKILL);
    next_request(&app).0.send(reply(200, &[FRESH], "again"));
    clients.retain_mut(|client| client.has_more());
    assert!(!clients.is_empty() && clients.iter_mut().all(|client| client.read_response().text() == "again"));
}
