//! `Vary`: which of a request's fields select a variant (RFC 9111 section 4.1), in a normal form.

use crate::message::{
    Fields, Name, Request, address,
    coding::{AcceptedCodings, Coding},
};

/// The codings in the order in which a reduced `Accept-Encoding` lists them.
const CODINGS: [Coding; 3] = [Coding::Gzip, Coding::Brotli, Coding::Zstd];

/// Returns the names of the selecting fields, in lower case and sorted.
///
/// An encoded response varies by `Accept-Encoding` even if the app forgets to say so.
pub fn names(response: &Fields) -> Box<[Box<str>]> {
    let implied = response.has(Name::ContentEncoding).then_some(Name::AcceptEncoding.as_str().as_bytes());
    let names = response.list(Name::Vary).chain(implied);
    let mut names: Vec<_> = names.map(|name| String::from_utf8_lossy(name).to_ascii_lowercase().into()).collect();
    names.sort();
    names.dedup();
    names.into()
}

/// Whether no other request can match: `Vary` has `*`, something that is not a name, or the request's own id.
pub fn matches_nothing(response: &Fields) -> bool {
    let is_name = |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    response.list(Name::Vary).any(|name| !is_name(name) || Name::of(name) == Name::XRequestId)
}

/// Appends one line for each of `names`, with the request's value. Two requests match if their lines are equal.
pub fn write_selection(selection: &mut Vec<u8>, names: &[Box<str>], request: &Request) {
    for name in names {
        selection.extend_from_slice(name.as_bytes());
        // An app may take `Accept_Language` for `Accept-Language`.
        let lines = request.fields.iter().filter(|field| field.is_like(name));
        match Name::of(name.as_bytes()) {
            Name::AcceptEncoding => {
                selection.extend_from_slice(b": ");
                write_codings(selection, &request.fields);
            }
            // The app gets these from us, and not from the client.
            Name::XForwardedFor | Name::XRealIp => {
                selection.extend_from_slice(b": ");
                address::write(selection, request.client.ip);
            }
            _ => {
                for (index, field) in lines.enumerate() {
                    selection.extend_from_slice(if index == 0 { b": " } else { b", " });
                    if !field.is(name.as_bytes()) {
                        selection.extend(field.name.iter().chain(b"\r"));
                    }
                    match &**name {
                        "accept-language" => write_languages(selection, field.value),
                        _ => selection.extend_from_slice(field.value),
                    }
                }
            }
        }
        selection.push(b'\n');
    }
}

/// Reduces `Accept-Encoding` to the codings that we know, so that the app chooses among just what the selection holds.
pub fn reduce_codings(fields: &mut Fields) {
    let mut codings = Vec::new();
    write_codings(&mut codings, fields);
    let was_sent = fields.has(Name::AcceptEncoding);
    fields.retain(|field| !field.is_like(Name::AcceptEncoding.as_str()));
    if was_sent {
        fields.push(Name::AcceptEncoding, codings);
    }
}

fn write_codings(text: &mut Vec<u8>, fields: &Fields) {
    let (accepted, start) = (AcceptedCodings::of(fields), text.len());
    for coding in CODINGS.into_iter().filter(|&coding| accepted.best([coding]).is_some()) {
        text.extend_from_slice(if text.len() == start { b"" } else { b", " });
        text.extend_from_slice(coding.token().as_bytes());
    }
    if text.len() == start {
        text.extend_from_slice(b"identity");
    }
}

/// Letter case and spaces mean nothing in language ranges. Their order stays, since most apps take it for a ranking.
fn write_languages(text: &mut Vec<u8>, value: &[u8]) {
    for (index, range) in value.split(|&byte| byte == b',').enumerate() {
        text.extend_from_slice(if index == 0 { b"" } else { b", " });
        text.extend(range.trim_ascii().iter().map(u8::to_ascii_lowercase));
    }
}
