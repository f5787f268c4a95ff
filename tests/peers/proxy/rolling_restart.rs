//! The manual's rolling restart, on two gunicorn servers under load.

use std::{
    collections::BTreeSet,
    fs,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use crate::harness::*;

/// An app that takes a moment for each request, and answers with the name that it was started with.
const APP: &str = "import os, time
def app(environ, start_response):
    environ['wsgi.input'].read()
    time.sleep(0.1)
    name = os.environ['NAME'].encode()
    start_response('200 OK', [('Content-Length', str(len(name)))])
    return [name]
";

/// Stands in for systemd: asks the test for the restart, and returns without waiting for the app to be ready.
const SYSTEMCTL: &str = r#"systemctl() { touch "$2"; while [ -e "$2" ]; do sleep 0.02; done; }"#;

fn gunicorn(setup: &Setup, port: u16, name: &str) -> Group {
    let mut command = Command::new("gunicorn");
    command.args(["--threads=8", "--log-level=warning", "--bind", &format!("127.0.0.1:{port}"), "app:app"]);
    Group::spawn(command.current_dir(setup.dir()).env("NAME", name))
}

#[test]
fn the_recipe_restarts_both_servers_under_load_and_no_request_fails() {
    let ports = [free_port(), free_port()];
    let setup = Setup::new().file("app.py", APP).var("ONE", ports[0]).var("TWO", ports[1]);
    let mut apps = [0, 1].map(|index| Some(gunicorn(&setup, ports[index], &format!("old {index}"))));
    for port in ports {
        wait_for("gunicorn to listen", || Conn::try_open(&format!("127.0.0.1:{port}")).ok()).get("/");
    }
    let recipe = Recipe::read("deploy.md", "Deploy without an error").with("8001", "$ONE").with("8002", "$TWO");
    let server = setup.start(&format!("{}[server]\nworkers = 2", recipe.config(0)));

    // The clients send POSTs, which Turnpike never repeats, so a retry cannot hide a request that was cut off.
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let (mut client, names) = (server.connect(), Arc::clone(&seen));
    let load = Load::on(&server.address()).with(move || {
        let response = client.ask("POST /", &[], "once");
        assert_eq!(response.status, 200);
        names.lock().unwrap().insert(response.text().to_owned());
    });
    let wait_to_see = |count| wait_until("both servers to answer", || seen.lock().unwrap().len() == count);
    wait_to_see(2);

    thread::scope(|scope| {
        let script = scope.spawn(|| server.shell(&format!("{SYSTEMCTL}\n{}", recipe.block("sh", 0))));
        for (index, port) in ports.into_iter().enumerate() {
            let request = server.path(&format!("app@{port}"));
            wait_until("the script to ask for a restart", || request.exists());
            // Dropping the group kills gunicorn, which leaves it no time to finish a request.
            apps[index] = None;
            wait_until("its port to close", || Conn::try_open(&format!("127.0.0.1:{port}")).is_err());
            apps[index] = Some(gunicorn(&server, port, &format!("new {index}")));
            fs::remove_file(request).unwrap();
        }
        let outcome = script.join().unwrap();
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    });
    wait_to_see(4);
    println!("{} requests", load.finish());
    assert!(!server.error_log().contains("request_id="), "an attempt has failed");
}
