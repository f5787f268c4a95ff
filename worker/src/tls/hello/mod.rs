//! Finds the server name in a ClientHello (RFC 8446 section 4.1.2, RFC 6066 section 3). It does no I/O.
//!
//! rustls cannot do this job, since it refuses what it would not answer itself, such as TLS 1.0. For a passthrough,
//! only the backend may judge that.

#[cfg(any(test, feature = "codecs-only"))]
pub mod properties;
#[cfg(all(test, not(feature = "codecs-only")))]
mod tests;

use std::{borrow::Cow, fmt};

/// The longest ClientHello. One with post-quantum key shares takes about 2 KiB.
const MAX_MESSAGE: usize = 16 << 10;
/// The most bytes that its records may take, headers included.
pub const MAX_WIRE: usize = 2 * MAX_MESSAGE;

const HANDSHAKE_RECORD: u8 = 22;
const MAJOR_VERSION: u8 = 3;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const ALPN: &[u8] = &[0, 16];
/// The data of an ALPN extension that offers only `acme-tls/1` (RFC 8737 section 3).
const ACME_TLS_ONLY: &[u8] = b"\0\x0b\x0aacme-tls/1";
const HOST_NAME: &[u8] = &[0];

/// What routing needs of a ClientHello.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientHello {
    /// The server name (SNI), in lower case and with no final dot.
    pub server_name: Option<Box<str>>,
    /// Whether a certificate authority asks for the answer to a TLS-ALPN-01 challenge.
    pub is_challenge: bool,
}

/// Why the first bytes of a connection cannot be routed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HelloError {
    NotTls,
    TooLong,
    Malformed,
}

impl fmt::Display for HelloError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotTls => "it does not start with a TLS handshake",
            Self::TooLong => "its ClientHello is longer than 16 KiB",
            Self::Malformed => "its ClientHello is malformed",
        })
    }
}

impl std::error::Error for HelloError {}

/// Parses the start of a connection. Returns `None` if more bytes are needed, and fails as soon as none could help.
pub fn parse(wire: &[u8]) -> Result<Option<ClientHello>, HelloError> {
    let Some(body) = reassemble(&wire[..wire.len().min(MAX_WIRE)])? else {
        return if wire.len() < MAX_WIRE { Ok(None) } else { Err(HelloError::TooLong) };
    };
    read_body(Reader(&body[4..])).map(Some).ok_or(HelloError::Malformed)
}

/// Joins the fragments of the first handshake message, which may span records. The result has the message's header.
fn reassemble(mut wire: &[u8]) -> Result<Option<Cow<'_, [u8]>>, HelloError> {
    let mut message = Cow::Borrowed(&[][..]);
    loop {
        if wire.iter().zip([HANDSHAKE_RECORD, MAJOR_VERSION]).any(|(&byte, expected)| byte != expected) {
            return Err(if message.is_empty() { HelloError::NotTls } else { HelloError::Malformed });
        }
        let Some((&[.., high, low], rest)) = wire.split_first_chunk::<5>() else { return Ok(None) };
        let fragment;
        (fragment, wire) = match usize::from(u16::from_be_bytes([high, low])) {
            0 => return Err(HelloError::Malformed),
            length if length > MAX_MESSAGE => return Err(HelloError::TooLong),
            length => rest.split_at(length.min(rest.len())),
        };
        match message.is_empty() {
            true => message = fragment.into(),
            false => message.to_mut().extend_from_slice(fragment),
        }
        let end = match message[..] {
            [kind, ..] if kind != CLIENT_HELLO => return Err(HelloError::NotTls),
            [_, a, b, c, ..] => 4 + u32::from_be_bytes([0, a, b, c]) as usize,
            _ => continue,
        };
        match message {
            _ if end > MAX_MESSAGE => return Err(HelloError::TooLong),
            _ if message.len() < end => {}
            Cow::Borrowed(bytes) => return Ok(Some(bytes[..end].into())),
            Cow::Owned(mut bytes) => {
                bytes.truncate(end);
                return Ok(Some(bytes.into()));
            }
        }
    }
}

fn read_body(mut body: Reader<'_>) -> Option<ClientHello> {
    // Skip the version and the random, then the session id, the cipher suites and the compression methods.
    body.take(2 + 32)?;
    [1, 2, 1].into_iter().try_for_each(|prefix| body.vector(prefix).map(drop))?;
    // Before TLS 1.3, the list of extensions is optional.
    let mut extensions = if body.0.is_empty() { body } else { body.vector(2)? };
    let (mut server_name, mut is_challenge) = (None, false);
    while !extensions.0.is_empty() {
        let (kind, data) = (extensions.take(2)?, extensions.vector(2)?);
        is_challenge |= kind == ALPN && data.0 == ACME_TLS_ONLY;
        // With two names, the backend might heed the one that did not select it.
        if kind == SERVER_NAME && server_name.replace(read_server_name(data)?).is_some() {
            return None;
        }
    }
    Some(ClientHello { server_name, is_challenge })
}

fn read_server_name(mut extension: Reader<'_>) -> Option<Box<str>> {
    let mut list = extension.vector(2)?;
    let (kind, name) = (list.take(1)?, list.vector(2)?.0);
    let name = name.strip_suffix(b".").unwrap_or(name);
    let is_name = (1..=253).contains(&name.len()) && name.iter().all(u8::is_ascii_graphic);
    let name = str::from_utf8(name).ok().filter(|_| is_name && kind == HOST_NAME && list.0.is_empty())?;
    Some(name.to_ascii_lowercase().into())
}

/// The unread part of a message. Its methods return `None` if it is too short.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Takes a vector whose length stands in its first `prefix` bytes.
    fn vector(&mut self, prefix: usize) -> Option<Self> {
        let length = self.take(prefix)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.take(length).map(Self)
    }
}
