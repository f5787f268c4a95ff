//! What a line of the error log is about. A line about a request names it, and goes to its route's `error_log`.

use std::{fmt::Write, net::IpAddr};

use conf::{Config, Site};
use ipc::log::CUT;

use super::redact::redact_userinfo;
use crate::message::{Request, trace};

/// The most bytes that the path takes in a line, and that each other value does.
const MAX_PATH: usize = 512;
const MAX_VALUE: usize = 200;

/// The thing that a line of the error log is about. `()` stands for the server as a whole.
pub trait Subject {
    /// Returns the line's destination as an index into `Log::targets`, or `None` if its log is off.
    fn error_log(&self, config: &Config) -> Option<usize>;

    /// Returns the text that ends the line.
    fn label(&self) -> String;
}

impl Subject for () {
    fn error_log(&self, config: &Config) -> Option<usize> {
        Some(config.log.error)
    }

    fn label(&self) -> String {
        String::new()
    }
}

impl Subject for Request {
    fn error_log(&self, config: &Config) -> Option<usize> {
        let own = self.route.map(|route| &route.settings).or(self.site.map(|site| &site.settings));
        own.unwrap_or(&config.defaults).error_log
    }

    /// No value has a space in it and the client comes last, so that nothing in a request can pose as another value.
    fn label(&self) -> String {
        let mut label = String::new();
        let mut add = |key: &str, value: &[u8], max_length| {
            label += key;
            push_word(&mut label, value, max_length);
        };
        add(", for ", self.method.as_str().as_bytes(), MAX_VALUE);
        // A refused target may be a whole URL. Its credentials are masked before the cut, which could drop their `@`.
        add(" ", &redact_userinfo(self.uri.path().as_bytes()), MAX_PATH);
        add(" request_id=", self.id(), MAX_VALUE);
        if let Some(id) = trace::id(&self.fields) {
            add(" trace_id=", id, MAX_VALUE);
        }
        add(" site=", self.site.map_or("", |site| &site.name).as_bytes(), MAX_VALUE);
        add(" host=", self.host().as_bytes(), MAX_VALUE);
        add(" client=", self.client.ip.to_string().as_bytes(), MAX_VALUE);
        label
    }
}

/// A client of a TCP or UDP stream.
#[derive(Clone, Copy)]
pub struct StreamClient {
    pub stream: &'static Site,
    pub ip: IpAddr,
}

impl Subject for StreamClient {
    fn error_log(&self, _: &Config) -> Option<usize> {
        self.stream.settings.error_log
    }

    fn label(&self) -> String {
        let mut label = ", for stream=".to_owned();
        push_word(&mut label, self.stream.name.as_bytes(), MAX_VALUE);
        format!("{label} client={}", self.ip)
    }
}

/// A copy of what the error log needs of a request, for work that outlives it.
pub struct SavedSubject {
    error_log: Option<usize>,
    label: String,
}

impl SavedSubject {
    pub fn new(subject: &impl Subject, config: &Config) -> Self {
        Self { error_log: subject.error_log(config), label: subject.label() }
    }
}

impl Subject for SavedSubject {
    fn error_log(&self, _: &Config) -> Option<usize> {
        self.error_log
    }

    fn label(&self) -> String {
        self.label.clone()
    }
}

impl<S: Subject> Subject for Option<&S> {
    fn error_log(&self, config: &Config) -> Option<usize> {
        self.map_or_else(|| ().error_log(config), |subject| subject.error_log(config))
    }

    fn label(&self) -> String {
        self.map(S::label).unwrap_or_default()
    }
}

/// Appends `value` as printable ASCII with no spaces, or `-` if it is empty.
fn push_word(line: &mut String, value: &[u8], max_length: usize) {
    let end = line.len() + max_length;
    if value.is_empty() {
        line.push('-');
    }
    for &byte in value {
        match byte {
            _ if line.len() >= end => return line.push_str(CUT),
            b'!'..=b'~' if byte != b'\\' => line.push(byte.into()),
            _ => _ = write!(line, "\\x{byte:02X}"),
        }
    }
}
