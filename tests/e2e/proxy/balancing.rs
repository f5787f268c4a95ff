//! Which server of an upstream gets a request.

use std::collections::HashSet;

use super::{answers, exchange, upstream, upstream_config};
use crate::harness::{App, Conn, Server, reply, wait_for, wait_until};

fn three_apps() -> [App; 3] {
    ["a", "b", "c"].map(|name| App::listen().saying(name))
}

fn shares(answers: &str) -> [usize; 3] {
    ['a', 'b', 'c'].map(|name| answers.matches(name).count())
}

#[test]
fn round_robin_takes_each_server_in_turn() {
    let apps = three_apps();
    let server = upstream(&apps.each_ref().map(App::address), "servers = ['$0', '$1', '$2']");
    for _ in 0..4 {
        assert_eq!(shares(&answers(&server, 3)), [1, 1, 1]);
    }
}

#[test]
fn weights_set_the_shares_without_long_runs() {
    let apps = three_apps();
    let keys = "servers = [{ address = '$0', weight = 5 }, { address = '$1', weight = 4 }, '$2']";
    let answers = answers(&upstream(&apps.each_ref().map(App::address), keys), 100);
    assert_eq!(shares(&answers), [50, 40, 10]);
    assert!(!answers.contains("aaaa"), "{answers}");
}

#[test]
fn least_busy_avoids_a_server_until_its_request_ends() {
    let (slow, quick) = (App::listen(), App::listen().saying("b"));
    let server = upstream(&[slow.address(), quick.address()], "servers = ['$0', '$1']\nbalance = 'least-busy'");
    let occupy = || {
        let mut clients = Vec::new();
        let upstream = wait_for("the slow app's turn", || {
            let mut client = server.connect();
            client.send_request("GET /", &[], "");
            let mut upstream = None;
            wait_until("either app", || {
                upstream = slow.try_accept();
                upstream.is_some() || client.is_readable()
            });
            clients.push(client);
            upstream
        });
        (clients.pop().unwrap(), upstream)
    };
    let (client, mut upstream) = occupy();
    upstream.read_request();
    assert_eq!(answers(&server, 10), "b".repeat(10));
    // An aborted request also stops counting as in flight.
    client.reset();
    upstream.expect_close();
    occupy();
}

fn by_key(server: &Server) -> String {
    let mut client = server.connect();
    (0..150).map(|key| client.ask("GET /", &[&format!("X-Key: {key}")], "").text().to_owned()).collect()
}

#[test]
fn hash_spreads_keys_and_moves_only_those_of_a_server_that_goes() {
    let [a, b, c] = three_apps();
    let keys =
        |servers| format!("servers = {servers}\nbalance = 'hash'\nhash = '{{header.X-Key}}'\n[server]\nworkers = 2");
    let server = upstream(&[a.address(), b.address(), c.address()], &keys("['$0', '$1', '$2']"));
    let before = by_key(&server);
    assert!(shares(&before).iter().all(|&share| share > 15), "{before}");
    assert_eq!(by_key(&server), before);

    let assert_only_b_moved = |after: String| {
        let stayed = |(was, is)| if was == 'b' { is == 'a' || is == 'c' } else { is == was };
        assert!(after.len() == before.len() && before.chars().zip(after.chars()).all(stayed), "{before}\n{after}");
    };
    drop(b);
    assert_only_b_moved(by_key(&server));
    server.reload(&upstream_config(&keys("['$2', '$0']")));
    assert_only_b_moved(by_key(&server));
}

#[test]
fn hash_goes_by_the_clients_address_unless_told_otherwise() {
    let apps = three_apps();
    let server = upstream(&apps.each_ref().map(App::address), "servers = ['$0', '$1', '$2']\nbalance = 'hash'");
    let from = |n| Conn::open_from(&format!("127.0.1.{n}"), &server.address()).get("/").body;
    let first: Vec<_> = (1..60).map(from).collect();
    assert_eq!((1..60).map(from).collect::<Vec<_>>(), first);
    assert_eq!(first.iter().collect::<HashSet<_>>().len(), 3);
}

#[test]
fn sticky_keeps_a_client_on_its_server_until_that_one_goes() {
    let mut apps = Vec::from(three_apps());
    let keys = "servers = ['$0', '$1', '$2']\nbalance = 'sticky'";
    let server = upstream(&apps.iter().map(App::address).collect::<Vec<_>>(), keys);
    let visit = |cookie: &str| {
        let response = server.ask("GET /", &[&format!("Cookie: theme=dark; {cookie}")], "");
        let set = response.header("set-cookie").map(|set| set.split(';').next().unwrap().to_owned());
        (response.text().to_owned(), set)
    };
    let (first, cookie) = visit("a=b");
    let cookie = cookie.unwrap();
    assert!(!cookie.contains("127.0.0.1"), "{cookie} gives the address away");
    assert_ne!(visit("a=b").0, first, "new clients are spread");
    server.reload(&upstream_config(keys));
    for _ in 0..5 {
        assert_eq!(visit(&cookie), (first.clone(), None));
    }
    assert!(visit(&format!("{cookie}zz")).1.is_some(), "a cookie that names no server is replaced");

    apps.remove("abc".find(&first).unwrap());
    let (second, new_cookie) = visit(&cookie);
    assert_eq!(visit(&new_cookie.unwrap()), (second, None));
}

#[test]
fn under_a_sticky_key_only_a_server_with_that_key_knows_the_cookie() {
    let apps = three_apps();
    let start = |key: &str| {
        upstream(
            &apps.each_ref().map(App::address),
            &format!("servers = ['$0', '$1', '$2']\nbalance = 'sticky'\n{key}"),
        )
    };
    let [first, twin, other, unkeyed] = ["sticky_key = 'a'", "sticky_key = 'a'", "sticky_key = 'b'", ""].map(start);
    for _ in &apps {
        let response = first.get("/");
        let cookie = format!("Cookie: {}", response.header("set-cookie").unwrap().split(';').next().unwrap());
        for _ in &apps {
            let again = twin.ask("GET /", &[&cookie], "");
            assert_eq!((again.text(), again.header("set-cookie")), (response.text(), None));
        }
        for stranger in [&other, &unkeyed] {
            assert!(stranger.ask("GET /", &[&cookie], "").header("set-cookie").is_some());
        }
    }
}

#[test]
fn the_sticky_cookie_leaves_the_apps_cookies_alone() {
    let app = App::listen();
    let server = upstream(&[app.address()], "servers = '$0'\nbalance = 'sticky'");
    let (mut client, mut upstream) = exchange(&server, &app, "GET /", &[]);
    upstream.send(reply(200, &["Set-Cookie: own=1"], ""));
    let response = client.read_response();
    assert!(response.all("set-cookie").contains(&"own=1") && response.all("set-cookie").len() == 2, "{response:?}");
}

#[test]
fn a_backup_serves_only_while_no_other_can() {
    let [a, _, backup] = three_apps();
    let address = a.address().to_owned();
    let keys = "servers = [{ address = '$1', backup = true }, '$0']\nfail_timeout = '200ms'";
    let server = upstream(&[&address, backup.address()], keys);
    assert_eq!(answers(&server, 5), "aaaaa");
    drop(a);
    assert_eq!(answers(&server, 5), "ccccc");
    let _a = App::listen_on(&address).saying("a");
    wait_until("the main server's return", || answers(&server, 5) == "aaaaa");
}
