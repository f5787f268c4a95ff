//! Recognises a gRPC call, and finds the message boundaries in its body.

use super::{Fields, Method, Name};

/// Whether a request is a gRPC call. gRPC-Web is not, since its body is no stream.
pub fn is_call(method: &Method, fields: &Fields) -> bool {
    const TYPE: &[u8] = b"application/grpc";
    let parts = fields.get(Name::ContentType).and_then(|value| value.split_at_checked(TYPE.len()));
    *method == Method::Post
        && parts.is_some_and(|(start, rest)| start.eq_ignore_ascii_case(TYPE) && matches!(rest, [] | [b'+' | b';', ..]))
}

/// Tracks the messages of a gRPC body. Each has a prefix: a byte that says whether it is compressed, and a 32-bit
/// length.
#[derive(Debug, Default)]
pub struct MessageScanner {
    prefix: [u8; 5],
    filled: u8,
    /// The bytes of the current message that are still to come.
    left: u32,
}

impl MessageScanner {
    /// Scans the next bytes, and returns the length of the longest message that they announce, or `None` if the body is
    /// not gRPC.
    pub fn scan(&mut self, mut bytes: &[u8]) -> Option<u32> {
        let mut longest = 0;
        loop {
            let skipped = bytes.len().min(self.left as usize);
            self.left -= skipped as u32;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return Some(longest) };
            bytes = rest;
            self.prefix[usize::from(self.filled)] = byte;
            self.filled = (self.filled + 1) % 5;
            let [0 | 1, length @ ..] = self.prefix else { return None };
            if self.filled == 0 {
                self.left = u32::from_be_bytes(length);
                longest = longest.max(self.left);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_message_is_found_however_the_body_is_cut() {
        let message = |length: u32| [&[1][..], &length.to_be_bytes(), &vec![0xff; length as usize]].concat();
        let body = [3, 0, 300, 7].map(message).concat();
        for size in 1..=body.len() {
            let mut scanner = MessageScanner::default();
            assert_eq!(body.chunks(size).map(|piece| scanner.scan(piece).unwrap()).max(), Some(300));
            assert_eq!(scanner.scan(b"text"), None);
        }
    }
}
