//! Reads HTTP/1 messages byte for byte. Unlike the harness, this reader accepts malformed and truncated messages, so
//! that they can be compared too.

use std::io::Read;

use crate::harness::Conn;

pub type Lines = Vec<(String, Vec<u8>)>;

pub struct Head {
    pub first_line: Vec<u8>,
    /// The fields, with their names in lower case.
    pub fields: Lines,
}

impl Head {
    pub fn read(conn: &mut Conn) -> Option<Self> {
        Some(Self { first_line: read_line(conn)?, fields: read_fields(conn)? })
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find(|field| field.0 == name).map(|field| &field.1[..])
    }

    /// Reads the body and its trailers, or returns `None` if it is truncated. A body with no framing is read only if
    /// `until_close` is set.
    pub fn read_body(&self, conn: &mut Conn, until_close: bool) -> Option<(Vec<u8>, Lines)> {
        let number = |digits: &[u8], radix| usize::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        if self.get("transfer-encoding").is_some() {
            let mut body = Vec::new();
            while let size @ 1.. = number(&read_line(conn)?, 16)? {
                body.extend(read_bytes(conn, size)?);
                read_line(conn)?;
            }
            return Some((body, read_fields(conn)?));
        }
        let body = match self.get("content-length") {
            Some(length) => read_bytes(conn, number(length, 10)?)?,
            None if until_close => conn.read_to_close(),
            None => Vec::new(),
        };
        Some((body, Vec::new()))
    }
}

pub fn read_bytes(conn: &mut Conn, count: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; count];
    conn.read_exact(&mut bytes).ok().map(|()| bytes)
}

pub fn split_field(line: &[u8]) -> (String, Vec<u8>) {
    let colon = line.iter().position(|&byte| byte == b':').unwrap_or(line.len());
    let value = line.get(colon + 1..).unwrap_or_default();
    (String::from_utf8_lossy(&line[..colon]).to_ascii_lowercase(), value.strip_prefix(b" ").unwrap_or(value).into())
}

/// Returns one part for each field that is not `ignored`, sorted by name. Lines of one name keep their order.
pub fn field_parts(prefix: &str, fields: &Lines, ignored: &[&str]) -> Vec<String> {
    let mut fields: Vec<_> = fields.iter().filter(|field| !ignored.contains(&field.0.as_str())).collect();
    fields.sort_by_key(|field| &field.0);
    let line = |(name, value): &(String, Vec<u8>)| [name.as_bytes(), b": ", value].concat();
    fields.into_iter().map(|field| format!("{prefix}{}", quote(line(field).trim_ascii_end()))).collect()
}

/// Formats bytes as the manual's table shows them. A long text is truncated, and followed by its length.
pub fn quote(bytes: &[u8]) -> String {
    let show = |bytes: &[u8]| {
        let text = bytes.escape_ascii().to_string().replace("\\r\\n", "⏎").replace("\\\"", "\"").replace("\\'", "'");
        text.replace('|', "\\x7c").replace('`', "\\x60")
    };
    match bytes.len() {
        0 => "empty".into(),
        1..=100 => format!("`{}`", show(bytes)),
        length => format!("`{}…` of {length} bytes", show(&bytes[..12])),
    }
}

fn read_line(conn: &mut Conn) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    while !line.ends_with(b"\r\n") {
        line.extend(read_bytes(conn, 1)?);
    }
    line.truncate(line.len() - 2);
    Some(line)
}

fn read_fields(conn: &mut Conn) -> Option<Lines> {
    let mut fields = Vec::new();
    loop {
        match &read_line(conn)?[..] {
            [] => return Some(fields),
            line => fields.push(split_field(line)),
        }
    }
}
