//! A range of a file on its way to a socket or a buffer.
//!
//! `sendfile` has no flag that keeps it from waiting for a disk, and neither `mincore` nor `cachestat` answers a user
//! who cannot write the file. So bytes are first read with RWF_NOWAIT, or by the offload pool, and then count as warm
//! for a moment. A file in demand pays for that once in a while, and not for each response.
//!
//! `sendfile` queues references to the file's pages, so a later write changes bytes that wait in the socket. A response
//! therefore ends with a copied tail that is longer than the socket's buffers. When its last byte is read, the
//! references have left the socket, and one more check of the file covers the whole response.

use std::{
    future::poll_fn,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
    time::Duration,
};

use nix::sys::sendfile::sendfile64;
use socket2::SockRef;

use super::{File, file::shrunk, on_disk, warm::WarmRange};
use crate::{
    net,
    runtime::{self, Buffer, Interest, Io, JobError},
    sys::file::{ReadMode, read_at},
};

/// How many bytes are prefetched into the page cache at a time.
const WINDOW: u64 = 512 << 10;
/// Prefetching reads pieces of this size, which fit the CPU's cache.
const SCRATCH: usize = 64 << 10;
/// The most bytes for one call of `sendfile`.
const MAX_SENT: u64 = 2 << 20;

/// A range of an open file. It shrinks from the front as its bytes are consumed.
#[derive(Debug, Clone)]
pub struct Extent {
    pub file: File,
    pub offset: u64,
    pub length: u64,
}

impl Extent {
    /// Splits up to `max` bytes off the front, with no I/O.
    pub fn split_front(&mut self, max: u64) -> Self {
        let front = Self { file: self.file.clone(), offset: self.offset, length: self.length.min(max) };
        self.advance(front.length);
        front
    }

    /// Moves up to `max` bytes to `buffer`, and at least one unless the extent is empty. Dropping the future loses
    /// nothing.
    pub async fn read(&mut self, buffer: &mut Buffer, max: usize) -> Result<usize, ExtentError> {
        let max = self.length.min(max as u64) as usize;
        if max == 0 {
            return Ok(0);
        }
        self.wait_and_verify().await?;
        let count = match (!self.file.is_recently_written()).then(|| self.read_warm(buffer.back(max), max)) {
            Some(Ok(count @ 1..)) => count,
            _ => {
                buffer.shrink();
                let bytes = Box::pin(self.fetch(max)).await?.0;
                buffer.push(&bytes);
                bytes.len()
            }
        };
        runtime::spend(count);
        self.advance(count as u64);
        Ok(count)
    }

    /// Moves up to `max` bytes to the spare capacity of `bytes`, if that needs no wait. Returns their count. If that
    /// is zero, the caller must use `read`.
    pub fn try_read(&mut self, bytes: &mut Vec<u8>, max: usize) -> usize {
        let max = self.length.min(max as u64) as usize;
        let is_ready = self.file.is_verified() && !self.file.is_recently_written();
        let count = if is_ready { self.read_warm(bytes, max).unwrap_or(0) } else { 0 };
        runtime::spend(count);
        self.advance(count as u64);
        count
    }

    /// Sends the extent to a plain socket, waiting at most `timeout` at a time for the peer. Stops early, and leaves
    /// the rest to `read`, if the file was recently written or lies on a file system where even cached bytes may block.
    pub async fn sendfile(&mut self, socket: &Io, timeout: Duration) -> Result<(), ExtentError> {
        let mut warm = self.file.warm().clone();
        while self.length > 0 && self.file.known_local() != Some(false) && !self.file.is_recently_written() {
            // Wait first, since the prefetched pages may be evicted during the wait.
            net::writable(socket, timeout).await?;
            self.wait_and_verify().await?;
            let before_tail =
                if self.file.tail.is_empty() { u64::MAX } else { self.file.tail.start.saturating_sub(self.offset) };
            if before_tail == 0 {
                Box::pin(self.copy_some(socket)).await?;
                continue;
            }
            let count = warm.ahead_of(self.offset).min(self.length).min(before_tail).min(MAX_SENT);
            if count == 0 {
                warm = match self.find_warm() {
                    Some(warm) => warm,
                    None => Box::pin(self.fetch(1)).await?.1,
                };
                continue;
            }
            match self.send_some(socket.as_fd(), count) {
                Err(ExtentError::Socket(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    socket.clear_ready(Interest::Write)
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Reads the whole extent into memory. Blocks, so it is for the offload pool.
    pub fn read_whole(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        self.file.as_std().read_exact_at(&mut bytes, self.offset)?;
        self.file.verify(true)?;
        Ok(bytes)
    }

    /// Waits for the task's budget, and fails if the file no longer holds the expected version.
    async fn wait_and_verify(&self) -> Result<(), ExtentError> {
        poll_fn(|_| runtime::poll_budget()).await;
        if self.file.is_verified() {
            return Ok(());
        }
        let file = self.file.clone();
        Box::pin(on_disk(move || file.verify(false))).await.map_err(ExtentError::File)
    }

    fn send_some(&mut self, socket: BorrowedFd<'_>, count: u64) -> Result<(), ExtentError> {
        let sent = sendfile64(socket, self.file.as_std(), Some(&mut (self.offset as i64)), count as usize)
            .map_err(|errno| sendfile_error(errno.into()))?;
        runtime::spend(sent);
        self.advance(sent as u64);
        if sent == 0 { Err(ExtentError::File(shrunk().into())) } else { Ok(()) }
    }

    /// Copies bytes to the socket. Those that it does not take are read again later, so a slow client holds no buffer.
    async fn copy_some(&mut self, socket: &Io) -> Result<(), ExtentError> {
        let mut buffer = Buffer::default();
        self.clone().read(&mut buffer, SCRATCH).await?;
        match SockRef::from(&socket.as_fd()).send_with_flags(&buffer, libc::MSG_NOSIGNAL) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => socket.clear_ready(Interest::Write),
            sent => self.advance(sent? as u64),
        }
        Ok(())
    }

    /// Whether the next `count` bytes are the last of a response.
    fn ends_response(&self, count: usize) -> bool {
        self.offset + count as u64 == self.file.tail.end
    }

    fn advance(&mut self, count: u64) {
        self.offset += count;
        self.length -= count;
    }

    /// Reads without waiting. Returns 0 if the offload pool must do the read, or if the final check needs a hash.
    fn read_warm(&self, bytes: &mut Vec<u8>, max: usize) -> io::Result<usize> {
        let (max, mode) = match self.file.warm().ahead_of(self.offset) {
            0 => (max, ReadMode::NoWait),
            warm => (warm.min(max as u64) as usize, ReadMode::Blocking),
        };
        let count = read_at(self.file.as_std(), self.offset, bytes, max, mode)?;
        // write(2) moves the file's times before it changes a byte, so a check after the read misses nothing.
        if self.ends_response(count) && !self.file.is_untouched() {
            bytes.truncate(bytes.len() - count);
            return Ok(0);
        }
        Ok(count)
    }

    /// Returns the part of the next window that is in the page cache.
    fn find_warm(&self) -> Option<WarmRange> {
        let shared = self.file.warm().clone();
        if shared.ahead_of(self.offset) > 0 {
            return Some(shared);
        }
        let count = self.prefetch(Buffer::default().back(SCRATCH), ReadMode::NoWait);
        runtime::spend(count as usize);
        (count > 0).then(|| self.note_warm(count))
    }

    /// Reads the next window into the page cache and discards it. Returns the count of bytes up to the first that could
    /// not be read.
    fn prefetch(&self, scratch: &mut Vec<u8>, mode: ReadMode) -> u64 {
        let (mut count, window) = (0, self.length.min(WINDOW));
        while count < window
            && let Ok(read @ 1..) =
                read_at(self.file.as_std(), self.offset + count, scratch, (window - count) as usize, mode)
        {
            count += read as u64;
            scratch.clear();
        }
        count
    }

    fn note_warm(&self, count: u64) -> WarmRange {
        let warm = WarmRange::new(self.offset..self.offset + count);
        self.file.warm().add(&warm);
        warm
    }

    /// Reads from one to `max` bytes in the offload pool, and prefetches the next window if `sendfile` can use it.
    async fn fetch(&self, max: usize) -> Result<(Vec<u8>, WarmRange), ExtentError> {
        let (extent, is_recently_written) = (self.clone(), self.file.is_recently_written());
        let job = move || {
            let mut bytes = Vec::with_capacity(max);
            if read_at(extent.file.as_std(), extent.offset, &mut bytes, max, ReadMode::Blocking)? == 0 {
                return Err(shrunk());
            }
            let warms = !is_recently_written && extent.file.is_local();
            let warmed = warms.then(|| extent.prefetch(&mut Vec::with_capacity(SCRATCH), ReadMode::Blocking));
            extent.file.verify(extent.ends_response(bytes.len()))?;
            Ok((bytes, warmed.unwrap_or(0)))
        };
        let read = runtime::offload(self.file.lane(), job).await.and_then(|read| Ok(read?));
        let (bytes, warmed) = read.map_err(ExtentError::File)?;
        Ok((bytes, self.note_warm(warmed)))
    }
}

/// Which end has failed while an extent was read or sent.
#[derive(Debug)]
pub enum ExtentError {
    File(JobError),

    Socket(io::Error),
    /// The offload pool has no capacity to send the file.
    Overloaded(JobError),
}

impl From<io::Error> for ExtentError {
    fn from(error: io::Error) -> Self {
        Self::Socket(error)
    }
}

/// Tells the errors of sendfile(2) that come from the file system from those of the socket.
pub(super) fn sendfile_error(error: io::Error) -> ExtentError {
    use libc::{EBADMSG, EINVAL, EIO, ENODATA, ENXIO, EREMOTEIO, ESTALE, EUCLEAN};
    match error.raw_os_error() {
        Some(EIO | EBADMSG | EINVAL | ENODATA | ENXIO | EREMOTEIO | ESTALE | EUCLEAN) => {
            ExtentError::File(error.into())
        }
        _ => ExtentError::Socket(error),
    }
}
