//! Follows the frames that a client sends, just far enough to tell that a head is on its way. `h2` says nothing of a
//! head until it is whole, and one that trickles in must not outlast `server.header_timeout`.

use super::PREFACE;

/// RFC 9113 sections 4.1, 6.2, 6.6 and 6.10.
const FRAME_HEADER: usize = 9;
const HEADERS: u8 = 1;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// `T` is the time.
pub struct HeadWatch<T> {
    header: [u8; FRAME_HEADER],
    /// How much of the current frame's header has come.
    filled: usize,
    /// What is still to come of its payload, or of the preface.
    to_skip: usize,
    since: Option<T>,
    pushed: bool,
}

impl<T: Copy> HeadWatch<T> {
    pub fn new() -> Self {
        Self { header: [0; FRAME_HEADER], filled: FRAME_HEADER, to_skip: PREFACE.len(), since: None, pushed: false }
    }

    /// When the head began that is not whole yet.
    pub fn open_since(&self) -> Option<T> {
        self.since
    }

    /// Whether a PUSH_PROMISE has begun. No client may send one (section 8.4), but `h2` would wait for its end.
    pub fn has_pushed(&self) -> bool {
        self.pushed
    }

    /// Takes the next bytes of the connection.
    pub fn feed(&mut self, mut bytes: &[u8], now: T) {
        while !bytes.is_empty() {
            if self.filled < FRAME_HEADER {
                let count = bytes.len().min(FRAME_HEADER - self.filled);
                self.header[self.filled..][..count].copy_from_slice(&bytes[..count]);
                (self.filled, bytes) = (self.filled + count, &bytes[count..]);
                if self.filled < FRAME_HEADER {
                    return;
                }
                let [high, middle, low, kind, ..] = self.header;
                self.to_skip = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.pushed |= kind == PUSH_PROMISE;
                if kind == HEADERS {
                    self.since = Some(now);
                }
            }
            let count = bytes.len().min(self.to_skip);
            (self.to_skip, bytes) = (self.to_skip - count, &bytes[count..]);
            if self.to_skip == 0 {
                self.filled = 0;
                if matches!(self.header, [_, _, _, HEADERS | CONTINUATION, flags, ..] if flags & END_HEADERS != 0) {
                    self.since = None;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, length: u16) -> Vec<u8> {
        [&[0][..], &length.to_be_bytes(), &[kind, flags, 0, 0, 0, 1], &vec![HEADERS; length.into()]].concat()
    }

    #[test]
    fn a_head_is_open_from_its_first_frame_to_the_end_of_its_last_however_the_bytes_are_split() {
        let before = [PREFACE, &frame(4, 0, 0), &frame(HEADERS, END_HEADERS, 3), &frame(0, END_HEADERS, 300)].concat();
        let head = [frame(HEADERS, 0, 20), frame(CONTINUATION, 0, 0), frame(CONTINUATION, END_HEADERS, 5)].concat();
        let wire = [&before[..], &head, &frame(0, 0, 2)].concat();
        let open = before.len() + FRAME_HEADER..before.len() + head.len();
        let mut random = fastrand::Rng::with_seed(1);
        for end in before.len()..=wire.len() {
            let mut watch = HeadWatch::new();
            wire[..end].chunks(random.usize(1..40)).for_each(|piece| watch.feed(piece, ()));
            assert_eq!(watch.open_since().is_some(), open.contains(&end), "after {end} bytes");
        }
    }
}
