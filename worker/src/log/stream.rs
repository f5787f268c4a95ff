//! Formats the access log's line for a TCP stream or a UDP flow.

use std::{net::IpAddr, time::Duration};

use conf::{LogFormat, LogPlaceholder, Placeholder, TemplatePart};

use super::{
    escape::{self, Escape},
    timestamp,
};
use crate::{
    message::{Status, address},
    runtime,
};

/// Longer values are cut, so that a line fits one write to a pipe.
const MAX_VALUE: usize = 256;

/// A TCP stream or UDP flow that has ended.
pub struct StreamEntry<'a> {
    /// The name of its `[[stream]]`.
    pub stream: &'a str,
    pub is_udp: bool,
    pub client: IpAddr,
    /// The server name and the certificate's subject from the client's TLS handshake, or empty.
    pub server_name: &'a str,
    pub subject: &'a str,
    /// The backend's address, and the time that it took to reach it.
    pub backend: Option<(&'a str, Duration)>,
    pub status: Status,
    /// One word for why it has ended.
    pub end: &'static str,
    pub received: u64,
    pub sent: u64,
    pub duration: Duration,
}

pub fn write(bytes: &mut Vec<u8>, format: &LogFormat, entry: &StreamEntry) {
    let mut line = Line { bytes, entry, escape: Escape::Text };
    match format {
        LogFormat::Combined => line.combined(),
        LogFormat::Json => line.json(),
        LogFormat::Template(template) => line.template(&template.parts),
    }
    line.put("\n");
}

/// A line that is being written.
struct Line<'a> {
    bytes: &'a mut Vec<u8>,
    entry: &'a StreamEntry<'a>,
    escape: Escape,
}

impl Line<'_> {
    /// Has the fields of a request's line up to the size, so that tools for those lines can read it.
    fn combined(&mut self) {
        use LogPlaceholder::*;
        address::write(self.bytes, self.entry.client);
        self.put(" - - [");
        timestamp::combined(self.bytes, runtime::unix_time());
        self.outcomes(&[("] \"", Protocol), (" ", Site), ("\" ", Status), (" ", BytesSent), (" \"", Upstream)]);
        self.put("\" \"");
        self.value(self.entry.server_name);
        self.outcomes(&[("\" ", BytesReceived), (" ", Duration)]);
        self.put(" ");
        self.put(self.entry.end);
    }

    fn json(&mut self) {
        use LogPlaceholder::*;
        self.escape = Escape::Json;
        self.outcomes(&[(r#"{"time":""#, Time)]);
        self.put(r#"","client_ip":""#);
        address::write(self.bytes, self.entry.client);
        self.put(r#"","host":""#);
        self.value(self.entry.server_name);
        self.outcomes(&[
            (r#"","stream":""#, Site),
            (r#"","protocol":""#, Protocol),
            (r#"","status":"#, Status),
            (r#","bytes_sent":"#, BytesSent),
            (r#","bytes_received":"#, BytesReceived),
            (r#","duration":"#, Duration),
            (r#","upstream":""#, Upstream),
            (r#"","upstream_duration":"#, UpstreamDuration),
        ]);
        self.put(r#","end":""#);
        self.put(self.entry.end);
        self.put("\"}");
    }

    /// A placeholder that only HTTP has a value for is written as an empty one.
    fn template(&mut self, parts: &[TemplatePart]) {
        self.escape = Escape::for_template(parts);
        for part in parts {
            match part {
                TemplatePart::Text(text) => self.put(text),
                TemplatePart::Outcome(placeholder) => self.outcome(placeholder),
                TemplatePart::Request(Placeholder::ClientIp) => address::write(self.bytes, self.entry.client),
                TemplatePart::Request(Placeholder::Scheme) => self.put(if self.entry.is_udp { "udp" } else { "tcp" }),
                TemplatePart::Request(Placeholder::Host) => self.value(self.entry.server_name),
                TemplatePart::Request(Placeholder::ClientSubject) => self.value(self.entry.subject),
                _ => self.value(""),
            }
        }
    }

    fn outcomes(&mut self, fields: &[(&str, LogPlaceholder)]) {
        for (text, placeholder) in fields {
            self.put(text);
            self.outcome(placeholder);
        }
    }

    fn outcome(&mut self, placeholder: &LogPlaceholder) {
        let entry = self.entry;
        match (placeholder, entry.backend) {
            (LogPlaceholder::Time, _) => timestamp::rfc3339(self.bytes, runtime::unix_time()),
            (LogPlaceholder::Status, _) => escape::number(self.bytes, entry.status.0),
            (LogPlaceholder::BytesSent, _) => escape::number(self.bytes, entry.sent),
            (LogPlaceholder::BytesReceived, _) => escape::number(self.bytes, entry.received),
            (LogPlaceholder::Duration, _) => escape::seconds(self.bytes, entry.duration),
            (LogPlaceholder::Protocol, _) => self.put(if entry.is_udp { "UDP" } else { "TCP" }),
            (LogPlaceholder::Site, _) => self.value(entry.stream),
            (LogPlaceholder::Upstream, Some((address, _))) => self.value(address),
            (LogPlaceholder::UpstreamDuration, Some((_, connect))) => escape::seconds(self.bytes, connect),
            (LogPlaceholder::UpstreamDuration | LogPlaceholder::UpstreamStatus, _) => self.escape.no_number(self.bytes),
            _ => self.value(""),
        }
    }

    fn put(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
    }

    fn value(&mut self, value: &str) {
        match value.as_bytes() {
            [] if self.escape != Escape::Json => self.put("-"),
            value => self.escape.write(self.bytes, &value[..value.len().min(MAX_VALUE)]),
        }
    }
}
