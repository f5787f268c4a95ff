//! An app of one protocol, in a process of its own. It checks what it is sent, and names the user in its response.

use std::{
    fs,
    io::{Read, Write},
    panic::{self, AssertUnwindSafe},
    thread,
    time::Duration,
};

use nix::sys::prctl::set_pdeathsig;

use crate::{
    harness::{
        App, Cgi, Conn, Identity, Signal, chunk,
        h2::{Event, H2Conn},
        reply,
    },
    pages,
    transfer::{BodyCheck, Origin, Transfer, random_length, user_field},
};

/// The argument that makes the test's program an app.
pub const FLAG: &str = "--app";

/// Serves until the process is killed. The working directory is the server's.
pub fn run(origin: &str, address: &str) {
    set_pdeathsig(Signal::SIGKILL).unwrap();
    let origin = Origin::APPS.into_iter().find(|it| format!("{it:?}") == origin).unwrap();
    let [cert, key] = ["app.crt", "app.key"].map(|name| fs::read_to_string(name).unwrap());
    let tls = Identity { cert, key }.server_config(None);
    let serve = move |conn: Conn| match origin {
        Origin::H2App => serve_h2(conn),
        Origin::HttpsApp => serve_h1(conn.accept_tls(&tls).unwrap()),
        Origin::Php => serve_fastcgi(conn),
        Origin::PageApp => serve_pages(conn),
        Origin::H1App | Origin::Disk => serve_h1(conn),
    };
    // The harness panics when a connection breaks, as those of a killed worker do. The clients judge such failures.
    let _app = App::listen_on(address).script(move |conn| _ = panic::catch_unwind(AssertUnwindSafe(|| serve(conn))));
    loop {
        thread::park();
    }
}

fn serve_h1(mut conn: Conn<impl Read + Write>) {
    while conn.has_more() {
        let mut request = conn.read_head();
        if request.header("upgrade").is_some() {
            conn.send(reply(101, &["Connection: upgrade", "Upgrade: echo"], ""));
            return echo(conn);
        }
        let transfer = Transfer::parse(&request.target);
        let mut check = BodyCheck::new(&transfer.target, transfer.upload);
        conn.stream_body(&mut request, |piece| check.piece(piece));
        check.end();
        send_haltingly(&mut conn, &framed_at_random(&[&user_field(request.header("cookie"))], transfer.download));
    }
}

fn serve_pages(mut conn: Conn) {
    while conn.has_more() {
        let response = pages::answer(&conn.read_request());
        send_haltingly(&mut conn, &response);
    }
}

/// Pauses somewhere in one response of five, so that faults meet responses in flight, and clients share cache fills.
fn send_haltingly(conn: &mut Conn<impl Read + Write>, response: &[u8]) {
    let (first, rest) =
        response.split_at(if fastrand::u8(..5) == 0 { fastrand::usize(..response.len()) } else { response.len() });
    conn.send(first);
    if !rest.is_empty() {
        thread::sleep(Duration::from_millis(fastrand::u64(..200)));
        conn.send(rest);
    }
}

fn echo(mut conn: Conn<impl Read + Write>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = conn.read(&mut buffer) {
        conn.write_all(&buffer[..count]).unwrap();
    }
}

fn serve_fastcgi(mut conn: Conn) {
    let Cgi { params, stdin } = Cgi::read(&mut conn);
    let transfer = Transfer::parse(&params["REQUEST_URI"]);
    let mut check = BodyCheck::new(&transfer.target, transfer.upload);
    check.piece(&stdin);
    check.end();
    let user = user_field(params.get("HTTP_COOKIE").map(String::as_str));
    let head = format!("Content-Type: application/octet-stream\r\n{user}\r\n\r\n");
    let output = [head.as_bytes(), transfer.download].concat();
    conn.send(output.chunks(50_000).map(Cgi::stdout).chain([Cgi::end()]).collect::<Vec<_>>().concat());
}

fn serve_h2(conn: Conn) {
    let mut conn = H2Conn::app(conn, &[]);
    while let Some(stream) = conn.try_accept() {
        let (request, ended) = conn.read_head(stream);
        let transfer = Transfer::parse(&request.target);
        // A client that leaves must not end the connection for the others.
        if check_h2_body(&mut conn, stream, ended, BodyCheck::new(&transfer.target, transfer.upload)) {
            conn.send_fields(stream, &[":status: 200", &user_field(request.header("cookie"))], false);
            conn.send_data(stream, transfer.download, true);
        }
    }
}

/// Checks a request body as it arrives. Returns false if the stream is reset.
pub fn check_h2_body(conn: &mut H2Conn, stream: u32, mut ended: bool, mut check: BodyCheck<'_>) -> bool {
    while !ended {
        match conn.event(stream) {
            Event::Data(piece, ends) => {
                check.piece(&piece);
                ended = ends;
            }
            Event::Reset(_) => return false,
            other => panic!("read {other:?} in a body"),
        }
    }
    check.end();
    true
}

/// Builds a response that has either a `Content-Length` or chunks.
pub fn framed_at_random(headers: &[&str], body: &[u8]) -> Vec<u8> {
    match fastrand::bool() {
        true => reply(200, headers, body),
        false => reply(200, &[headers, &["Transfer-Encoding: chunked"]].concat(), in_chunks(body)),
    }
}

pub fn in_chunks(body: &[u8]) -> Vec<u8> {
    let size = random_length().max(body.len() / 50);
    body.chunks(size).map(chunk).chain([chunk("")]).collect::<Vec<_>>().concat()
}
