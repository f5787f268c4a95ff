//! What a client sees of an answer.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::Request;
use crate::harness::Message;

/// The response headers that each server has its own way with, and which other tests cover.
const IGNORED: &str = "date server connection content-length transfer-encoding content-type etag last-modified \
    accept-ranges vary expires allow www-authenticate location x-request-id";
/// The request headers that Turnpike adds, whatever nginx was told.
const ADDED: [&str; 8] = [
    "via",
    "x-real-ip",
    "x-request-id",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-forwarded-prefix",
    "x-user",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    /// Zero if the connection was closed with no response.
    pub status: u16,
    pub location: String,
    pub headers: BTreeMap<String, String>,
    /// The media type, unless the body is the server's own page.
    pub media_type: String,
    /// What an app has echoed, by name.
    pub app: BTreeMap<String, String>,
    /// The body, unless it is the server's own page.
    pub body: String,
}

/// What nginx has shown of the index of the directory that a request names.
#[derive(Clone, Copy, PartialEq)]
pub enum Index {
    Missing,
    /// nginx has added the slash, and a rule for that URL has kept it from looking.
    Unknown,
    /// There is one, or the request names no directory.
    Irrelevant,
}

impl Answer {
    pub fn of(request: &Request, response: &Message) -> Self {
        let mut answer = Self { status: response.status, ..Self::default() };
        for (name, value) in response.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value)) {
            if !IGNORED.split_whitespace().any(|ignored| ignored == name) {
                answer.headers.entry(name).and_modify(|list| *list += &format!(", {value}")).or_insert(value.clone());
            }
        }
        if let Some(cookie) = answer.headers.get_mut("set-cookie") {
            let parts: BTreeSet<_> = cookie.split(';').map(|part| part.trim().to_ascii_lowercase()).collect();
            *cookie = Vec::from_iter(parts).join("; ");
        }
        // Turnpike keeps its own errors out of caches, and has a fallback revalidated.
        answer.headers.retain(|name, value| name != "cache-control" || !matches!(&**value, "no-store" | "no-cache"));
        if let Some(location) = response.header("location") {
            answer.location = decode(&format!(
                "{}{location}",
                if location.starts_with('/') { request.origin() } else { String::new() }
            ));
        }
        answer.location.truncate(answer.location.trim_end_matches('?').len());
        let body = String::from_utf8_lossy(&response.body);
        if let Some(echo) = body.strip_prefix("app\n") {
            answer.app = echo
                .lines()
                .filter_map(|line| line.split_once(": "))
                .map(|(name, value)| (name.into(), comparable(name, value)))
                .collect();
            answer.app.retain(|name, _| !name.to_ascii_lowercase().replace('_', "-").ends_with("x-request-id"));
        } else if body.contains("Index of") {
            answer.body = "a listing".into();
        } else if answer.status < 300 || body.starts_with("file ") || body.starts_with("text ") {
            answer.body = body.into();
        }
        if !answer.app.is_empty() || !answer.body.is_empty() && answer.body != "a listing" {
            // After `add_header`, nginx sends two types, and browsers take the last.
            let types = response.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("content-type"));
            let media_type = types.map(|(_, value)| value.split(';').next().unwrap()).next_back().unwrap_or_default();
            answer.media_type = media_type.to_ascii_lowercase();
        }
        answer
    }

    pub fn adds_slash(&self, request: &Request) -> bool {
        self.status == 301 && self.location.split('?').next().unwrap().ends_with('/') && !request.path().ends_with('/')
    }

    /// Whether this is the index page or script of the directory at `path`.
    pub fn is_index_of(&self, path: &str) -> bool {
        let is_script = self.app.get("script").is_some_and(|script| script.contains(path));
        self.status == 200
            && (is_script || self.body.starts_with("file ") && self.body.contains(path) && !self.body.ends_with(".php"))
    }

    /// Leaves out what may differ without being a difference in behaviour.
    pub fn align_with(&mut self, nginx: &mut Self, is_balanced: bool) {
        let is_added =
            |name: &str| ADDED.contains(&name.to_ascii_lowercase().replace('_', "-").trim_start_matches("http-"));
        self.app
            .retain(|name, _| nginx.app.contains_key(name) || !is_added(name) && !name.starts_with("x-auth-request"));
        for answer in [self, nginx] {
            answer.headers.retain(|name, _| name != "x-port" || !is_balanced);
        }
    }
}

/// Returns what an app has echoed, without what differs from one run to the next. Only a URL may be spelled in another way.
fn comparable(name: &str, value: &str) -> String {
    let value = value.replace("::ffff:", "");
    match name {
        "x-request-start" | "x-real-port" => {
            value.replace(|each: char| each.is_ascii_digit(), "0")[..value.len().min(4)].into()
        }
        "path info" | "PATH_INFO" | "SCRIPT_NAME" | "SCRIPT_FILENAME" => value.replace("//", "/"),
        _ => decode(&value),
    }
}

/// Undoes percent-encoding, and merges the slashes of a path as both servers do before they route.
pub fn decode(text: &str) -> String {
    let decoded = ["/", ":", "?", "=", "&", "@", "+", ",", ";", "~", "$", " "]
        .iter()
        .fold(text.to_owned(), |text, plain| text.replace(&format!("%{:02X}", plain.as_bytes()[0]), plain));
    decoded.replace("://", ":\0").replace("//", "/").replace(":\0", "://")
}
