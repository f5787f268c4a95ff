//! The head of a script's output (RFC 3875 section 6).

use httparse::Status::{Complete, Partial};

use crate::http::{Name, Phrase, Response, Status, h1};

/// The response at the start of `output` and the length of its head, or `None` if more must be read.
pub fn parse_head(output: &[u8], limit: usize) -> Result<Option<(Response, usize)>, &'static str> {
    let mut lines = [httparse::EMPTY_HEADER; h1::MAX_FIELDS];
    let (length, mut fields) = match httparse::parse_headers(&output[..output.len().min(limit)], &mut lines) {
        Ok(Complete((length, lines))) => (length, h1::fields(lines)),
        Ok(Partial) if output.len() < limit => return Ok(None),
        Ok(Partial) => return Err("the head is longer than server.max_header_size"),
        Err(httparse::Error::TooManyHeaders) => return Err("the head has more than 256 fields"),
        Err(_) => return Err("the output does not start with a valid head"),
    };
    let (status, phrase) = match fields.named("Status").next() {
        Some(line) => final_status(line).ok_or("the Status is not from 200 to 999")?,
        None if fields.has(Name::Location) => (Status::FOUND, None),
        None => (Status::OK, None),
    };
    let declared = h1::content_length(&fields).map_err(|refusal| refusal.reason)?;
    fields.remove_hop_by_hop();
    fields.retain(|field| !field.is("Status"));
    Ok(Some((Response { status, fields, length: declared, phrase }, length)))
}

fn final_status(line: &[u8]) -> Option<(Status, Option<Phrase>)> {
    let code = line.split(u8::is_ascii_whitespace).next()?;
    let status = Status(http::StatusCode::from_bytes(code).ok()?.as_u16());
    (status >= Status::OK).then(|| (status, Phrase::custom(status, &line[code.len()..])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_given_or_follows_from_a_location() {
        for (head, status) in [("A: b\n\n", 200), ("Location: /\r\n\r\n", 302), ("status: 201\nLocation: /\n\n", 201)] {
            let (response, length) = parse_head(format!("{head}body").as_bytes(), 100).unwrap().unwrap();
            assert_eq!((response.status.0, length, response.fields.named("Status").count()), (status, head.len(), 0));
        }
    }

    #[test]
    fn an_empty_head_is_seen_when_it_comes_byte_by_byte() {
        let mut scanner = h1::HeadScanner::default();
        assert!(scanner.is_due(b"\r", 100) && parse_head(b"\r", 100) == Ok(None));
        assert!(scanner.is_due(b"\r\n", 100));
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
