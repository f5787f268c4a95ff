//! `php`, in front of a mock FastCGI responder.

mod background;
mod buffering;
mod document_root;
mod exchange;
mod other_apps;
mod scripts;

use crate::harness::{App, Cgi, Conn, Server, Setup};

const SOURCE: &str = "<?php secret();";

/// Starts a PHP site with the root `www`. `more` adds keys to its last route.
fn site(app: &App, more: &str) -> Server {
    let scripts = ["index.php", "a.php", "admin/index.php", "lib/db.php", "dir.php/b.php", ".git/c.php"];
    let setup = scripts.iter().fold(Setup::new(), |setup, name| setup.file(&format!("www/{name}"), SOURCE));
    let setup = setup.file("www/photo.jpg", "photo").file("www/docs/index.html", "docs").var("APP", app.address());
    setup.start(&format!("[[site.route]]\nroot = 'www'\nphp = '$APP'\n{more}"))
}

/// Sends a request, and returns the client's and the responder's connections once it has reached the script.
fn start_script(server: &Server, app: &App, line: &str) -> (Conn, Conn) {
    let mut client = server.connect();
    client.send_request(line, &[], "");
    let mut script = app.accept();
    Cgi::read(&mut script);
    (client, script)
}
