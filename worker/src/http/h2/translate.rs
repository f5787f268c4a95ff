//! Turns the heads of the `h2` crate into ours, and back.
//!
//! `h2` has already refused connection-specific fields, wrong pseudo-fields, control characters, and a
//! `content-length` that is not one number. It also holds the body to that number.

use std::borrow::Cow;

use http::{
    HeaderMap, HeaderName, HeaderValue, header,
    uri::{PathAndQuery, Scheme},
};
use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::recent;
use crate::http::{
    Field, Fields, Method, Name, Refusal, Request, Response, Status, Uri, Version,
    date::Date,
    h1::{MAX_FIELDS, content_length},
};

/// What HTTP/1 clients may send raw in a target, but `h2` can only carry escaped.
const UNSENDABLE: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// Why a request is not served.
pub enum Flaw {
    /// It breaks the rules of HTTP/2, so a reset must follow the answer (section 8.1.1).
    Malformed(&'static str),
    Refused(Refusal),
}

/// The request, or with a flaw, what the log can show of it. `ended` says that no body follows.
pub fn read_request(head: &http::request::Parts, ended: bool, limit: usize) -> (Request, Option<Flaw>) {
    let target = head.uri.path_and_query().map_or("", PathAndQuery::as_str);
    let (uri, readable) = match Uri::parse(target) {
        Ok(uri) => (uri, Ok(())),
        Err(refusal) => (Uri::unreadable(target), Err(refusal)),
    };
    let mut request = Request::new(Method::of(head.method.as_str()), Version::Http2, uri, request_fields(head));
    let verdict = check(head, &request, limit).and(readable).and_then(|()| {
        request.length = if ended { Some(0) } else { content_length(&request.fields)? };
        request.check()
    });
    let flaw = malformation(&request.fields).map(Flaw::Malformed).or(verdict.err().map(Flaw::Refused));
    (request, flaw)
}

fn request_fields(head: &http::request::Parts) -> Fields {
    let mut fields = Fields::default();
    let authority = head.uri.authority().map(|authority| authority.as_str().as_bytes());
    if let Some(authority) = authority {
        fields.push(Name::Host, authority);
    }
    for field in head.headers.iter().map(field) {
        match field.known {
            Name::Host if authority.is_some_and(|authority| authority.eq_ignore_ascii_case(field.value)) => {}
            Name::Cookie if fields.has(Name::Cookie) => {}
            // Section 8.2.3.
            Name::Cookie => fields.push_with(Name::Cookie, |line| {
                for (index, crumb) in head.headers.get_all(header::COOKIE).iter().enumerate() {
                    line.extend_from_slice(if index == 0 { b"" } else { b"; " });
                    line.extend_from_slice(crumb.as_bytes());
                }
            }),
            _ => fields.push_field(field),
        }
    }
    fields
}

/// Sections 8.2.1 and 8.3.1.
fn malformation(fields: &Fields) -> Option<&'static str> {
    match fields.all(Name::Host).count() {
        0 => Some("the request has neither :authority nor Host"),
        2.. => Some("the :authority and the Host differ"),
        1 => (fields.iter().any(|field| field.value.trim_ascii().len() < field.value.len()))
            .then_some("a field value starts or ends with white space"),
    }
}

/// The limits are counted on the head as HTTP/1 would spell it, so that both versions take the same requests.
fn check(head: &http::request::Parts, request: &Request, limit: usize) -> Result<(), Refusal> {
    let first_line = request.method.as_str().len() + request.uri.as_sent().len() + "  HTTP/1.1\r\n".len();
    if head.method == http::Method::CONNECT {
        Err(Refusal::NO_FORWARD_PROXY)
    } else if first_line > limit {
        Err(Refusal::URL_TOO_LONG)
    } else if first_line + request.fields.as_lines().len() + "\r\n".len() > limit {
        Err(Refusal::HEAD_TOO_LONG)
    } else if request.fields.iter().count() > MAX_FIELDS {
        Err(Refusal::TOO_MANY_FIELDS)
    } else {
        Ok(())
    }
}

/// `ended` says that nothing follows the head, and `to_head` that it answers a HEAD request.
pub fn read_response(head: &http::response::Parts, ended: bool, to_head: bool) -> Response {
    let status = Status(head.status.as_u16());
    let mut fields: Fields = head.headers.iter().map(field).collect();
    let declared = content_length(&fields).unwrap_or_default();
    fields.remove_hop_by_hop();
    let length = match ended {
        _ if to_head || !status.allows_body() => declared,
        true => Some(0),
        // A length of zero would end the response at its head, before any trailers.
        false => declared.filter(|&length| length > 0),
    };
    Response::of(status, fields, length)
}

/// As in HTTP/1, trailers can neither frame nor route.
pub fn read_trailers(trailers: &HeaderMap) -> Fields {
    let mut fields: Fields = trailers.iter().map(field).collect();
    fields.remove_hop_by_hop();
    fields.remove(Name::Host);
    fields
}

/// `fields` holds the Host. `length` is the one to declare, if any.
pub fn write_request(
    method: &Method,
    https: bool,
    target: &str,
    fields: &Fields,
    length: Option<u64>,
) -> Result<http::Request<()>, http::Error> {
    let path = PathAndQuery::try_from(target)
        .or_else(|_| PathAndQuery::try_from(&*Cow::from(utf8_percent_encode(target, UNSENDABLE))))?;
    let uri = http::Uri::builder()
        .scheme(if https { Scheme::HTTPS } else { Scheme::HTTP })
        .authority(fields.get(Name::Host).unwrap_or_default())
        .path_and_query(path);
    let mut request = http::Request::builder().method(method.as_str()).uri(uri.build()?).body(())?;
    let headers = request.headers_mut();
    *headers = header_map(fields)?;
    // gRPC servers take its absence for a proxy that would drop their trailers.
    headers.try_insert(header::TE, HeaderValue::from_static("trailers"))?;
    if let Some(length) = length {
        headers.try_insert(header::CONTENT_LENGTH, length.into())?;
    }
    Ok(request)
}

pub fn write_response(response: &Response, date: &Date) -> Result<http::Response<()>, http::Error> {
    let Response { status, fields, length, .. } = response;
    let date = (!fields.has(Name::Date) && !status.is_interim()).then_some(*date);
    // gRPC reads such a head as trailers, and would hand a length to its caller as metadata.
    let is_trailers_only = *length == Some(0) && fields.named("grpc-status").next().is_some();
    let length = length.filter(|_| status.allows_body() && !is_trailers_only);
    let mut head = http::Response::new(());
    *head.status_mut() = status.0.try_into()?;
    *head.headers_mut() = recent::head((fields.as_lines(), date, length), || {
        let mut headers = header_map(fields)?;
        if let Some(date) = &date {
            append(&mut headers, Field::new(b"date", date))?;
        }
        if let Some(length) = length {
            headers.try_insert(header::CONTENT_LENGTH, length.into())?;
        }
        Ok(headers)
    })?;
    Ok(head)
}

/// Leaves out the fields that HTTP/2 forbids (section 8.2.2) or carries in another way, and has room for two more.
pub fn header_map(fields: &Fields) -> Result<HeaderMap, http::Error> {
    use Name::*;
    let mut headers = HeaderMap::try_with_capacity(fields.iter().count() + 2)?;
    for field @ Field { known, .. } in fields.iter() {
        let forbidden = matches!(known, Connection | KeepAlive | ProxyConnection | Te | TransferEncoding | Upgrade);
        if !forbidden && !matches!(known, Host | ContentLength) {
            append(&mut headers, field)?;
        }
    }
    Ok(headers)
}

fn append(headers: &mut HeaderMap, field: Field<'_>) -> Result<(), http::Error> {
    let (name, value) = recent::field(Field { value: field.value.trim_ascii(), ..field })?;
    headers.try_append(name, value)?;
    Ok(())
}

fn field<'a>((name, value): (&'a HeaderName, &'a HeaderValue)) -> Field<'a> {
    Field::new(name.as_str().as_bytes(), value.as_bytes())
}
