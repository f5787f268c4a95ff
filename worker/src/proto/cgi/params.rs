//! The variables of a request (RFC 3875 section 4.1).

use crate::message::{Fields, Name};

/// Name-value pairs, in which each name occurs once.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Params(Vec<(Vec<u8>, Vec<u8>)>);

impl Params {
    /// Makes an `HTTP_*` variable for each field name. Repeated fields are joined.
    pub fn of_fields(fields: &Fields) -> Self {
        let mut params = Self::default();
        for field in fields.iter() {
            let prefix: &[u8] = if field.known == Name::ContentType { b"" } else { b"HTTP_" };
            let letters = field.name.iter().map(|&byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() });
            let value = params.value_of(prefix.iter().copied().chain(letters).collect());
            if !value.is_empty() {
                value.extend_from_slice(if field.known == Name::Cookie { b"; " } else { b", " });
            }
            value.extend_from_slice(field.value);
        }
        params
    }

    pub fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        *self.value_of(name.into()) = value.into();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(name, value)| (&name[..], &value[..]))
    }

    fn value_of(&mut self, name: Vec<u8>) -> &mut Vec<u8> {
        let index = self.0.iter().position(|pair| pair.0 == name).unwrap_or_else(|| {
            self.0.push((name, Vec::new()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}
