//! Writes our control stream, which carries SETTINGS and GOAWAY (RFC 9114 section 6.2.1).

use bytes::Bytes;
use quinn_proto::{Dir, StreamId};

use super::{ConnectionError, ErrorCode, Session, response};

pub const NO_CONTROL_STREAM: ConnectionError =
    ErrorCode::CLOSED_CRITICAL_STREAM.because("the client does not take our control stream");

/// The state of our control stream.
#[derive(Default)]
pub struct ControlSender {
    id: Option<StreamId>,
    /// What flow control has held back.
    unsent: Vec<u8>,
    /// A handle to the last write. It is unique once the client has acknowledged that, since quinn then drops its own.
    last_write: Bytes,
}

impl ControlSender {
    /// Opens the stream and sends SETTINGS. The handshake must be complete.
    pub fn open(&mut self, session: &Session) -> Result<(), ConnectionError> {
        let id = session.quic.protocol().streams().open(Dir::Uni).ok_or(NO_CONTROL_STREAM)?;
        _ = session.quic.protocol().send_stream(id).set_priority(i32::MAX);
        self.id = Some(id);
        response::write_settings(&mut self.unsent, session.max_head);
        self.flush(session);
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.id.is_some()
    }

    /// Whether the client has acknowledged all that was written.
    pub fn is_acknowledged(&self) -> bool {
        self.unsent.is_empty() && self.last_write.is_unique()
    }

    pub fn send_goaway(&mut self, session: &Session, first_refused: u64) {
        response::write_goaway(&mut self.unsent, first_refused);
        self.flush(session);
    }

    /// Passes the frames to QUIC, as flow control allows.
    pub fn flush(&mut self, session: &Session) {
        let Some(id) = self.id.filter(|_| !self.unsent.is_empty()) else { return };
        self.last_write = Bytes::copy_from_slice(&self.unsent);
        let written = session.quic.protocol().send_stream(id).write_chunks(&mut [self.last_write.clone()]);
        self.unsent = self.unsent.split_off(written.map_or(0, |written| written.bytes));
    }
}
