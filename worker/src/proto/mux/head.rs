//! Turns a decoded header block into a request, a response or trailers, by RFC 9113 section 8. HTTP/3 has the same
//! rules (RFC 9114 section 4).

use super::{Header, NameClass, Priority, ValueClass};
use crate::{
    message::{Field, Fields, Method, Name, Refusal, RequestHead, Response, Status, Uri, Version},
    proto::h1::{MAX_FIELDS, check_field, content_length, is_token},
};

/// The fields that HTTP/2 and HTTP/3 forbid (section 8.2.2). `TE` is allowed only as `trailers`.
pub const CONNECTION_SPECIFIC: [Name; 6] =
    [Name::Connection, Name::KeepAlive, Name::ProxyConnection, Name::Te, Name::TransferEncoding, Name::Upgrade];

/// How much of a refused target is kept for the log.
const MAX_LOGGED_TARGET: usize = 1024;

/// Why a request is not served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestDefect {
    /// The request violates the protocol's rules, so a reset must follow the response (section 8.1.1).
    Malformed(&'static str),
    Refused(Refusal),
}

/// Collects the fields of one header block, and stores nothing past the size limit. It measures a head by its HTTP/1
/// length, so that all versions accept the same requests.
pub struct HeadBuilder {
    limit: usize,
    size: usize,
    count: usize,
    fields: Fields,
    /// The values of all `cookie` fields, joined into one (section 8.2.3).
    cookie: Vec<u8>,
    method: Option<Method>,
    target: Option<Uri>,
    status: Option<Status>,
    has_scheme: bool,
    has_authority: bool,
    has_regular_field: bool,
    has_padded_value: bool,
    pub priority: Option<Priority>,
    malformed: Option<&'static str>,
    refusal: Option<Refusal>,
}

impl HeadBuilder {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            size: "  HTTP/1.1\r\n\r\n".len(),
            count: 0,
            fields: Fields::default(),
            cookie: Vec::new(),
            method: None,
            target: None,
            status: None,
            has_scheme: false,
            has_authority: false,
            has_regular_field: false,
            has_padded_value: false,
            priority: None,
            malformed: None,
            refusal: None,
        }
    }

    /// Returns roughly how many bytes the builder has stored.
    pub fn size(&self) -> usize {
        self.size.min(self.limit)
    }

    #[inline]
    pub fn push(&mut self, Header { name, mut value, name_class, value_class }: Header<'_>) {
        match value_class {
            ValueClass::Valid => {}
            ValueClass::Padded => (value, self.has_padded_value) = (value.trim_ascii(), true),
            ValueClass::Invalid => return self.push_irregular(name, value),
        }
        match name_class {
            NameClass::Regular(known) => self.push_regular(Field { known, name, value }),
            NameClass::Invalid => self.push_irregular(name, value),
            _ if self.has_regular_field => self.malform("a pseudo-field follows a regular field"),
            NameClass::Method if self.method.is_none() => self.set_method(value),
            NameClass::Path if self.target.is_none() => self.set_target(value),
            NameClass::Scheme if !self.has_scheme => self.has_scheme = true,
            NameClass::Authority if !self.has_authority => {
                self.has_authority = true;
                self.store(Field { known: Name::Host, name: b"Host", value });
            }
            NameClass::Status if self.status.is_none() => self.set_status(value),
            _ => self.malform("a pseudo-field comes twice"),
        }
    }

    /// Returns the request and its defect, if any. A flawed request is only complete enough for the log. The caller must
    /// still run `RequestHead::check`.
    pub fn into_request(mut self, version: Version, ends_stream: bool) -> (RequestHead, Option<RequestDefect>) {
        self.join_cookie();
        let declared = content_length(&self.fields);
        if let Some(reason) = self.request_malformation(declared, ends_stream) {
            self.malform(reason);
        }
        let defect = self.malformed.map(RequestDefect::Malformed).or(self.refusal.map(RequestDefect::Refused));
        let (method, target) = (self.method.unwrap_or_else(|| Method::of("-")), self.target);
        let mut request =
            RequestHead::new(method, version, target.unwrap_or_else(|| Uri::unreadable("-")), self.fields);
        request.length = if ends_stream { Some(0) } else { declared.unwrap_or_default() };
        (request, defect)
    }

    /// Returns the response with its declared length. As in HTTP/1, white space around a value is forgiven.
    pub fn into_response(mut self) -> Result<Response, &'static str> {
        self.check_plain_fields()?;
        let status = self.status.ok_or("the response has no :status")?;
        if status == Status::SWITCHING_PROTOCOLS {
            return Err("HTTP/2 has no status 101");
        }
        let declared = content_length(&self.fields).map_err(|refusal| refusal.reason)?;
        self.fields.remove_hop_by_hop();
        Ok(Response::of(status, self.fields, declared))
    }

    /// Returns the trailers. As in HTTP/1, they cannot affect framing or routing.
    pub fn into_trailers(mut self) -> Result<Fields, &'static str> {
        self.check_plain_fields()?;
        if self.status.is_some() {
            return Err("trailers hold a pseudo-field");
        }
        self.fields.remove_hop_by_hop();
        self.fields.remove(Name::Host);
        Ok(self.fields)
    }

    #[inline]
    fn push_regular(&mut self, field: Field<'_>) {
        self.has_regular_field = true;
        match field.known {
            Name::Cookie if self.cookie.is_empty() => self.push_crumb(b"", field.value),
            Name::Cookie => self.push_crumb(b"; ", field.value),
            Name::Host if self.fields.has(Name::Host) => {
                if !self.fields.get(Name::Host).is_some_and(|host| host.eq_ignore_ascii_case(field.value)) {
                    self.malform("the :authority and the Host differ");
                }
            }
            Name::Te if field.value.eq_ignore_ascii_case(b"trailers") => self.store(field),
            known if known.is_among(&CONNECTION_SPECIFIC) => self.malform("a field is connection-specific"),
            _ => {
                if field.name == b"priority" {
                    self.priority = Some(Priority::parse(field.value));
                }
                self.store(field);
            }
        }
    }

    /// A field that breaks the grammar is kept, dropped or refused as in HTTP/1. Only here is a name refused for upper
    /// case or for a byte that is not ASCII (section 8.2.1).
    #[cold]
    fn push_irregular(&mut self, name: &[u8], value: &[u8]) {
        match check_field(name, value) {
            _ if name.iter().any(u8::is_ascii_uppercase) => self.malform("a field name is not in lower case"),
            _ if !name.is_ascii() => self.malform("a field name is not ASCII"),
            Ok(true) => self.push_regular(Field::new(name, value.trim_ascii())),
            Ok(false) => self.has_regular_field = true,
            Err(refusal) => self.malform(refusal.reason),
        }
    }

    #[inline]
    fn store(&mut self, field: Field<'_>) {
        self.count += 1;
        if self.admit(field.name.len() + field.value.len() + ": \r\n".len()) {
            self.fields.push_field(field);
        }
    }

    fn push_crumb(&mut self, separator: &[u8], crumb: &[u8]) {
        if self.admit(separator.len() + crumb.len()) {
            self.cookie.extend_from_slice(separator);
            self.cookie.extend_from_slice(crumb);
        }
    }

    fn join_cookie(&mut self) {
        if !self.cookie.is_empty() {
            self.count += 1;
            if self.admit("Cookie: \r\n".len()) {
                self.fields.push(Name::Cookie, &self.cookie);
            }
        }
    }

    /// Adds `size` to the head's size, and returns whether the head is still within its limits.
    #[inline]
    fn admit(&mut self, size: usize) -> bool {
        self.size += size;
        let fits = self.size <= self.limit && self.count <= MAX_FIELDS;
        if !fits {
            self.refuse(if self.size > self.limit { Refusal::HEAD_TOO_LONG } else { Refusal::TOO_MANY_FIELDS });
        }
        fits
    }

    fn set_method(&mut self, token: &[u8]) {
        match str::from_utf8(token) {
            Ok(_) if !self.admit(token.len()) => {}
            Ok(text) if is_token(token) => self.method = Some(Method::of(text)),
            _ => self.malform("the :method is not valid"),
        }
    }

    fn set_target(&mut self, target: &[u8]) {
        self.size += target.len();
        let parsed = if self.size > self.limit { Err(Refusal::URL_TOO_LONG) } else { Uri::from_client(target) };
        self.target = Some(parsed.unwrap_or_else(|refusal| {
            // Such a `:path` also makes the request malformed (section 8.3.1).
            if !target.starts_with(b"/") || target.iter().any(u8::is_ascii_whitespace) {
                self.malform(refusal.reason);
            }
            self.refuse(refusal);
            Uri::unreadable(&String::from_utf8_lossy(&target[..target.len().min(MAX_LOGGED_TARGET)]))
        }));
    }

    fn set_status(&mut self, digits: &[u8]) {
        match digits {
            [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9'] => {
                self.status = Some(Status(digits.iter().fold(0, |code, digit| code * 10 + u16::from(digit - b'0'))));
            }
            _ => self.malform("the :status is not valid"),
        }
    }

    /// Returns why the request is malformed, if it is (sections 8.1.1, 8.2.1, 8.3.1 and 8.5).
    fn request_malformation(&mut self, declared: Result<Option<u64>, Refusal>, ends: bool) -> Option<&'static str> {
        if self.status.is_some() {
            return Some("the request has a :status");
        }
        if self.has_padded_value {
            return Some("a field value starts or ends with white space");
        }
        if self.refusal.is_some() {
            // Fields past the size limit are not stored, so in a refused head a missing field proves nothing.
            return None;
        }
        if self.method.as_ref().is_some_and(|method| method.as_str() == "CONNECT") {
            self.refuse(Refusal::NO_FORWARD_PROXY);
            let is_well_formed = self.has_authority && !self.has_scheme && self.target.is_none();
            return (!is_well_formed).then_some("a CONNECT has other pseudo-fields than :authority");
        }
        match declared {
            _ if self.method.is_none() || self.target.is_none() || !self.has_scheme => {
                Some("the request lacks its :method, :path or :scheme")
            }
            _ if !self.fields.has(Name::Host) => Some("the request has neither :authority nor Host"),
            Err(refusal) => Some(refusal.reason),
            Ok(Some(1..)) if ends => Some("the body is shorter than its Content-Length"),
            Ok(_) => None,
        }
    }

    /// The checks that responses and trailers share.
    fn check_plain_fields(&mut self) -> Result<(), &'static str> {
        self.join_cookie();
        if self.method.is_some() || self.target.is_some() || self.has_scheme || self.has_authority {
            self.malform("a pseudo-field of requests stands in a response or in trailers");
        }
        self.malformed.or(self.refusal.map(|refusal| refusal.reason)).map_or(Ok(()), Err)
    }

    #[cold]
    fn malform(&mut self, reason: &'static str) {
        self.malformed.get_or_insert(reason);
    }

    #[cold]
    pub fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }
}
