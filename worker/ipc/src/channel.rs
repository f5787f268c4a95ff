//! The socket pair between the master and one worker: framed messages with descriptors, never blocking.
//!
//! A frame is a version byte, a count of descriptors, a 32-bit big-endian length, and that much JSON. Its
//! descriptors travel with its first byte.

#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    marker::PhantomData,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    rc::Rc,
};

use rustix::{
    cmsg_space,
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The most descriptors that the kernel passes in one message (SCM_MAX_FD in unix(7)).
pub const MAX_DESCRIPTORS: usize = 253;

/// Room for one SCM_RIGHTS control message, the only kind that a socket without SO_PASS* options gets.
const CONTROL_SIZE: usize = cmsg_space!(ScmRights(MAX_DESCRIPTORS));
/// The version of the framing. Adding a message or a field does not change it.
const VERSION: u8 = 1;
const HEADER: usize = 6;
const MAX_MESSAGE: usize = 32 << 20;
/// A queue that holds this many bytes takes no more optional messages, so control messages never wait behind many.
const CONGESTED_BYTES: usize = 256 << 10;
/// If a peer lets this many bytes queue up, it has stopped reading, and the channel fails.
const MAX_QUEUED_BYTES: usize = 2 * MAX_MESSAGE;
const MAX_QUEUED_DESCRIPTORS: usize = 32 * MAX_DESCRIPTORS;
const READ_SIZE: usize = 16 << 10;
const NOT_READING: &str = "the other process is not reading its messages";

/// One end of a unix stream socket pair, which sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    socket: OwnedFd,
    output: VecDeque<Frame>,
    queued_bytes: usize,
    queued_descriptors: usize,
    /// Whether a message has found the queue full.
    overflowed: bool,
    input: Vec<u8>,
    /// How much of `input` has been decoded.
    consumed: usize,
    /// One batch for each frame in `input` that announces descriptors.
    arrived: VecDeque<Vec<OwnedFd>>,
    messages: PhantomData<fn(Out) -> In>,
}

/// An encoded message that waits to be sent, with its descriptors.
struct Frame {
    bytes: Vec<u8>,
    sent: usize,
    descriptors: Vec<Rc<OwnedFd>>,
}

/// The unprocessed input and unsent output of a channel, which the master saves across an upgrade.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PendingBytes {
    input: Vec<u8>,
    output: Vec<u8>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// Wraps one end of a socket pair. No method blocks, even if the socket is in blocking mode.
    pub fn new(socket: OwnedFd) -> Self {
        Self::resume(socket, PendingBytes::default())
    }

    /// Restores a channel from the result of [`save`](Self::save).
    pub fn resume(socket: OwnedFd, PendingBytes { input, output }: PendingBytes) -> Self {
        let queued_bytes = output.len();
        let frame = (queued_bytes > 0).then(|| Frame { bytes: output, sent: 0, descriptors: Vec::new() });
        Self {
            socket,
            output: frame.into_iter().collect(),
            queued_bytes,
            queued_descriptors: 0,
            overflowed: false,
            input,
            consumed: 0,
            arrived: VecDeque::new(),
            messages: PhantomData,
        }
    }

    /// Returns the state that [`resume`](Self::resume) needs. Messages in flight lose their descriptors.
    pub fn save(&self) -> PendingBytes {
        let mut output = Vec::new();
        for frame in &self.output {
            let start = output.len();
            output.extend_from_slice(&frame.bytes[frame.sent..]);
            if !frame.descriptors.is_empty() {
                output[start + 1] = 0;
            }
        }
        PendingBytes { input: self.input[self.consumed..].to_vec(), output }
    }

    /// Queues a message with at most [`MAX_DESCRIPTORS`] descriptors, for [`flush`](Self::flush) to write.
    ///
    /// No message is dropped in silence: if the queue overflows, [`receive`](Self::receive) fails from then on.
    pub fn send(&mut self, message: &Out, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        self.send_shared(message, descriptors.into_iter().map(Rc::new).collect())
    }

    /// Queues a message that the peer can do without, unless the peer is behind with its reading.
    pub fn send_optional(&mut self, message: &Out) -> io::Result<()> {
        if self.queued_bytes < CONGESTED_BYTES { self.send(message, Vec::new()) } else { Ok(()) }
    }

    /// Like [`send`](Self::send), but the caller keeps the descriptors until the peer has confirmed them.
    pub fn send_shared(&mut self, message: &Out, descriptors: Vec<Rc<OwnedFd>>) -> io::Result<()> {
        if self.queued_bytes >= MAX_QUEUED_BYTES || self.queued_descriptors + descriptors.len() > MAX_QUEUED_DESCRIPTORS
        {
            self.overflowed = true;
            return Err(io::Error::other(NOT_READING));
        }
        let mut bytes = vec![VERSION, descriptors.len() as u8, 0, 0, 0, 0];
        serde_json::to_writer(&mut bytes, message)?;
        let length = bytes.len() - HEADER;
        if length > MAX_MESSAGE || descriptors.len() > MAX_DESCRIPTORS {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the message is too large"));
        }
        bytes[2..HEADER].copy_from_slice(&(length as u32).to_be_bytes());
        self.queued_bytes += bytes.len();
        self.queued_descriptors += descriptors.len();
        self.output.push_back(Frame { bytes, sent: 0, descriptors });
        Ok(())
    }

    /// Writes what is queued. `WouldBlock` means that some is left, and to call again when the socket is writable.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(frame) = self.output.front_mut() {
            let descriptors: Vec<_> = frame.descriptors.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
            }
            let data = [IoSlice::new(&frame.bytes[frame.sent..])];
            match sendmsg(&self.socket, &data, &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => frame.sent += sent,
                // This user has more descriptors in flight than RLIMIT_NOFILE, and no event tells when that ends.
                // The message goes without its own, just as if the receiver had no room for them.
                Err(Errno::TOOMANYREFS) => frame.bytes[1] = 0,
                Err(Errno::INTR) => continue,
                Err(errno) => return Err(errno.into()),
            }
            self.queued_descriptors -= descriptors.len();
            frame.descriptors.clear();
            if frame.sent == frame.bytes.len() {
                self.queued_bytes -= frame.sent;
                self.output.pop_front();
            }
        }
        Ok(())
    }

    /// Whether [`flush`](Self::flush) has work left.
    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    /// Returns the next message, or `None` once the socket is drained. `UnexpectedEof` means that the peer is gone.
    ///
    /// When either side is short of descriptors, only the first few of a message arrive, or none.
    pub fn receive(&mut self) -> io::Result<Option<(In, Vec<OwnedFd>)>> {
        if self.overflowed {
            return Err(io::Error::other(NOT_READING));
        }
        loop {
            if let Some(message) = self.decode()? {
                return Ok(Some(message));
            }
            match self.read() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Err(ErrorKind::UnexpectedEof.into()),
                outcome => outcome?,
            }
        }
    }

    /// Takes whole frames from the input until one holds a message that this release knows.
    fn decode(&mut self) -> io::Result<Option<(In, Vec<OwnedFd>)>> {
        while let Some((&[version, count, ref length @ ..], rest)) =
            self.input[self.consumed..].split_first_chunk::<HEADER>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if version != VERSION || length > MAX_MESSAGE {
                return Err(io::Error::new(ErrorKind::InvalidData, "a message has an unknown version or is too large"));
            }
            let Some(json) = rest.get(..length) else { break };
            self.consumed += HEADER + length;
            let descriptors = if count == 0 { Vec::new() } else { self.arrived.pop_front().unwrap_or_default() };
            if let Ok(message) = serde_json::from_slice(json) {
                return Ok(Some((message, descriptors)));
            }
        }
        Ok(None)
    }

    fn read(&mut self) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.consumed));
        if self.input.is_empty() {
            self.input = Vec::new();
        }
        let mut buffer = [0; READ_SIZE];
        let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(&self.socket, &mut [IoSliceMut::new(&mut buffer)], &mut control, flags)?;
        // The kernel closes the descriptors that this process has no room for, which may be all of them.
        let descriptors = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => Some(descriptors.collect()),
            _ => received.flags.contains(ReturnFlags::CTRUNC).then(Vec::new),
        };
        let read = received.bytes;
        if read == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.input.extend_from_slice(&buffer[..read]);
        self.arrived.extend(descriptors);
        // A read brings one batch at most, and comes only when at most one frame is unfinished.
        if self.arrived.len() > 2 {
            return Err(io::Error::new(ErrorKind::InvalidData, "descriptors came that no message announces"));
        }
        Ok(())
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
