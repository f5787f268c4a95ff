//! Adapters through which rustls reads and writes the socket, and a tracker of record boundaries.

use std::{
    io::{self, IoSlice, Read, Write},
    os::fd::{AsFd, AsRawFd, RawFd},
};

use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, recv, send, sendmsg},
};

use crate::runtime::{Interest, Io};

/// Writes to a socket with one system call. The `bool` sets MSG_MORE, which holds a last short packet back for the
/// bytes that follow.
pub struct SocketWriter(pub RawFd, pub bool);

impl SocketWriter {
    pub fn of(io: &Io) -> Self {
        Self(io.as_fd().as_raw_fd(), false)
    }

    fn flags(&self) -> MsgFlags {
        MsgFlags::from_bits_retain(libc::MSG_NOSIGNAL | if self.1 { libc::MSG_MORE } else { 0 })
    }
}

impl Write for SocketWriter {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        Ok(send(self.0, record, self.flags())?)
    }

    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        match records {
            [record] => self.write(record),
            records => Ok(sendmsg::<()>(self.0, records, &[], self.flags(), None)?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads from a socket straight into the buffer of rustls, which takes 4 KiB at a time.
pub struct SocketReader<'a>(pub &'a Io);

impl Read for SocketReader<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match recv(self.0.as_fd().as_raw_fd(), room, MsgFlags::empty()) {
            Ok(received) => {
                self.0.note_read(received, received < room.len());
                Ok(received)
            }
            Err(error) => {
                if error == Errno::EAGAIN {
                    self.0.clear_ready(Interest::Read);
                }
                Err(error.into())
            }
        }
    }
}

/// Follows the lengths in record headers (RFC 8446 section 5.1), because rustls does not tell whether it holds part
/// of a record. A client that trickles one must not pass for idle.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RecordBoundary {
    /// How many of the five bytes of a header have been seen.
    header: u8,
    /// Within a header, the last two bytes seen. After the header, how many bytes of the record are missing.
    length: u16,
}

impl RecordBoundary {
    pub fn is_between_records(&self) -> bool {
        *self == Self::default()
    }

    /// Wraps `source` so that everything read from it updates this boundary.
    pub fn tracking(&mut self, source: impl Read) -> impl Read {
        TrackingReader(self, source)
    }

    fn pass(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if self.header == 0 && self.length > 0 {
                let count = bytes.len().min(self.length.into());
                self.length -= count as u16;
                bytes = &bytes[count..];
            } else {
                self.length = self.length << 8 | u16::from(*first);
                self.header = (self.header + 1) % 5;
                bytes = rest;
            }
        }
    }
}

/// A reader that passes all that it reads through a `RecordBoundary`.
struct TrackingReader<'a, R>(&'a mut RecordBoundary, R);

impl<R: Read> Read for TrackingReader<'_, R> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.1.read(room).inspect(|&count| self.0.pass(&room[..count]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_records_are_found_however_the_bytes_are_split() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for length in [0, 1, 5, 255, 256, 16_401, 0, 19].repeat(8) {
            bytes.extend([23, 3, 3].into_iter().chain(u16::to_be_bytes(length)));
            bytes.extend((0..length).map(|_| random.u8(..)));
            ends.push(bytes.len());
        }
        for longest in [1, 7, 4096] {
            let (mut boundary, mut at) = (RecordBoundary::default(), 0);
            while at < bytes.len() {
                let end = bytes.len().min(at + random.usize(1..=longest));
                boundary.pass(&bytes[at..end]);
                assert_eq!(boundary.is_between_records(), ends.contains(&end), "at {end}");
                at = end;
            }
        }
    }
}
