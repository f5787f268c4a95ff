//! FastCGI records, which multiplex the streams of a request (FastCGI 1.0 sections 3.3, 3.4 and 5).

use crate::proto::cgi::Params;

pub const MAX_CONTENT: usize = u16::MAX as usize;

const HEADER: usize = 8;
/// The most bytes that the two length prefixes of a name-value pair take.
const LENGTHS: usize = 8;
const VERSION: u8 = 1;
const REQUEST_ID: u8 = 1;

const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;

/// The body of BEGIN_REQUEST: the role FCGI_RESPONDER, without FCGI_KEEP_CONN.
const AS_RESPONDER: [u8; 8] = [0, 1, 0, 0, 0, 0, 0, 0];

/// Whether each pair fits one record. php-fpm cannot read a pair that spans two.
pub fn fits(params: &Params) -> bool {
    params.iter().all(|(name, value)| LENGTHS + name.len() + value.len() <= MAX_CONTENT)
}

/// Writes the BEGIN_REQUEST and PARAMS records. A pair is split only if it is longer than a record.
pub fn write_request(out: &mut Vec<u8>, params: &Params) {
    write_records(out, BEGIN_REQUEST, &AS_RESPONDER);
    let mut content = Vec::new();
    for (name, value) in params.iter() {
        let earlier = content.len();
        for length in [name.len(), value.len()] {
            match length {
                ..0x80 => content.push(length as u8),
                _ => content.extend((length as u32 | 1 << 31).to_be_bytes()),
            }
        }
        content.extend_from_slice(name);
        content.extend_from_slice(value);
        if content.len() > MAX_CONTENT {
            write_records(out, PARAMS, content.drain(..earlier).as_slice());
        }
    }
    write_records(out, PARAMS, &content);
    out.extend(header(PARAMS, 0));
}

/// Returns the header of a STDIN record with up to `MAX_CONTENT` bytes. A length of zero ends the body.
pub fn stdin_header(length: usize) -> [u8; HEADER] {
    header(STDIN, length)
}

fn write_records(out: &mut Vec<u8>, kind: u8, stream: &[u8]) {
    for content in stream.chunks(MAX_CONTENT) {
        out.extend(header(kind, content.len()));
        out.extend_from_slice(content);
    }
}

fn header(kind: u8, length: usize) -> [u8; HEADER] {
    let [high, low] = (length as u16).to_be_bytes();
    [VERSION, kind, 0, REQUEST_ID, high, low, 0, 0]
}

/// The next item that the decoder has found in the input. The caller must consume the given number of bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Decoded {
    Stdout(usize),
    /// A whole STDERR record, so that a message is not split across log lines.
    Stderr(usize),
    Skip(usize),
    End,
    Incomplete,
}

/// Reads a responder's records.
#[derive(Default)]
pub struct Decoder {
    kind: u8,
    /// How much of the current record's content is still to come.
    content: usize,
    padding: usize,
}

impl Decoder {
    pub fn decode(&mut self, input: &[u8]) -> Result<Decoded, &'static str> {
        let take = |left: &mut usize| {
            let count = input.len().min(*left);
            *left -= count;
            count
        };
        Ok(match (self.kind, self.content) {
            (END_REQUEST, _) => match input.get(4) {
                None => Decoded::Incomplete,
                Some(0) => Decoded::End,
                Some(2) => return Err("it says that it is overloaded"),
                Some(_) => return Err("it refuses to be a FastCGI responder"),
            },
            _ if input.is_empty() => Decoded::Incomplete,
            (STDOUT, 1..) => Decoded::Stdout(take(&mut self.content)),
            (_, length @ 1..) if input.len() < length => Decoded::Incomplete,
            (_, 1..) => Decoded::Stderr(take(&mut self.content)),
            _ if self.padding > 0 => Decoded::Skip(take(&mut self.padding)),
            _ => self.begin_record(input)?,
        })
    }

    fn begin_record(&mut self, input: &[u8]) -> Result<Decoded, &'static str> {
        let (kind, content, padding) = match input.first_chunk() {
            None if input[0] == VERSION => return Ok(Decoded::Incomplete),
            Some(&[VERSION, kind @ (STDOUT | STDERR), 0, REQUEST_ID, high, low, padding, _]) => {
                (kind, u16::from_be_bytes([high, low]), padding)
            }
            Some(&[VERSION, END_REQUEST, 0, REQUEST_ID, 0, 8, padding, _]) => (END_REQUEST, 8, padding),
            _ => return Err("the answer is not FastCGI"),
        };
        *self = Self { kind, content: content.into(), padding: padding.into() };
        Ok(Decoded::Skip(HEADER))
    }
}
