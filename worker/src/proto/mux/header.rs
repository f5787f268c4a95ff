//! A decoded field, with the results of the checks of RFC 9113 section 8.2.1 and RFC 9114 section 4.2.

use crate::message::Name;

/// The bytes of a token (RFC 9110 section 5.6.2) in lower case, as RFC 9113 section 8.2.1 asks.
static IN_NAME: [bool; 256] = byte_set!(|byte| matches!(byte,
    b'a'..=b'z' | b'0'..=b'9' | b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~'));

/// One decoded field or pseudo-field.
#[derive(Debug, Clone, Copy)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub name_class: NameClass,
    pub value_class: ValueClass,
}

/// The result of validating a field name: a regular name, a pseudo-field, or neither.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameClass {
    Regular(Name),
    Authority,
    Method,
    Path,
    Scheme,
    Status,
    /// Neither a token in lower case nor a known pseudo-field.
    Invalid,
}

impl NameClass {
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        match name {
            b":authority" => Self::Authority,
            b":method" => Self::Method,
            b":path" => Self::Path,
            b":scheme" => Self::Scheme,
            b":status" => Self::Status,
            [_, ..] if name.iter().all(|&byte| IN_NAME[usize::from(byte)]) => Self::Regular(Name::of(name)),
            _ => Self::Invalid,
        }
    }
}

/// The result of validating a field value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueClass {
    Valid,
    /// The value starts or ends with white space.
    Padded,
    /// The value holds a control character other than a tab.
    Invalid,
}

impl ValueClass {
    #[inline]
    pub fn of(value: &[u8]) -> Self {
        // The fold has no early exit, so that it is vectorised.
        if value.iter().fold(false, |found, &byte| found | (byte.is_ascii_control() & (byte != b'\t'))) {
            Self::Invalid
        } else if value.trim_ascii().len() < value.len() {
            Self::Padded
        } else {
            Self::Valid
        }
    }
}
