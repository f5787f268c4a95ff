//! An HTTP app and stand-ins for php-fpm and uWSGI, which answer with what they were asked.

use std::path::Path;

use crate::harness::{App, Cgi, Conn, Message, reply};

/// The variables that describe the connection or the server, or that `script` and `path info` already show.
const IGNORED: [&str; 13] = [
    "SERVER_",
    "REMOTE_PORT",
    "REMOTE_USER",
    "AUTH_TYPE",
    "GATEWAY_",
    "SCRIPT_",
    "PATH_",
    "DOCUMENT_",
    "CONTENT_",
    "HTTP_CONTENT_",
    "HTTP_CONNECTION",
    "HTTP_HOST",
    "REDIRECT_",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Http,
    FastCgi,
    Uwsgi,
}

pub fn start(port: u16, protocol: Protocol) -> App {
    let app = App::listen_on(&format!("127.0.0.1:{port}"));
    match protocol {
        Protocol::Http => app.answer(move |request| answer(port, request)),
        Protocol::FastCgi => app.script(run_script),
        Protocol::Uwsgi => app.script(move |conn| run_wsgi(port, conn)),
    }
}

/// A path's last segment can ask for a special answer, so that a config's requests can try what it does with one.
fn answer(port: u16, request: &Message) -> Vec<u8> {
    let path = request.target.split('?').next().unwrap();
    if let Some(file) = request.header("x-send") {
        return reply(200, &[&format!("X-Accel-Redirect: {file}")], "");
    }
    let location = format!("Location: http://127.0.0.1:{port}/elsewhere");
    let (status, header) = match path.rsplit('/').next().unwrap() {
        "auth" | "verify" if request.header("cookie").is_some_and(|cookie| cookie.contains("session=ok")) => {
            (200, "X-User: ann")
        }
        "auth" | "verify" => (401, "X-User: nobody"),
        "status-404" => (404, "X-App: 1"),
        "status-500" => (500, "X-App: 1"),
        "moved" => (302, &*location),
        "login" => (200, "Set-Cookie: a=b; Path=/"),
        "download" => return reply(200, &["X-Accel-Redirect: /protected/a.txt"], ""),
        _ => (200, "X-App: 1"),
    };
    let is_framing = |name: &str| ["connection", "content-length"].contains(&name);
    let headers = request.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value));
    let headers: String =
        headers.filter(|(name, _)| !is_framing(name)).map(|(name, value)| format!("{name}: {value}\n")).collect();
    let body =
        format!("app\nmethod: {}\ntarget: {}\nbody: {}\n{headers}", request.method, request.target, request.text());
    reply(status, &[header, "X-Powered-By: app", "X-Frame-Options: DENY", &format!("X-Port: {port}")], body)
}

fn run_wsgi(port: u16, mut conn: Conn) {
    let Cgi { params, stdin } = Cgi::read_uwsgi(&mut conn);
    let is_shown = |name: &str| {
        ["SCRIPT_NAME", "PATH_INFO"].contains(&name) || !IGNORED.iter().any(|start| name.starts_with(start))
    };
    let shown = params.iter().filter(|(name, value)| !value.is_empty() && is_shown(name));
    let shown: String = shown.map(|(name, value)| format!("{name}: {value}\n")).collect();
    let status = if params["PATH_INFO"].ends_with("/status-404") { 404 } else { 200 };
    let body = format!("app\nbody: {}\n{shown}", String::from_utf8_lossy(&stdin));
    _ = conn.try_send(reply(
        status,
        &["Content-Type: text/plain", "X-Powered-By: app", &format!("X-Port: {port}")],
        body,
    ));
}

fn run_script(mut conn: Conn) {
    let (request, _) = Cgi::read_any(&mut conn);
    let param = |name: &str| request.params.get(name).map_or("", String::as_str);
    // Like php-fpm, find the script by dropping segments from the end. What is dropped is the path info.
    let filename = param("SCRIPT_FILENAME").replace("//", "/");
    let script = Path::new(&filename).ancestors().find(|path| path.is_file()).and_then(Path::to_str);
    let output = match script.filter(|script| script.ends_with(".php")) {
        // What names no PHP file goes to another kind of app, or to php-fpm's status page.
        None if ![&filename, param("SCRIPT_NAME")].iter().any(|name| name.contains(".ph") || name.contains("php")) => {
            let names =
                ["SCRIPT_FILENAME", "SCRIPT_NAME", "PATH_INFO", "QUERY_STRING", "REQUEST_METHOD", "REQUEST_URI"];
            let params: String = names.iter().map(|name| format!("{name}: {}\n", param(name))).collect();
            format!("Content-Type: text/plain\r\n\r\napp\n{params}")
        }
        Some(_) if !param("HTTP_X_SEND").is_empty() => format!("X-Accel-Redirect: {}\r\n\r\n", param("HTTP_X_SEND")),
        None => "Status: 404 Not Found\r\nContent-Type: text/plain\r\n\r\nFile not found.".into(),
        Some(script) => {
            let path_info = Some(param("PATH_INFO")).filter(|own| !own.is_empty()).unwrap_or(&filename[script.len()..]);
            let mut names: Vec<_> = request.params.keys().map(String::as_str).collect();
            names.retain(|name| !param(name).is_empty() && !IGNORED.iter().any(|start| name.starts_with(start)));
            let params: String = names
                .iter()
                .map(|name| format!("{name}: {}\n", param(name).lines().map(str::trim).collect::<Vec<_>>().join(" | ")))
                .collect();
            let path_info = path_info.split('?').next().unwrap().replace("//", "/");
            format!(
                "Content-Type: text/plain\r\nX-Powered-By: PHP\r\n\r\napp\nscript: {script}\npath info: {path_info}\n{params}"
            )
        }
    };
    _ = conn.try_send([Cgi::stdout(output), Cgi::end()].concat());
}
