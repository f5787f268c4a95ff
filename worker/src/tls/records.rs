//! The TLS record layer of one connection: decrypts what arrives, sends what rustls has encrypted, and counts the memory
//! of both. Nothing here waits.

use std::{
    io::{self, BufRead, Read},
    os::fd::RawFd,
};

use nix::sys::socket::{Shutdown, shutdown};
use rustls::Connection;

use super::wire::{RecordBoundary, SocketWriter};
use crate::runtime::{Buffer, Charge, Io};

/// The minimum size of the input buffer of rustls.
const MIN_BUFFER_SIZE: usize = 4 << 10;
/// The most bytes that rustls encrypts ahead of the socket.
const MAX_UNSENT: usize = 64 << 10;
/// The longest record (RFC 5246 section 6.2.3).
const MAX_RECORD: usize = 18 << 10;
/// After the handshake, a client sends only short messages apart from data, such as key updates.
const MAX_WITHOUT_PLAINTEXT: usize = 4 << 10;

/// The rustls connection of a `TlsSession`, with the state of its records in both directions.
pub struct RecordLayer {
    pub tls: Connection,
    socket: RawFd,
    pub boundary: RecordBoundary,
    /// Whether rustls has enlarged its input buffer.
    is_buffer_large: bool,
    /// The peer's protocol error. It is reported once all earlier plaintext has been read.
    pub failure: Option<Box<rustls::Error>>,
    pub close_state: CloseState,
    /// Counts the encrypted records that the socket has not taken towards the memory limit.
    unsent: Charge,
    partial_record: Charge,
    /// How many bytes have come since the last that gave plaintext.
    without_plaintext: u32,
}

/// How far the sending side of a TLS session has been closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CloseState {
    Open,
    /// The session is open, but will close without a close_notify.
    Abrupt,
    /// The socket is shut down once the last record has been sent.
    Shutting,
    Shut,
}

impl RecordLayer {
    /// `boundary` must have seen what `tls` has read so far.
    pub fn new(io: &Io, tls: Connection, boundary: RecordBoundary) -> Self {
        Self {
            tls,
            socket: SocketWriter::of(io).0,
            boundary,
            is_buffer_large: true,
            failure: None,
            close_state: CloseState::Abrupt,
            unsent: Charge::default(),
            partial_record: Charge::default(),
            without_plaintext: 0,
        }
    }

    pub fn is_readable(&self) -> bool {
        !self.tls.wants_read() || self.failure.is_some()
    }

    pub fn read_records(&mut self, source: impl Read) -> io::Result<usize> {
        self.tls.read_tls(&mut self.boundary.tracking(source))
    }

    /// Decrypts the complete records among those that have been read.
    pub fn decrypt(&mut self) {
        if let Err(failure) = self.tls.process_new_packets() {
            self.failure = Some(Box::new(failure));
            // Try to send the alert. The session has failed either way.
            let _ = self.send(false);
        }
    }

    /// Moves the decrypted bytes to `input`. Returns whether a close_notify has followed them.
    pub fn take_plaintext(&mut self, input: &mut Buffer) -> bool {
        let mut reader = self.tls.reader();
        loop {
            let count = match reader.fill_buf() {
                Ok([]) => return true,
                Ok(bytes) => {
                    input.push(bytes);
                    bytes.len()
                }
                Err(_) => return false,
            };
            reader.consume(count);
        }
    }

    /// Decrypts `arrived` into `input`. Returns whether a close_notify has ended it.
    pub fn decrypt_all(&mut self, mut arrived: &[u8], input: &mut Buffer) -> io::Result<bool> {
        let (received, plaintext) = (arrived.len(), input.len());
        self.is_buffer_large |= arrived.len() > MIN_BUFFER_SIZE || !self.boundary.is_between_records();
        while !arrived.is_empty() && self.failure.is_none() {
            self.read_records(&mut arrived)?;
            self.decrypt();
            if self.take_plaintext(input) {
                return Ok(true);
            }
        }
        self.without_plaintext = if input.len() > plaintext { 0 } else { self.without_plaintext + received as u32 };
        let is_between_records = self.boundary.is_between_records();
        self.partial_record.set(if is_between_records { 0 } else { MAX_RECORD });
        // rustls joins the fragments of a handshake message up to 64 KiB, and a parked connection would keep them.
        let allowed = if is_between_records { MAX_WITHOUT_PLAINTEXT } else { MAX_WITHOUT_PLAINTEXT + MAX_RECORD };
        if self.without_plaintext as usize > allowed && matches!(self.tls, Connection::Server(_)) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it sends TLS records with no data without end"));
        }
        self.shrink_buffer();
        Ok(false)
    }

    /// Shrinks the input buffer of rustls, of which an idle connection would otherwise keep a large one. rustls has no
    /// call for that, and shrinks only as it starts to read. So it is given a reader that would block; an empty one
    /// would mean EOF.
    pub fn shrink_buffer(&mut self) {
        struct WouldBlockReader;
        impl Read for WouldBlockReader {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::WouldBlock.into())
            }
        }
        if self.is_buffer_large && self.boundary.is_between_records() {
            self.is_buffer_large = false;
            let _ = self.tls.read_tls(&mut WouldBlockReader);
        }
    }

    /// Writes the encrypted records with one system call. `more` sets MSG_MORE.
    pub fn send(&mut self, more: bool) -> io::Result<usize> {
        let sent = self.tls.write_tls(&mut SocketWriter(self.socket, more));
        self.unsent.set(if self.tls.wants_write() { MAX_UNSENT } else { 0 });
        let sent = sent?;
        if self.close_state == CloseState::Shutting && !self.tls.wants_write() {
            self.close_state = CloseState::Shut;
            shutdown(self.socket, Shutdown::Write)?;
        }
        Ok(sent)
    }
}
