//! The responder's side of FastCGI, for tests that mock php-fpm.

use std::collections::BTreeMap;

use super::{App, Conn, Message};

/// A FastCGI or uwsgi request, as a script receives it.
#[derive(Debug)]
pub struct Cgi {
    /// The CGI variables.
    pub params: BTreeMap<String, String>,
    /// The body.
    pub stdin: Vec<u8>,
}

impl Cgi {
    /// Reads a whole request, which must not ask to keep the connection.
    #[track_caller]
    pub fn read(conn: &mut Conn) -> Self {
        let (request, is_wasteful) = Self::read_any(conn);
        assert!(!is_wasteful, "a variable stands twice, or a record has padding");
        request
    }

    /// Reads a request from any server, and tells whether it had padding or repeated a variable. As in PHP, the last
    /// value counts.
    #[track_caller]
    pub fn read_any(conn: &mut Conn) -> (Self, bool) {
        conn.expect(record(1, &[0, 1, 0, 0, 0, 0, 0, 0]));
        let mut is_wasteful = false;
        let [pairs, stdin] = [4, 5].map(|kind| read_stream(conn, kind, &mut is_wasteful));
        let (mut pairs, mut params) = (&pairs[..], BTreeMap::new());
        while !pairs.is_empty() {
            let lengths = [(); 2].map(|()| {
                let digits = pairs.split_off(..if pairs[0] < 0x80 { 1 } else { 4 }).unwrap();
                digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)) & 0x7fff_ffff
            });
            let [name, value] = lengths.map(|n| String::from_utf8_lossy(pairs.split_off(..n).unwrap()).into_owned());
            is_wasteful |= params.insert(name, value).is_some();
        }
        (Self { params, stdin }, is_wasteful)
    }

    /// Encodes a FCGI_STDOUT record.
    pub fn stdout(bytes: impl AsRef<[u8]>) -> Vec<u8> {
        record(6, bytes.as_ref())
    }

    /// Encodes a FCGI_STDERR record.
    pub fn stderr(text: &str) -> Vec<u8> {
        record(7, text.as_bytes())
    }

    /// Encodes the records that end a response.
    pub fn end() -> Vec<u8> {
        [record(6, b""), record(3, &[0; 8])].concat()
    }
}

impl App {
    /// Echoes each FastCGI request's body, and its variables as headers that [`Message::param`] reads.
    pub fn echoing_cgi(self) -> Self {
        self.script(|mut conn| {
            let Cgi { params, stdin } = Cgi::read(&mut conn);
            let lines = params.iter().map(|(name, value)| format!("Param-{name}: {}\n", value.replace('\n', "\\n")));
            let output = [lines.collect::<String>().as_bytes(), b"\n", &stdin].concat();
            conn.send(output.chunks(50_000).flat_map(Cgi::stdout).chain(Cgi::end()).collect::<Vec<_>>());
        })
    }
}

impl Message {
    /// The value of a CGI variable that [`App::echoing_cgi`] echoed.
    #[track_caller]
    pub fn param(&self, name: &str) -> Option<&str> {
        self.header(&format!("Param-{name}"))
    }
}

fn record(kind: u8, content: &[u8]) -> Vec<u8> {
    let [high, low] = u16::try_from(content.len()).unwrap().to_be_bytes();
    [&[1, kind, 0, 1, high, low, 0, 0], content].concat()
}

fn read_stream(conn: &mut Conn, kind: u8, has_padding: &mut bool) -> Vec<u8> {
    let mut stream = Vec::new();
    loop {
        conn.expect([1, kind, 0, 1]);
        let [high, low, padding, 0] = conn.read_bytes(4)[..] else { panic!("a record's reserved byte is set") };
        let length = u16::from_be_bytes([high, low]);
        stream.extend(conn.read_bytes(length.into()));
        *has_padding |= !conn.read_bytes(padding.into()).is_empty();
        if length == 0 {
            return stream;
        }
    }
}
