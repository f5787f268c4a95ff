//! What a client sees of an answer, and the differences from nginx that the report may announce.

use std::collections::BTreeMap;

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
    location: String,
    headers: BTreeMap<String, String>,
    /// What an app has echoed, by name.
    app: BTreeMap<String, String>,
    /// The body, unless it is the server's own page.
    body: String,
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
            // Turnpike keeps its own errors out of caches, and has a fallback revalidated.
            let is_own = name == "cache-control" && matches!(&**value, "no-store" | "no-cache");
            if !is_own && !IGNORED.split_whitespace().any(|ignored| ignored == name) {
                answer.headers.entry(name).and_modify(|list| *list += &format!(", {value}")).or_insert(value.clone());
            }
        }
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
                .map(|(name, value)| (name.into(), decode(&value.replace("::ffff:", ""))))
                .collect();
            answer.app.retain(|name, _| !name.to_ascii_lowercase().replace('_', "-").ends_with("x-request-id"));
        } else if body.contains("Index of") {
            answer.body = "a listing".into();
        } else if answer.status < 300 || body.starts_with("file ") || body.starts_with("text ") {
            answer.body = body.into();
        }
        answer
    }

    pub fn adds_slash(&self, request: &Request) -> bool {
        self.status == 301 && self.location.split('?').next().unwrap().ends_with('/') && !request.path().ends_with('/')
    }

    /// Whether this is the index page or script of the directory at `path`.
    pub fn is_index_of(&self, path: &str) -> bool {
        let is_script = self.app.get("script").is_some_and(|script| script.contains(path));
        self.status == 200 && (is_script || self.body.starts_with("file ") && !self.body.ends_with(".php"))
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

/// Undoes percent-encoding, and merges the slashes of a path as both servers do before they route.
fn decode(text: &str) -> String {
    let decoded = ["/", ":", "?", "=", "&", "@", "+", ",", ";", "~", "$", " "]
        .iter()
        .fold(text.to_owned(), |text, plain| text.replace(&format!("%{:02X}", plain.as_bytes()[0]), plain));
    decoded.replace("://", ":\0").replace("//", "/").replace(":\0", "://")
}

/// Returns the words by which the report must announce this difference, if it is a deliberate one.
pub fn announcement(
    request: &Request,
    nginx: &Answer,
    ours: &Answer,
    index: Index,
    has_files: bool,
    is_guarded: impl Fn() -> bool,
) -> Option<&'static str> {
    let (path, sent) = (request.path(), nginx.body.strip_prefix("file ").unwrap_or_default());
    let is_script = |answer: &Answer| answer.app.contains_key("script");
    let same_but_headers = Answer { headers: ours.headers.clone(), ..nginx.clone() } == *ours;
    let script = nginx.app.get("script").map_or("", String::as_str);
    let sent_name = sent.split_once("/files/").map_or("", |(_, name)| name);
    Some(match (nginx.status, ours.status) {
        (301, 308) if nginx.location == ours.location && ours.location.starts_with("https:") && !request.is_tls => {
            "HTTPS with 308"
        }
        (301, 404) if path.starts_with("/.well-known/acme-challenge/") => "ACME challenges",
        (301, 308) if nginx.location.contains(&format!("{path}/")) || ours.location.contains(&format!("{path}/")) => {
            "add its slash"
        }
        _ if index == Index::Missing => "has no index",
        (301, _) if index == Index::Unknown && ours.location.is_empty() && ours.body.is_empty() => "has no index",
        (301, _) if nginx.location.contains('*') => "is a wildcard",
        (301, 308)
            if request.host == "unknown.test"
                && !request.is_tls
                && ours.location.starts_with("https://unknown.test/") =>
        {
            "keeps its own name"
        }
        (_, 404) if nginx.body.contains("Welcome to nginx") || nginx.status == 405 && !has_files => "own `html`",
        (300..400, _) if Answer { location: decode(&ours.location.replace("%25", "%")), ..ours.clone() } == *nginx => {
            "is percent-encoded"
        }
        _ if sent_name.replace("/.well-known/", "/").contains("/.")
            || sent.contains(".ph")
            || sent.ends_with(".inc") =>
        {
            "Dot files and PHP source"
        }
        (405, _) | (_, 405) if request.method != "GET" && nginx.app.is_empty() => "other than GET",
        _ if path.contains(".php/") && is_script(ours) && (is_script(nginx) || nginx.status >= 400) => "with PATH_INFO",
        (400.., 400..) if same_but_headers && nginx.body.starts_with("file ") => "the route that failed",
        _ if script.split_once("/files/").is_some_and(|(_, name)| name.contains("/.")) => "a leading dot",
        _ if script.contains("/upload") => "named `upload`",
        (400.., 400..) if same_but_headers && nginx.headers.keys().all(|name| ours.headers.contains_key(name)) => {
            "with errors too"
        }
        (200, 404)
            if sent.ends_with(".html") && !sent.ends_with(path) && (path.contains('.') || path.contains("/.")) =>
        {
            "not the `fallback`"
        }
        (404, 200) if is_script(nginx) && is_script(ours) => "its own status is sent",
        (500, 200 | 404) if nginx.app.is_empty() && path.ends_with('/') => "leaves an empty path",
        (200, 404) if is_script(nginx) && path.ends_with('/') => "an absolute name",
        (404, 200) if ours.app.get("target").is_some_and(|target| target.contains("/index.")) => "no such file",
        (200, 204) if nginx.body.starts_with("GIF") => "not an image",
        (401 | 403, 401) | (302, 302) if nginx.app.is_empty() && ours.headers.contains_key("x-user") => {
            "goes to the client"
        }
        (_, 401 | 403 | 404 | 0) if path.contains(".php/") || is_guarded() => "A guard also covers",
        _ => return None,
    })
}
