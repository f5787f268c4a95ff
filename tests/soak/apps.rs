//! Two apps of each protocol. They check what they are sent, and at most one is down at a time.

use std::{
    io::{Read, Write},
    time::Instant,
};

use rustls::ServerConfig;

use crate::{
    harness::{
        App, Cgi, Conn, chunk, free_address,
        h2::{Event, H2Conn},
        reply,
    },
    ledger,
    transfer::{BodyCheck, Origin, Transfer, random_length},
};

const ORIGINS: [Origin; 4] = [Origin::H1App, Origin::H2App, Origin::HttpsApp, Origin::Php];

pub struct Apps {
    places: Vec<(Origin, String, Option<App>)>,
    tls: ServerConfig,
}

impl Apps {
    pub fn start(tls: ServerConfig) -> Self {
        let places = ORIGINS.iter().flat_map(|&origin| [(); 2].map(|()| (origin, free_address(), None))).collect();
        let mut apps = Self { places, tls };
        apps.revive();
        apps
    }

    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|(_, address, _)| address.as_str())
    }

    /// Kills one app, which stays down until the next one is killed.
    pub fn kill_one(&mut self) {
        self.revive();
        let ((origin, _, app), start) = (fastrand::choice(&mut self.places).unwrap(), Instant::now());
        *app = None;
        ledger::killed_app(start..Instant::now(), *origin);
    }

    fn revive(&mut self) {
        for (origin, address, app) in &mut self.places {
            let (origin, tls) = (*origin, self.tls.clone());
            let serve = move |conn: Conn| match origin {
                Origin::H2App => serve_h2(conn),
                Origin::HttpsApp => serve_h1(conn.accept_tls(&tls).unwrap()),
                Origin::Php => serve_fastcgi(conn),
                _ => serve_h1(conn),
            };
            app.get_or_insert_with(|| {
                App::listen_on(address).script(move |conn| ledger::may_break(origin, || serve(conn)))
            });
        }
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
        conn.send(match fastrand::bool() {
            true => reply(200, &[], transfer.download),
            false => reply(200, &["Transfer-Encoding: chunked"], in_chunks(transfer.download)),
        });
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
    let output = [b"Content-Type: application/octet-stream\r\n\r\n", transfer.download].concat();
    conn.send(output.chunks(50_000).map(Cgi::stdout).chain([Cgi::end()]).collect::<Vec<_>>().concat());
}

fn serve_h2(conn: Conn) {
    let mut conn = H2Conn::app(conn, &[]);
    while let Some(stream) = conn.try_accept() {
        let (request, ended) = conn.read_head(stream);
        let transfer = Transfer::parse(&request.target);
        // A client that leaves must not end the connection for the others.
        if check_h2_body(&mut conn, stream, ended, BodyCheck::new(&transfer.target, transfer.upload)) {
            conn.send_fields(stream, &[":status: 200"], false);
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

pub fn in_chunks(body: &[u8]) -> Vec<u8> {
    let size = random_length().max(body.len() / 50);
    body.chunks(size).map(chunk).chain([chunk("")]).collect::<Vec<_>>().concat()
}
