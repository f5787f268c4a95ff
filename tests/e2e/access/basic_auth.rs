//! `basic_auth`, and the files that it reads.

use std::fs;

use crate::harness::{ANN, App, Conn, Recipe, Server, Setup, Signal, basic, reply, wait_gone, wait_until};

/// Has the password `secret`, like [`ANN`].
const SLOW: &str = "slow:$2y$09$M4/FoStxgEMYEnIm4sUTtuW4D5SWFkaJTpsfTuXDTDKoE78CLiOuG";

const CONFIG: &str = "[[site.route]]\nrespond = 200\nresponse_headers = { X-User = '{user}' }
    basic_auth = { realm = 'The \"inner\" circle', file = 'users' }";

fn guarded_by(users: &str) -> Server {
    Setup::new().file("users", users).start(CONFIG)
}

#[track_caller]
fn status(server: &Server, user: &str, password: &str) -> u16 {
    server.ask("GET /", &[&basic(user, password)], "").status
}

#[test]
fn a_client_is_challenged_and_the_right_password_names_the_user() {
    let server = guarded_by(ANN);
    let mut client = server.connect();
    let response = client.get("/");
    assert_eq!(response.status, 401);
    assert_eq!(response.header("www-authenticate"), Some(r#"Basic realm="The \"inner\" circle""#));
    let response = client.ask("GET /", &[&basic("ann", "secret").replace("Basic", "bASIC ")], "");
    assert_eq!((response.status, response.header("x-user")), (200, Some("ann")));
    assert_eq!(client.get("/").status, 401);
    let response = client.ask("GET /", &[&basic("ann", "guess")], "");
    assert_eq!((response.status, response.header("x-user")), (401, None));
    assert!(!server.wait_error("basic_auth refused 127.0.0.1").contains("guess"));
}

#[test]
fn an_app_gets_the_password_unless_the_recipe_removes_it() {
    let app = App::listen().saying("app");
    let recipe = Recipe::read("passwords.md", "Passwords").with("127.0.0.1:3000", app.address());
    let credentials = basic("ann", "secret");
    let by_default = recipe.clone().with(", Authorization = false", "");
    for (recipe, expected) in [(recipe, None), (by_default, credentials.strip_prefix("Authorization: "))] {
        let server = Setup::new().file("staff.htpasswd", ANN).start(&recipe.config(0));
        assert_eq!(status(&server, "ann", "secret"), 200);
        let request = app.last_request();
        assert_eq!((request.header("x-user"), request.header("authorization")), (Some("ann"), expected));
    }
}

#[test]
fn every_scheme_takes_its_password_and_no_other() {
    let password = "p\u{e4}:ss word, longer than 16";
    let lines = [
        "apr1:$apr1$3YVVHFk/$64W2nV9ZsF/3qI4hsKSV/1",
        "md5:$1$F1xylshD$IP.J7uN49LafgLLr1jvex/",
        "bcrypt:$2y$05$0cwslpOdbtEcOCE2OwwAz.3DeL114RDYjqboMy6RPurPs/IFa0Xwa",
        "sha1:{SHA}IgIhCWJ/kk8AjTzrfO/nzfYEwdM=",
        "sha256:$5$thGcjwuERfnudXtg$ciVgmapEvBUD3IJhLr1Vi.ieTDgGuUKaa0S8mO8cNYB",
        "sha512:$6$rounds=1000$NVjqnYD.bYx9W1YU$fiWaHgbx02QnzoMnbx00zCXiIzidtp6VoVJ5YTtgyxcoEXy5GautTk27QADMDoqT7y8vYm9xtAfAH1auUmSw9/",
        "ssha:{SSHA}JFFPn3GWJPdsmqocWL0Leg8roZlzYWx0MTIzNA==",
        "yescrypt:$y$j75$abcdefgh$7nUn/V9.TBTJCHatnqL9q2Wfzy7ug9y2lREMRTN2Km8",
        // `openssl passwd` takes any salt.
        "apr1-salt:$apr1$my_s-1$uvPkC1jokknUjWfhM6Kbh.",
        "sha256-salt:$5$a b+\u{e9}!$YB8ZKcw1zKWcujvTUCFQwjyZX.EGxWmixYXDaRE93qB",
        "sha512-salt:$6$my_salt-1$nY3FVyxE6f2wLQbyEUiIoRwxazFSHuFHQe6fiympHQXQm/rPp2YOn8VbUCQyjt/TzqvNTeJ9zPDlPA/fJuRgn0",
    ];
    let server = guarded_by(&lines.join("\n"));
    for (user, _) in lines.map(|line| line.split_once(':').unwrap()) {
        assert_eq!(status(&server, user, password), 200, "{user}");
        assert_eq!(status(&server, user, &password[1..]), 401, "{user}");
    }
    assert_eq!(status(&server, "nobody", password), 401);
}

#[test]
fn doubtful_credentials_get_401() {
    let server = guarded_by(ANN);
    let (right, long) = (basic("ann", "secret"), basic("ann", &"x".repeat(20_000)));
    let others = [basic("Ann", "secret"), basic("ann", ""), basic("", ""), basic("ann\n", "secret"), long];
    let malformed =
        ["Basic", "Basic !!!", "Basic YW5u", "Bearer YW5uOnNlY3JldA=="].map(|it| format!("Authorization: {it}"));
    for field in others.iter().chain(&malformed) {
        assert_eq!(server.ask("GET /", &[field], "").status, 401, "{field}");
    }
    assert_eq!(server.ask("GET /", &[&right, &basic("root", "x")], "").status, 401);
}

#[test]
fn a_file_may_have_a_bom_crlf_comments_and_blank_lines() {
    let server = guarded_by(&format!("\u{feff}{ANN}\r\n\r\n  # gone\r\n#j{ANN}\r\n jo{ANN}:Jo Ann, sales \r\n"));
    assert_eq!(["ann", "joann", "#jann"].map(|user| status(&server, user, "secret")), [200, 200, 401]);
}

#[test]
fn a_faulty_file_blames_the_config_and_names_its_own_lines() {
    let setup = Setup::new();
    setup.configure(CONFIG);
    let check = || Some(setup.cli(&["check"])).filter(|outcome| outcome.code == Some(1)).unwrap().stderr;
    assert!(check().contains("cannot read the password file"));
    setup.write("users", format!("{ANN}\nbob:hunter2\n\nno colon\neve:$2y$05$short\n{}", SLOW.replace("slow", "ann")));
    let said = check();
    for fault in
        ["users:2: the password is not hashed", "users:4: ", "users:5: the hash is damaged", "users:6: an earlier"]
    {
        assert!(said.contains(fault), "{fault} in {said}");
    }
    assert!(said.contains("turnpike.toml:") && said.contains("file = 'users'") && !said.contains("hunter2"), "{said}");
    setup.write("users", b"\xff\xfea\0");
    assert!(check().contains("UTF-16"));
    setup.write("users", format!("{ANN}\r{SLOW}\r"));
    assert!(check().contains("CR alone"));
}

#[test]
fn a_password_counts_only_for_its_file_and_a_route_may_lift_the_need() {
    let server = Setup::new().file("users", ANN).file("others", format!("jo{ANN}")).start(
        "[defaults]\nbasic_auth = { file = 'users' }
         [[site.route]]\npath = '/'\nrespond = 200
         [[site.route]]\npath = '/other'\nrespond = 200\nbasic_auth = { file = 'others' }
         [[site.route]]\npath = '/open'\nrespond = 200\nbasic_auth = false",
    );
    let ann = basic("ann", "secret");
    assert_eq!(["GET /", "GET /other", "GET /none"].map(|line| server.ask(line, &[&ann], "").status), [200, 401, 404]);
    assert_eq!(["/open", "/none"].map(|target| server.get(target).status), [200, 401]);
}

#[test]
fn a_changed_file_holds_in_every_worker_without_a_reload() {
    let server = Setup::new().file("users", ANN).start(&format!("{CONFIG}\n[server]\nworkers = 3"));
    let mut clients: Vec<Conn> = (0..24).map(|_| server.connect()).collect();
    let mut all_get = |user, expected| {
        clients.iter_mut().all(|client| client.ask("GET /", &[&basic(user, "secret")], "").status == expected)
    };
    assert!(all_get("ann", 200));
    // The first rewrite keeps the file's length, and the second is too long to be parsed on the event loop.
    server.write("users", ANN.replace("ann", "bob"));
    wait_until("ann to be out", || all_get("ann", 401));
    assert!(all_get("bob", 200));
    server.write("users", (0..3000).map(|number| format!("{number}{ANN}\n")).collect::<String>());
    wait_until("bob to be out", || all_get("bob", 401));
    assert!(all_get("2999ann", 200));
}

#[test]
fn a_draining_worker_is_sent_a_file_that_the_new_config_no_longer_names() {
    let app = App::listen();
    let setup = Setup::new().file("users", ANN).var("APP", app.address());
    let server = setup.start("[[site.route]]\nproxy = '$APP'\nbasic_auth = { file = 'users' }");
    let mut client = server.connect();
    client.send_request("GET /", &[&basic("ann", "secret")], "");
    let mut upstream = app.accept();
    upstream.read_request();
    server.reload("[[site.route]]\nrespond = 200");
    server.write("users", format!("jo{ANN}"));
    server.wait_error("users has changed");
    upstream.send(reply(200, &[], ""));
    assert_eq!(client.read_response().status, 200);
}

#[test]
fn a_worker_that_replaces_another_starts_with_the_changed_file() {
    let server = guarded_by(ANN);
    server.write("users", format!("jo{ANN}"));
    wait_until("joann to get in", || status(&server, "joann", "secret") == 200);
    let old = server.worker();
    old.signal(Signal::SIGKILL);
    wait_gone(&[old]);
    assert_eq!([status(&server, "ann", "secret"), status(&server, "joann", "secret")], [401, 200]);
}

#[test]
fn a_file_that_goes_missing_or_breaks_lets_nobody_in_by_mistake() {
    let server = guarded_by(ANN);
    assert_eq!(status(&server, "ann", "secret"), 200);
    fs::remove_file(server.path("users")).unwrap();
    wait_until("ann to be out", || status(&server, "ann", "secret") == 401);
    server.wait_error("cannot read the password file");
    server.write("users", format!("{ANN}\nann:secret\njo{ANN}"));
    wait_until("joann to get in", || status(&server, "joann", "secret") == 200);
    assert_eq!(status(&server, "ann", "secret"), 401);
    server.wait_error("users:2: the password is not hashed");
}

#[test]
fn a_locked_user_gets_401_and_the_operator_a_warning() {
    let server =
        guarded_by(&format!("{}\nbob:*\neve:!\n{}\njo{ANN}", ANN.replace(':', ":!"), ANN.replace("ann", "eve")));
    for (user, password) in [("ann", "secret"), ("bob", "*"), ("bob", ""), ("eve", "secret")] {
        assert_eq!(status(&server, user, password), 401, "{user}");
    }
    assert_eq!(status(&server, "joann", "secret"), 200);
    server.wait_error("users:2: the user \"bob\" is locked");
}

#[test]
fn a_right_password_is_hashed_once_and_every_refusal_costs_the_same() {
    let server = guarded_by(&format!("{ANN}\n{SLOW}"));
    let cost = |user, password, clients, expected| {
        let before = server.worker().cpu_time();
        let mut clients: Vec<Conn> = (0..clients).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| client.send_request("GET /", &[&basic(user, password)], ""));
        assert!(clients.iter_mut().all(|client| client.read_response().status == expected));
        server.worker().cpu_time() - before
    };
    let one_hash = cost("slow", "guess", 1, 401);
    assert!(cost("slow", "secret", 20, 200) < 4 * one_hash);
    assert!(cost("slow", "secret", 1, 200) < one_hash / 4);
    assert!(cost("nobody", "guess", 1, 401) > one_hash / 4);
    assert!(cost("ann", "guess", 1, 401) > one_hash / 4);
}

#[test]
fn a_crowd_of_guesses_gets_503_at_once_and_holds_up_no_compression() {
    let setup = Setup::new().file("users", SLOW.replace("$09$", "$17$")).file("site/long.txt", "text ".repeat(10_000));
    let server = setup.start(&format!("[[site.route]]\next = 'txt'\nroot = 'site'\ncompress = true\n{CONFIG}"));
    let mut clients: Vec<_> =
        (0..140).map(|index| Conn::open_from(&format!("127.0.1.{}", 1 + index / 2), &server.address())).collect();
    for (index, client) in clients.iter_mut().enumerate() {
        client.send_request("GET /", &[&basic("slow", &index.to_string())], "");
    }
    server.wait_error("with 503: too many passwords wait for basic_auth");
    assert_eq!(server.ask("GET /long.txt", &["Accept-Encoding: gzip"], "").header("content-encoding"), Some("gzip"));
}

#[test]
fn one_address_cannot_fill_the_queue_of_hashes() {
    let server = guarded_by(&SLOW.replace("$09$", "$17$"));
    let guess = |ip: &str, number: usize| {
        let mut client = Conn::open_from(ip, &server.address());
        client.send_request("GET /", &[&basic("slow", &number.to_string())], "");
        client
    };
    let _guesses: Vec<_> = (0..140).map(|number| guess("127.0.0.2", number)).collect();
    server.wait_error("from 127.0.0.2 with 503: too many of its passwords");
    let other = guess("127.0.0.3", 140);
    // The worker has read that request by the time it has answered these.
    assert_eq!([server.get("/").status, server.get("/").status], [401, 401]);
    assert!(!other.is_readable(), "{}", server.error_log());
}

#[test]
fn many_users_behind_one_address_all_get_in() {
    let users: Vec<_> = (0..40).map(|number| ANN.replacen("ann", &format!("u{number}"), 1)).collect();
    let server = guarded_by(&users.join("\n"));
    let mut clients: Vec<_> = users.iter().map(|_| server.connect()).collect();
    // The requests arrive together, so that most have to wait for a slot.
    server.worker().pause();
    for (number, client) in clients.iter_mut().enumerate() {
        client.send_request("GET /", &[&basic(&format!("u{number}"), "secret")], "");
    }
    server.worker().resume();
    assert!(clients.iter_mut().all(|client| client.read_response().status == 200));
}
