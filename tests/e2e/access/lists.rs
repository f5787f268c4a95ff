//! The `{ file = … }` entries of `allow` and `deny`, which change while the server runs.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    net::Ipv4Addr,
    os::unix::fs::PermissionsExt,
};

use crate::{
    daemon::started,
    harness::{App, Recipe, Server, Setup, Signal, wait_gone, wait_until},
};

const BEHIND_PROXY: &str = "[server]\ntrusted_proxies = '127.0.0.1'\n";

/// Starts a server whose only route has `list.txt` in its `allow` or `deny`.
fn listing(key: &str, text: &str) -> Server {
    let config = format!("{BEHIND_PROXY}[[site.route]]\nrespond = 200\n{key} = ['192.0.2.1', {{ file = 'list.txt' }}]");
    started(Setup::new().file("list.txt", text), &config)
}

#[track_caller]
fn statuses<const N: usize>(server: &Server, clients: [&str; N]) -> [u16; N] {
    clients.map(|client| server.ask("GET /", &[&format!("X-Forwarded-For: {client}")], "").status)
}

#[track_caller]
fn wait_status(server: &Server, client: &str, status: u16) {
    wait_until(&format!("{client} to get {status}"), || statuses(server, [client]) == [status]);
}

#[test]
fn the_recipe_bans_an_address_and_lifts_the_ban() {
    let app = App::listen().saying("app");
    let recipe = Recipe::read("bans.md", "Ban an address").with("127.0.0.1:3000", app.address());
    let server = Setup::new().file("banned.txt", "").start(&(recipe.config(0) + BEHIND_PROXY));
    assert_eq!(statuses(&server, ["203.0.113.7"]), [200]);
    for (step, status) in [403, 200].into_iter().enumerate() {
        assert_eq!(server.shell(&recipe.block("sh", step)).code, Some(0));
        wait_status(&server, "203.0.113.7", status);
        assert_eq!(statuses(&server, ["203.0.113.70"]), [200]);
    }
}

#[test]
fn a_bad_line_among_100_000_is_reported_by_number_and_the_others_hold() {
    let lines = |first: u32| (0..100_000).map(move |index| format!("{}\r\n", Ipv4Addr::from(first + 2 * index)));
    let start = "\u{feff}# bans\r\n\r\n  2001:db8::/32\t# why\r\nsecret\r\n::ffff:198.51.100.1 ; why\r\n";
    let server = listing("deny", &(start.to_owned() + &lines(11 << 24).collect::<String>() + "12.0.0.1"));
    server.wait_error("list.txt:4: this line is not an IP address or network");
    let listed = ["192.0.2.1", "2001:db8::1", "198.51.100.1", "11.0.0.0", "11.3.13.62", "12.0.0.1"];
    assert_eq!((statuses(&server, listed), statuses(&server, ["11.0.0.1", "11.3.13.64"])), ([403; 6], [200; 2]));
    let check = server.cli(&["check"]);
    assert!(check.code == Some(0) && check.stderr.contains("list.txt:4:") && !check.stderr.contains("secret"));

    let next = server.write("next.txt", lines(13 << 24).collect::<String>() + &"10.0.0.0/33\n".repeat(12));
    fs::rename(next, server.path("list.txt")).unwrap();
    wait_status(&server, "11.0.0.0", 200);
    assert_eq!(statuses(&server, ["13.3.13.62", "10.0.0.0"]), [403, 200]);
    server.wait_error("list.txt:100001: this line");
    server.wait_error("list.txt: 2 more bad lines");
}

#[test]
fn bans_outlast_their_file_and_their_worker_but_not_an_emptied_file() {
    let server = listing("deny", "10.0.0.1\n");
    server.write("list.txt", "10.0.0.2\n");
    wait_status(&server, "10.0.0.1", 200);
    wait_status(&server, "10.0.0.2", 403);
    fs::remove_file(server.path("list.txt")).unwrap();
    server.wait_error("so its last networks stay banned");
    server.sync_workers();
    assert_eq!(statuses(&server, ["10.0.0.1", "10.0.0.2"]), [200, 403]);
    let worker = server.worker();
    worker.signal(Signal::SIGKILL);
    wait_gone(&[worker]);
    assert_eq!(statuses(&server, ["10.0.0.1", "10.0.0.2"]), [200, 403]);
    assert!(server.cli(&["reload"]).stderr.contains("cannot read the list of networks"));
    server.write("list.txt", "");
    wait_status(&server, "10.0.0.2", 200);
}

#[test]
fn an_allow_list_that_is_removed_or_emptied_admits_nobody() {
    let server = listing("allow", "10.0.0.0/8\n");
    assert_eq!(statuses(&server, ["10.0.0.1", "192.0.2.1", "11.0.0.1"]), [200, 200, 403]);
    fs::remove_file(server.path("list.txt")).unwrap();
    wait_status(&server, "10.0.0.1", 403);
    server.wait_error("so it lets nobody in");
    fs::set_permissions(server.write("list.txt", "10.0.0.1"), Permissions::from_mode(0o600)).unwrap();
    wait_status(&server, "10.0.0.1", 200);
    server.write("list.txt", "");
    wait_status(&server, "10.0.0.1", 403);
    assert_eq!(statuses(&server, ["192.0.2.1", "11.0.0.1"]), [200, 403]);
}

#[test]
fn a_half_written_file_lifts_no_ban_and_its_last_line_does_not_count() {
    for (key, listed, unlisted) in [("deny", 403, 200), ("allow", 200, 403)] {
        let server = listing(key, "172.16.0.1\n");
        let mut writer = File::create(server.path("list.txt")).unwrap();
        writer.write_all(b"172.16.0.2\n10.0.0.0/2").unwrap();
        wait_status(&server, "172.16.0.2", listed);
        assert_eq!(statuses(&server, ["172.16.0.1", "11.0.0.1"]), [403, unlisted], "{key}");
        writer.write_all(b"4").unwrap();
        drop(writer);
        wait_status(&server, "10.0.0.9", listed);
        assert_eq!(statuses(&server, ["172.16.0.1", "11.0.0.1"]), [unlisted; 2], "{key}");
    }
}

#[test]
fn a_list_covers_other_urls_is_never_served_and_shows_in_explain() {
    let setup = Setup::new().file("www/list.txt", "").file("www/private/index.html", "secret");
    let server = setup.start(
        "[[site.route]]\npath = '/private/index.html'\nroot = 'www'\ndeny = { file = 'www/list.txt' }\n\
         [[site.route]]\nroot = 'www'",
    );
    assert_eq!(["/private/", "/list.txt"].map(|target| server.get(target).status), [200, 404]);
    server.write("www/list.txt", "127.0.0.1\n");
    wait_until("the ban", || server.get("/private/").status == 403);
    let text = server.cli(&["explain", "http://$ADDR/private/index.html"]).stdout;
    assert!(text.contains(r#"deny = { file = "www/list.txt" }"#) && text.contains("listed in deny"), "{text}");
}
