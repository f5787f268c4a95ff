//! The head of a script's output (RFC 3875 section 6).

use crate::{
    message::{Field, Fields, Name, ReasonPhrase, Refusal, Response, Status, upgrade},
    proto::h1::{
        self, canonical,
        lenient::{self, Sender},
    },
};

/// Parses the head at the start of `output`. Returns it with its length, or `None` if more must be read.
pub fn parse_head(output: &[u8], limit: usize) -> Result<Option<(Response, usize)>, &'static str> {
    let Some((fields, length)) = parse_fields(output, limit)? else { return Ok(None) };
    let status = status(&fields, None).filter(|status| status.0 >= Status::OK);
    Ok(Some((response(status.ok_or("the Status is not from 200 to 999")?, fields)?, length)))
}

/// Parses the fields of a head. Returns them with the head's length, or `None` if more must be read.
pub fn parse_fields(output: &[u8], limit: usize) -> Result<Option<(Fields, usize)>, &'static str> {
    let output = &output[..output.len().min(limit)];
    let usual = canonical::fields(output).map(|(fields, body)| (fields, output.len() - body.len()));
    match if usual.is_some() { usual } else { parse_odd_head(output)? } {
        None if output.len() >= limit => Err(Refusal::HEAD_TOO_LONG.reason),
        parsed => Ok(parsed),
    }
}

/// Returns the status that `line` gives, as in `404 Not Found`, or else the fields. Returns `None` if it is malformed.
pub fn status(fields: &Fields, line: Option<&[u8]>) -> Option<(Status, Option<ReasonPhrase>)> {
    let Some(line) = line.or_else(|| fields.named("Status").next()) else {
        return Some((if fields.has(Name::Location) { Status::FOUND } else { Status::OK }, None));
    };
    let status = Status(lenient::status_code(line)?);
    Some((status, ReasonPhrase::custom(status, &line["200".len()..])))
}

/// Makes a response of a head, without the fields that are not for the client.
pub fn response(
    (status, phrase): (Status, Option<ReasonPhrase>),
    mut fields: Fields,
) -> Result<Response, &'static str> {
    let declared = h1::content_length(&fields).map_err(|refusal| refusal.reason)?;
    upgrade::remove_other_hop_by_hop(status, &mut fields);
    fields.retain(|field| !field.is("Status"));
    Ok(Response { phrase, ..Response::of(status, fields, declared) })
}

/// Parses a head that `canonical` does not take. Some scripts start with a status line, which then stands for a missing
/// `Status`.
#[cold]
fn parse_odd_head(output: &[u8]) -> Result<Option<(Fields, usize)>, &'static str> {
    let mut rest = output;
    let status_line = if output.starts_with(b"HTTP/1.") { lenient::status_line(&mut rest)? } else { None };
    let fields = lenient::fields(&mut rest, Sender::App).map_err(|refusal| match refusal {
        Refusal::TOO_MANY_FIELDS => refusal.reason,
        _ => "the output does not start with a valid head",
    })?;
    let Some(mut fields) = fields else { return Ok(None) };
    if let Some((_, code)) = status_line {
        fields.push_field(Field::new(b"Status", code.to_string().as_bytes()));
    }
    Ok(Some((fields, output.len() - rest.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_given_or_follows_from_a_location() {
        for (head, status) in [
            ("A: b\n\n", 200),
            ("HTTP/1.1 404 No\n\n", 404),
            ("Location: /\r\n\r\n", 302),
            ("status: 201\nLocation: /\n\n", 201),
        ] {
            let (response, length) = parse_head(format!("{head}body").as_bytes(), 100).unwrap().unwrap();
            assert_eq!((response.status.0, length, response.fields.named("Status").count()), (status, head.len(), 0));
        }
    }

    #[test]
    fn an_empty_head_is_seen_when_it_comes_byte_by_byte() {
        let mut scanner = h1::HeadScanner::default();
        assert!(scanner.should_parse(b"\r", 100) && parse_head(b"\r", 100) == Ok(None));
        assert!(scanner.should_parse(b"\r\n", 100));
    }

    #[test]
    fn a_doubtful_head_is_refused() {
        let long = format!("A: {}", "b".repeat(100));
        for head in ["Status: 101\n\n", "Status: 2000\n\n", "Status:\n\n", "Content-Length: -1\n\n", "<html>\n", &long]
        {
            assert!(parse_head(head.as_bytes(), 100).is_err(), "{head}");
        }
    }
}
