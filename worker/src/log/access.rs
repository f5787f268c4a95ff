//! Formats a request's line for the access log.

use std::{sync::LazyLock, time::Duration};

use conf::{LogFormat, LogPlaceholder, Placeholder, TemplatePart};
use ipc::log::CUT;

use super::{
    escape::{self, Escape},
    redact::{redact, redact_userinfo},
    timestamp,
};
use crate::{
    message::{Fields, Name, Request, Status, address, template},
    runtime,
};

/// A request that has ended.
pub struct Entry<'a> {
    pub request: &'a Request,
    /// The site's name, or empty if the request matched no site.
    pub site: &'a str,
    pub status: Status,
    /// Bytes of the request's body.
    pub received: u64,
    /// Bytes of the response's body.
    pub sent: u64,
    pub duration: Duration,
    pub format: &'a LogFormat,
    /// The response's fields that `format` names, if it names any.
    pub response_fields: Option<&'a Fields>,
}

/// The `json` format is a template too.
static JSON: LazyLock<Vec<TemplatePart>> = LazyLock::new(|| {
    use {LogPlaceholder::*, Placeholder::*, TemplatePart::*};
    let fields = [
        (r#"{"time":""#, Outcome(Time)),
        (r#"","client_ip":""#, Request(ClientIp)),
        (r#"","user":""#, Request(User)),
        (r#"","site":""#, Outcome(Site)),
        (r#"","scheme":""#, Request(Scheme)),
        (r#"","host":""#, Request(Host)),
        (r#"","method":""#, Request(Method)),
        (r#"","uri":""#, Request(Uri)),
        (r#"","protocol":""#, Outcome(Protocol)),
        (r#"","status":"#, Outcome(Status)),
        (r#","bytes_sent":"#, Outcome(BytesSent)),
        (r#","bytes_received":"#, Outcome(BytesReceived)),
        (r#","duration":"#, Outcome(Duration)),
        (r#","referer":""#, Request(Header("Referer".into()))),
        (r#"","user_agent":""#, Request(Header("User-Agent".into()))),
        (r#"","request_id":""#, Request(RequestId)),
        (r#"","upstream":""#, Outcome(Upstream)),
        (r#"","upstream_status":"#, Outcome(UpstreamStatus)),
        (r#","upstream_duration":"#, Outcome(UpstreamDuration)),
    ];
    fields.into_iter().flat_map(|(text, value)| [Text(text.into()), value]).chain([Text("}".into())]).collect()
});

/// Appends the line. If it would be longer than `max_length`, its longest values are cut, so that it keeps its form.
pub fn write(bytes: &mut Vec<u8>, max_length: usize, config: &conf::Log, entry: &Entry) {
    let start = bytes.len();
    let mut line = Line { bytes, entry, redacted: &config.redact_query, escape: Escape::Text, max_value: max_length };
    loop {
        match entry.format {
            LogFormat::Combined => line.combined(),
            LogFormat::Json => line.template(&JSON),
            LogFormat::Template(template) => line.template(&template.parts),
        }
        line.bytes.push(b'\n');
        if line.bytes.len() - start <= max_length || line.max_value == 0 {
            return;
        }
        line.bytes.truncate(start);
        line.max_value = line.max_value * 3 / 4;
    }
}

/// An access log line that is being written.
struct Line<'a> {
    bytes: &'a mut Vec<u8>,
    entry: &'a Entry<'a>,
    redacted: &'a [String],
    escape: Escape,
    max_value: usize,
}

impl Line<'_> {
    fn combined(&mut self) {
        let Entry { request, status, sent, .. } = *self.entry;
        address::write(self.bytes, request.client.ip);
        match &request.user {
            None => self.put(" - - ["),
            Some(user) => {
                self.put(" - ");
                self.value_as(Escape::Word, user.as_bytes());
                self.put(" [");
            }
        }
        timestamp::combined(self.bytes, runtime::unix_time());
        self.put("] \"");
        self.value(request.method.as_str().as_bytes());
        self.put(" ");
        self.url(request.uri.as_sent().as_bytes());
        self.put(" ");
        self.put(request.version.as_str());
        self.put("\" ");
        escape::number(self.bytes, status.0);
        self.put(" ");
        escape::number(self.bytes, sent);
        self.put(" \"");
        self.url(request.fields.get(Name::Referer).unwrap_or_default());
        self.put("\" \"");
        self.value(request.fields.get(Name::UserAgent).unwrap_or_default());
        self.put("\"");
    }

    fn template(&mut self, parts: &[TemplatePart]) {
        self.escape = Escape::for_template(parts);
        for part in parts {
            match part {
                TemplatePart::Text(text) => self.put(text),
                TemplatePart::Request(placeholder) => self.of_request(placeholder),
                TemplatePart::Outcome(placeholder) => self.of_outcome(placeholder),
            }
        }
    }

    fn of_request(&mut self, placeholder: &Placeholder) {
        let request = self.entry.request;
        let value = || template::value(placeholder, request, &request.uri);
        match placeholder {
            Placeholder::ClientIp => address::write(self.bytes, request.client.ip),
            Placeholder::Uri => self.url(request.uri.as_sent().as_bytes()),
            Placeholder::Query => self.value(&redact(&value(), true, self.redacted)),
            _ => self.url(&value()),
        }
    }

    fn of_outcome(&mut self, placeholder: &LogPlaceholder) {
        let entry = self.entry;
        let upstream = entry.request.upstream.borrow();
        match placeholder {
            LogPlaceholder::Time => timestamp::rfc3339(self.bytes, runtime::unix_time()),
            LogPlaceholder::Status => escape::number(self.bytes, entry.status.0),
            LogPlaceholder::BytesSent => escape::number(self.bytes, entry.sent),
            LogPlaceholder::BytesReceived => escape::number(self.bytes, entry.received),
            LogPlaceholder::Duration => escape::seconds(self.bytes, entry.duration),
            LogPlaceholder::Protocol => self.put(entry.request.version.as_str()),
            LogPlaceholder::Cache => {
                self.value(entry.request.cache.get().map_or("", |status| status.outcome.name()).as_bytes())
            }
            LogPlaceholder::Site => self.value(entry.site.as_bytes()),
            LogPlaceholder::Upstream => self.value(upstream.as_ref().map_or(b"", |note| note.address.as_bytes())),
            LogPlaceholder::UpstreamStatus => match upstream.as_ref().and_then(|note| note.status) {
                Some(status) => escape::number(self.bytes, status.0),
                None => self.escape.no_number(self.bytes),
            },
            LogPlaceholder::ResponseHeader(name) => {
                let lines = entry.response_fields.into_iter().flat_map(|fields| fields.named(name));
                self.url(&lines.collect::<Vec<_>>().join(&b", "[..]));
            }
            LogPlaceholder::UpstreamDuration => match &*upstream {
                Some(note) => escape::seconds(self.bytes, note.duration),
                None => self.escape.no_number(self.bytes),
            },
        }
    }

    #[inline]
    fn put(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
    }

    /// Writes a value that may be a URL. Its credentials and the secrets in its query are redacted.
    #[inline]
    fn url(&mut self, value: &[u8]) {
        self.value(&redact(&redact_userinfo(value), false, self.redacted));
    }

    #[inline]
    fn value(&mut self, value: &[u8]) {
        self.value_as(self.escape, value);
    }

    #[inline]
    fn value_as(&mut self, escape: Escape, value: &[u8]) {
        if value.is_empty() && escape != Escape::Json {
            return self.put("-");
        }
        escape.write(self.bytes, &value[..value.len().min(self.max_value)]);
        if value.len() > self.max_value {
            self.put(CUT);
        }
    }
}
