//! Escapes values for an access log line.

use std::time::Duration;

use conf::TemplatePart;
use ipc::log::is_unsafe;

use super::timestamp;
use crate::message::scan;

const HEX: &[u8; 16] = b"0123456789ABCDEF";

/// The kind of field that a value is written into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escape {
    /// Quotes, backslashes and all that is not printable ASCII become `\xHH`.
    Text,
    /// Like `Text`, and also escapes spaces and brackets, for a field with no quotes around it.
    Word,
    /// The inside of a JSON string. What is not UTF-8 becomes U+FFFD.
    Json,
}

impl Escape {
    /// Returns `Json` for a template that opens a JSON object, and else `Text`.
    pub fn for_template(parts: &[TemplatePart]) -> Self {
        let opens_object = |text: &str| text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
        if matches!(parts.first(), Some(TemplatePart::Text(text)) if opens_object(text)) {
            Self::Json
        } else {
            Self::Text
        }
    }

    /// Writes what stands for a missing number: `-`, or in JSON `null`, unless the template puts it in a string.
    pub fn no_number(self, line: &mut Vec<u8>) {
        match self {
            Self::Json if line.trim_ascii_end().ends_with(b"\":") => line.extend_from_slice(b"null"),
            Self::Json => {}
            Self::Text | Self::Word => line.push(b'-'),
        }
    }

    #[inline]
    pub fn write(self, line: &mut Vec<u8>, value: &[u8]) {
        let is_special = |lanes| !scan::is_between(lanes, b' ', b'~') | scan::is(lanes, b'"') | scan::is(lanes, b'\\');
        if self != Self::Word && !scan::any(value, is_special) {
            line.extend_from_slice(value);
        } else if self == Self::Json {
            json(line, &String::from_utf8_lossy(value));
        } else {
            self.bytewise(line, value);
        }
    }

    fn bytewise(self, line: &mut Vec<u8>, value: &[u8]) {
        for &byte in value {
            if is_plain(byte) && !(self == Self::Word && b" []".contains(&byte)) {
                line.push(byte);
            } else {
                line.extend_from_slice(&[b'\\', b'x', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
            }
        }
    }
}

fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
}

/// Writes the inside of a JSON string. Escapes more than RFC 8259 requires: also characters that a terminal acts on, or
/// that a reader may take for the end of a line.
fn json(line: &mut Vec<u8>, text: &str) {
    for character in text.chars() {
        match character {
            '"' | '\\' => line.extend_from_slice(&[b'\\', character as u8]),
            _ if is_unsafe(character) => {
                line.extend_from_slice(b"\\u");
                line.extend([12, 8, 4, 0].map(|shift| HEX[character as usize >> shift & 15]));
            }
            _ => line.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

#[inline]
pub fn number(line: &mut Vec<u8>, number: impl itoa::Integer) {
    line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn seconds(line: &mut Vec<u8>, span: Duration) {
    number(line, span.as_secs());
    timestamp::milliseconds(line, span);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_make_a_json_string_and_a_quoted_field() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let value: Vec<u8> = (0..random.usize(..8)).map(|_| random.u8(..)).collect();
            let (mut json, mut text) = (vec![b'"'], Vec::new());
            Escape::Json.write(&mut json, &value);
            json.push(b'"');
            assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), String::from_utf8_lossy(&value));
            Escape::Text.write(&mut text, &value);
            assert!(text.iter().all(|&byte| is_plain(byte) || byte == b'\\'));
        }
    }
}
