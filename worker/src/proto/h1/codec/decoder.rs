//! Decodes the framing of a body. Chunked coding is read strictly: each line ends in CRLF, and a size has digits.

use super::{
    Framing, HeadScanner,
    lenient::{self, Sender},
};
use crate::message::{Fields, Name};

/// The longest chunk line, with its extensions.
const MAX_LINE: usize = 4096;
const MAX_TRAILERS: usize = 64 << 10;

/// The next item that the decoder has found in the input. The caller must consume the given number of bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Decoded {
    /// This many bytes of the body.
    Data(usize),
    /// This many bytes of framing.
    Skip(usize),
    /// More input is needed.
    Incomplete,
    /// The body has ended.
    End,
}

/// Separates the bytes of one HTTP/1 body from their framing.
pub struct Decoder {
    state: State,
    trailers: Option<Box<Fields>>,
}

/// What the body decoder expects next.
enum State {
    /// Bytes left of a body with a length.
    Sized(u64),
    UntilClose,
    ChunkSize,
    /// Bytes left of a chunk, before its CRLF.
    Chunk(u64),
    Trailers(HeadScanner),
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Length(length) => State::Sized(length),
            Framing::Chunked => State::ChunkSize,
            Framing::Close => State::UntilClose,
        };
        Self { state, trailers: None }
    }

    /// Returns the bytes left of the body, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        if let State::Sized(left) = self.state { Some(left) } else { None }
    }

    /// Accounts for `count` bytes of the body that were taken past the decoder.
    pub fn bypass(&mut self, count: usize) {
        if let State::Sized(left) = &mut self.state {
            *left -= count as u64;
        }
    }

    /// Whether the end of the stream is the end of the body.
    pub fn ends_at_close(&self) -> bool {
        matches!(self.state, State::UntilClose)
    }

    /// Whether a chunked body that starts with `input` may be at most `limit` bytes long, as far as `input` shows.
    pub fn may_be_short(mut input: &[u8], limit: u64) -> bool {
        let (mut decoder, mut length) = (Self::new(Framing::Chunked), 0);
        loop {
            match decoder.decode(input) {
                Ok(Decoded::Data(count)) => (input, length) = (&input[count..], length + count as u64),
                Ok(Decoded::Skip(count)) => input = &input[count..],
                Ok(Decoded::End | Decoded::Incomplete) => break,
                Err(_) => return false,
            }
        }
        length + if let State::Chunk(left) = decoder.state { left } else { 0 } <= limit
    }

    pub fn take_trailers(&mut self) -> Option<Fields> {
        self.trailers.take().map(|trailers| *trailers)
    }

    pub fn decode(&mut self, input: &[u8]) -> Result<Decoded, &'static str> {
        match &mut self.state {
            State::Sized(0) => Ok(Decoded::End),
            _ if input.is_empty() => Ok(Decoded::Incomplete),
            State::UntilClose => Ok(Decoded::Data(input.len())),
            State::Chunk(0) => match input {
                [b'\r'] => Ok(Decoded::Incomplete),
                [b'\r', b'\n', ..] => Ok(self.advance(State::ChunkSize, 2)),
                _ => Err("a chunk is longer than its size"),
            },
            State::Sized(left) | State::Chunk(left) => {
                let count = (*left).min(input.len() as u64);
                *left -= count;
                Ok(Decoded::Data(count as usize))
            }
            State::ChunkSize => self.chunk_line(&input[..input.len().min(MAX_LINE)]),
            State::Trailers(_) if input.starts_with(b"\r\n") => Ok(self.advance(State::Sized(0), 2)),
            State::Trailers(scanner) => match scanner.should_parse(input, MAX_TRAILERS) {
                true => self.trailers(&input[..input.len().min(MAX_TRAILERS)]),
                false => Ok(Decoded::Incomplete),
            },
        }
    }

    fn chunk_line(&mut self, input: &[u8]) -> Result<Decoded, &'static str> {
        let Some(line_end) = memchr::memchr(b'\n', input) else {
            return if input.len() < MAX_LINE { Ok(Decoded::Incomplete) } else { Err("a chunk line is too long") };
        };
        let line = input[..line_end].strip_suffix(b"\r").ok_or("a chunk line does not end in CRLF")?;
        let (digits, extensions) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
        let size = str::from_utf8(digits).ok().and_then(|digits| i64::from_str_radix(digits, 16).ok());
        let is_text = |&byte: &u8| byte == b'\t' || !byte.is_ascii_control();
        // Some servers pad the size with spaces.
        let is_valid = matches!(extensions.trim_ascii(), [] | [b';', ..]) && extensions.iter().all(is_text);
        match size.filter(|_| is_valid).ok_or("a chunk size is not valid")? {
            0 => Ok(self.advance(State::Trailers(HeadScanner::default()), line_end + 1)),
            size => Ok(self.advance(State::Chunk(size as u64), line_end + 1)),
        }
    }

    fn trailers(&mut self, input: &[u8]) -> Result<Decoded, &'static str> {
        let mut rest = input;
        // Trailers affect neither framing nor routing, so a client's trailers are parsed as leniently as an app's.
        let Some(mut trailers) = lenient::fields(&mut rest, Sender::App).map_err(|_| "a trailer is not valid")? else {
            return if input.len() < MAX_TRAILERS { Ok(Decoded::Incomplete) } else { Err("the trailers are too long") };
        };
        let length = input.len() - rest.len();
        if !memchr::memchr_iter(b'\n', &input[..length]).all(|line_end| input[..line_end].ends_with(b"\r")) {
            return Err("a trailer line does not end in CRLF");
        }
        trailers.remove_hop_by_hop();
        trailers.remove(Name::Host);
        self.trailers = Some(Box::new(trailers));
        Ok(self.advance(State::Sized(0), length))
    }

    fn advance(&mut self, state: State, skipped: usize) -> Decoded {
        self.state = state;
        Decoded::Skip(skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body, its trailer lines and the bytes that follow it.
    type Parts<'a> = (Vec<u8>, Vec<u8>, &'a [u8]);

    /// Decodes `wire` as if it arrived in steps of `step()` bytes.
    fn decode(wire: &[u8], mut step: impl FnMut() -> usize) -> Result<Parts<'_>, &'static str> {
        let (mut decoder, mut body, mut start, mut end) = (Decoder::new(Framing::Chunked), Vec::new(), 0, 0);
        loop {
            match decoder.decode(&wire[start..end])? {
                Decoded::Data(count) => {
                    body.extend_from_slice(&wire[start..start + count]);
                    start += count;
                }
                Decoded::Skip(count) => start += count,
                Decoded::Incomplete if end == wire.len() => return Err("cut off"),
                Decoded::Incomplete => end = wire.len().min(end + step()),
                Decoded::End => {
                    return Ok((body, decoder.take_trailers().unwrap_or_default().as_lines().into(), &wire[start..]));
                }
            }
        }
    }

    #[test]
    fn chunks_extensions_and_trailers_are_read() {
        let wire = b"03 ;a=\"b\"\r\none\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\nContent-Length: 5\r\n\r\nnext";
        assert_eq!(decode(wire, || 1), Ok((b"one0123456789".into(), b"Sum: 1\r\n".into(), &b"next"[..])));
    }

    #[test]
    fn doubtful_chunk_lines_are_refused() {
        for start in [
            "\r\n",
            "+1\r\nx\r\n",
            "0x1\r\nx\r\n",
            "1 1\r\nx\r\n",
            "1\x0c\r\nx\r\n",
            "1\nx\r\n",
            "1\r\nx\n",
            "1;a\rb\r\nx\r\n",
            "10000000000000001\r\nx\r\n",
            "0\r\n\n",
        ] {
            let wire = format!("{start}0\r\n\r\n");
            assert!(decode(wire.as_bytes(), || 64).is_err_and(|error| error != "cut off"), "{start:?}");
        }
    }

    #[test]
    fn a_stream_gives_the_same_body_however_it_is_split() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces =
            ["2\r\nab\r\n", "2\r\nab\r\n", "1;x\r\n\n\r\n", "0\r\n", "0\r\n", "A: b\r\n", "\r\n", "\r\n", "\n", "1"];
        for _ in 0..20_000 {
            let wire: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let whole = decode(wire.as_bytes(), || 1000);
            assert_eq!(decode(wire.as_bytes(), || random.usize(1..4)).ok(), whole.ok(), "{wire:?}");
        }
    }
}
