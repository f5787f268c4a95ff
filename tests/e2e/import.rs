//! The command `turnpike import`. `conf/import/tests` covers the translation, and `tests/peers/import` its behaviour.

use std::{fs::File, process::Command};

use crate::harness::{App, BINARY, Setup, reply};

#[test]
fn the_exit_status_says_whether_anything_is_left_to_do() {
    let setup = Setup::new();
    for (text, code, reported) in [
        ("server { return 204; }", 0, "0 not translated"),
        ("server {\nmirror /copy; return 204; }", 3, "site.conf:2: not translated: mirror /copy"),
        ("server {\nreturn 204 }", 1, "site.conf:2: `return 204` does not end with `;`"),
    ] {
        setup.write("site.conf", text);
        let outcome = setup.cli_exactly(&["import", "site.conf"]);
        assert!(outcome.code == Some(code) && outcome.stderr.contains(reported), "{outcome:?}");
        assert_eq!(outcome.stdout.contains("respond = 204"), code != 1, "{outcome:?}");
    }
    assert!(setup.cli_exactly(&["import", "gone.conf"]).stderr.contains("cannot read gone.conf"));
}

#[test]
fn a_dump_on_standard_input_becomes_a_config_that_runs() {
    let app = App::listen().answer(|request| reply(200, &[&format!("X-Accel-Redirect: {}", request.target)], ""));
    let setup = Setup::new().var("APP", app.address()).file("one/a", "1").file("two/a", "2");
    let dump = "# configuration file /etc/nginx/nginx.conf:
        http { limit_req_zone $binary_remote_addr zone=slow:1m rate=1r/m; include site.conf; }\n\
        # configuration file /etc/nginx/site.conf:
        server {
            listen $ADDR;
            location /get/ { proxy_pass http://$APP/; limit_req zone=slow burst=1 nodelay; }
            location /first/ { internal; alias $DIR/one/; }
            location /second/ { internal; alias $DIR/two/; }
        }";
    let dump = File::open(setup.write("dump", setup.fill(dump))).unwrap();
    let output = Command::new(BINARY).args(["import", "-"]).stdin(dump).output().unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    let server = setup.start(&String::from_utf8(output.stdout).unwrap());
    assert_eq!([server.get("/get/first/a").text(), server.get("/get/second/a").text()], ["1", "2"]);
    assert_eq!([server.get("/get/first/a").status, server.get("/first/a").status], [429, 404]);
}
