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

/// The extensions for which Turnpike's table has another type than nginx's. It also knows more of them.
const OWN_TYPES: [(&str, &str); 2] = [("js", "text/javascript"), ("xml", "application/xml")];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    /// Zero if the connection was closed with no response.
    pub status: u16,
    location: String,
    headers: BTreeMap<String, String>,
    /// The media type, unless the body is the server's own page.
    media_type: String,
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
                .map(|(name, value)| (name.into(), comparable(name, value)))
                .collect();
            answer.app.retain(|name, _| !name.to_ascii_lowercase().replace('_', "-").ends_with("x-request-id"));
        } else if body.contains("Index of") {
            answer.body = "a listing".into();
        } else if answer.status < 300 || body.starts_with("file ") || body.starts_with("text ") {
            answer.body = body.into();
        }
        if !answer.app.is_empty() || !answer.body.is_empty() && answer.body != "a listing" {
            let media_type = response.header("content-type").unwrap_or_default().split(';').next().unwrap();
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

    /// Takes each deliberate difference in a header out of this answer, if the report announces it, and returns the words
    /// that do. Several can come together, and with any other difference.
    pub fn excuse_headers(&mut self, nginx: &Self, report: &str) -> Vec<&'static str> {
        let mut used = Vec::new();
        let mut announces = |words| {
            report.contains(words) && {
                used.push(words);
                true
            }
        };
        if let Some(value) = nginx.headers.get("keep-alive").filter(|_| announces("no Keep-Alive")) {
            self.headers.insert("keep-alive".into(), value.clone());
        }
        let has_own_coding = self.body.ends_with(".svgz") && !nginx.headers.contains_key("content-encoding");
        if has_own_coding && announces("gzip coding for .svgz") {
            self.headers.remove("content-encoding");
        }
        let extension =
            self.body.strip_prefix("file ").and_then(|file| file.rsplit_once('.')).map_or("", |split| split.1);
        let is_by_table = OWN_TYPES.contains(&(extension, &*self.media_type))
            || nginx.media_type == "application/octet-stream" && !extension.is_empty();
        if self.media_type != nginx.media_type
            && is_by_table
            && self.body == nginx.body
            && announces("Turnpike's media types")
        {
            self.media_type = nginx.media_type.clone();
        }
        used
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
fn decode(text: &str) -> String {
    let decoded = ["/", ":", "?", "=", "&", "@", "+", ",", ";", "~", "$", " "]
        .iter()
        .fold(text.to_owned(), |text, plain| text.replace(&format!("%{:02X}", plain.as_bytes()[0]), plain));
    decoded.replace("://", ":\0").replace("//", "/").replace(":\0", "://")
}

/// One request with its two answers.
pub struct Difference<'a> {
    pub request: &'a Request,
    pub nginx: &'a Answer,
    pub ours: &'a Answer,
    pub index: Index,
}

impl Difference<'_> {
    /// Returns the words by which the report announces this difference, if it is a deliberate one.
    pub fn announcement(&self, report: &str, is_guarded: impl Fn() -> bool) -> Option<&'static str> {
        let kinds = self.in_redirects().into_iter().chain(self.in_files()).chain(self.in_apps());
        let by_guard = || {
            let is_covered = || self.request.path().contains(".php/") || is_guarded();
            (matches!(self.ours.status, 400.. | 0) && is_covered()).then_some("A guard also covers")
        };
        let announced = |words: &&str| report.contains(words);
        kinds.filter_map(|(words, fits)| fits.then_some(words)).find(announced).or_else(|| by_guard().filter(announced))
    }

    fn in_redirects(&self) -> Vec<(&'static str, bool)> {
        let Self { request, nginx, ours, .. } = *self;
        let is_ours = (nginx.status, ours.status) == (301, 308);
        let to_https = is_ours && !request.is_tls && ours.location.starts_with("https:");
        let is_challenge = request.path().starts_with("/.well-known/acme-challenge/");
        let decoded = Answer { location: decode(&ours.location.replace("%25", "%")), ..ours.clone() };
        vec![
            ("HTTPS with 308", to_https && nginx.location == ours.location),
            ("keeps its own name", to_https && ours.location.starts_with("https://unknown.test/")),
            ("is a wildcard", nginx.location.contains('*') && ours.location.contains(&request.host)),
            ("ACME challenges", (nginx.status, ours.status) == (301, 404) && is_challenge),
            ("add its slash", is_ours && nginx.adds_slash(request) && ours.location.contains(&decode(request.path()))),
            ("is percent-encoded", decoded == *nginx),
        ]
    }

    fn in_files(&self) -> Vec<(&'static str, bool)> {
        let Self { request, nginx, ours, index } = *self;
        let (path, statuses) = (request.path(), (nginx.status, ours.status));
        let sent = nginx.body.split_once("/files").map_or("", |(_, name)| name);
        let is_hidden =
            sent.replace("/.well-known/", "/").contains("/.") || sent.contains(".ph") || sent.ends_with(".inc");
        let is_fallback = !sent.is_empty() && !sent.ends_with(path) && path.contains('.');
        let is_same_error = nginx.status >= 400 && Answer { headers: ours.headers.clone(), ..nginx.clone() } == *ours;
        let has_more_headers = Answer { headers: ours.headers.clone(), ..nginx.clone() } == *ours
            && nginx.headers.iter().all(|(name, value)| ours.headers.get(name) == Some(value));
        let refuses_method = request.method != "GET" && nginx.app.is_empty() && matches!(statuses, (405, _) | (_, 405));
        vec![
            ("has no index", index == Index::Missing),
            ("has no index", index == Index::Unknown && ours.location.is_empty() && ours.body.is_empty()),
            ("Dot files and PHP source", is_hidden),
            ("other than GET", refuses_method),
            ("own `html`", ours.status == 404 && (nginx.body.contains("Welcome to nginx") || refuses_method)),
            ("not the `fallback`", statuses == (200, 404) && is_fallback),
            (
                "leaves an empty path",
                matches!(statuses, (500, 200 | 404)) && nginx.app.is_empty() && path.ends_with('/'),
            ),
            (
                "a second time",
                ours.status == 404
                    && path.split(['/', '.']).filter(|name| name.ends_with(char::is_numeric)).count() > 1,
            ),
            ("and of its route too", request.headers.iter().any(|it| it.starts_with("X-Send")) && has_more_headers),
            ("not an image", statuses == (200, 204) && nginx.body.starts_with("GIF")),
            ("the route that failed", is_same_error && !sent.is_empty()),
            ("with errors too", is_same_error && nginx.headers.keys().all(|name| ours.headers.contains_key(name))),
        ]
    }

    fn in_apps(&self) -> Vec<(&'static str, bool)> {
        let Self { request, nginx, ours, .. } = *self;
        let (path, statuses) = (request.path(), (nginx.status, ours.status));
        let script =
            nginx.app.get("script").and_then(|script| script.split_once("/files")).map_or("", |(_, name)| name);
        let (ran, runs) = (!script.is_empty(), ours.app.contains_key("script"));
        let asks_for_index = ours.app.get("target").is_some_and(|target| target.contains("/index."));
        let has_fixed_answer = !ours.location.is_empty() || ours.body.starts_with("text ") || ours.status == 204;
        let is_from_service = nginx.app.is_empty() && ours.headers.contains_key("x-user");
        vec![
            ("with PATH_INFO", path.contains(".php/") && runs && (ran || nginx.status >= 400)),
            (
                "encoded once more",
                ran && runs && ours.app.get("QUERY_STRING").is_some_and(|query| query.contains("%25")),
            ),
            ("tried without the query", statuses == (404, 200) && runs && request.target.contains('?')),
            ("without their final slash", nginx.adds_slash(request) && ours.status == 404),
            ("a leading dot", script.contains("/.")),
            ("named `upload`", script.contains("/upload")),
            ("an absolute name", statuses == (200, 404) && ran && path.ends_with('/')),
            ("its own status is sent", statuses == (404, 200) && ran && runs),
            ("no such file", nginx.status == 404 && path.ends_with('/') && (asks_for_index || has_fixed_answer)),
            ("goes to the client", matches!(statuses, (401 | 403, 401) | (302, 302)) && is_from_service),
        ]
    }
}
