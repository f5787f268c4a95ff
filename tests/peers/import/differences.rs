//! The differences from nginx that the report may announce.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use super::{
    answer::{Answer, Index, decode},
    requests::Request,
};

/// The type of each extension in the table that comes with nginx.
static STOCK_TYPES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let text = fs::read_to_string("/etc/nginx/mime.types").unwrap();
    let entries = text.split([';', '{']).filter_map(|entry| entry.trim().split_once(char::is_whitespace));
    entries.flat_map(|(name, endings)| endings.split_whitespace().map(move |it| (it.into(), name.into()))).collect()
});

impl Answer {
    /// Takes each deliberate difference in one field out of this answer, if the report announces it, and returns the words
    /// that do. Several can come together, and with any other difference.
    pub fn excuse_fields(&mut self, request: &Request, nginx: &Self, report: &str) -> Vec<&'static str> {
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
        let is_by_table = match STOCK_TYPES.get(&extension.to_ascii_lowercase()) {
            Some(stock) if *stock == nginx.media_type => true,
            // The config has taken the type away, so that a browser runs no script from such a file.
            Some(_) if ["html", "xml", "javascript"].iter().any(|kind| self.media_type.ends_with(kind)) => false,
            _ => ["application/octet-stream", "text/plain"].contains(&&*nginx.media_type) && !extension.is_empty(),
        } && !extension.contains('/')
            && (extension != "md" || nginx.media_type != "text/plain");
        if self.media_type != nginx.media_type
            && is_by_table
            && self.body == nginx.body
            && announces("Turnpike's media types")
        {
            self.media_type = nginx.media_type.clone();
        }
        let is_unknown = self.media_type == "application/octet-stream" && nginx.media_type == "text/plain";
        if is_unknown && self.body == nginx.body && announces("A file of unknown type") {
            self.media_type = nginx.media_type.clone();
        }
        let is_fixed = self.app.is_empty() && !self.body.is_empty() && !self.body.starts_with("file ");
        let is_by_default = self.media_type == "text/plain" && nginx.media_type == "application/octet-stream";
        let is_by_path = [".txt", ".css", ".html"].iter().any(|ending| request.path().ends_with(ending));
        if self.media_type != nginx.media_type
            && is_fixed
            && (is_by_default || is_by_path)
            && announces("one media type for all its paths")
        {
            self.media_type = nginx.media_type.clone();
        }
        let in_origin = self.location.strip_prefix(&request.origin()).filter(|path| path.starts_with('/'));
        let path_of = |url: &str| url.splitn(4, '/').nth(3).map(|path| format!("/{path}"));
        if self.location != nginx.location
            && in_origin.is_some_and(|path| path_of(&nginx.location).is_some_and(|own| own == path))
            && announces("keeps the host and port")
        {
            self.location = nginx.location.clone();
        }
        let is_apps_own = nginx.location.starts_with("http://127.0.0.1:") && !nginx.app.is_empty();
        if is_apps_own && self.location.starts_with(&request.origin()) && announces("to its own address") {
            self.location = nginx.location.clone();
        }
        if let Some(range) = nginx.app.get("range").filter(|_| announces("asked for whole responses")) {
            self.app.insert("range".into(), range.clone());
        }
        if let Some(target) = nginx.app.get("target").filter(|target| !target.starts_with('/'))
            && self.app.get("target") == Some(&format!("/{target}"))
            && announces("without a leading slash")
        {
            self.app.insert("target".into(), target.clone());
        }
        if let Some(info) = nginx.app.get("path info").filter(|info| info.contains("%20"))
            && self.app.get("path info") == Some(&info.replace("%20", " "))
            && announces("which is always decoded")
        {
            self.app.insert("path info".into(), info.clone());
        }
        let is_moved =
            |answer: &Self| answer.location.starts_with(&request.origin()) && answer.location.ends_with("elsewhere");
        if self.location != nginx.location && is_moved(self) && is_moved(nginx) && announces("put back into the app's")
        {
            self.location = nginx.location.clone();
        }
        if let Some((own, theirs)) = self.headers.get_mut("set-cookie").zip(nginx.headers.get("set-cookie"))
            && own != theirs
            && theirs.split("; ").all(|part| own.split("; ").any(|it| it.eq_ignore_ascii_case(part)))
            && announces("cookies get these attributes")
        {
            own.clone_from(theirs);
        }
        used
    }
}

/// One request with its two answers.
pub struct Difference<'a> {
    pub request: &'a Request,
    pub nginx: &'a Answer,
    pub ours: &'a Answer,
    pub index: Index,
    /// How often nginx has rewritten the path.
    pub rewrites: usize,
    /// Whether a 405 may come from a `return`, and not only from nginx's handler for files.
    pub config_says_405: bool,
}

impl Difference<'_> {
    /// Returns the words by which the report announces this difference, if it is a deliberate one.
    pub fn announcement(&self, report: &str, is_guarded: impl Fn() -> bool) -> Option<&'static str> {
        if self.opens_refusal() {
            return None;
        }
        let kinds = self.in_redirects().into_iter().chain(self.in_files()).chain(self.in_apps());
        let by_guard = || {
            let is_covered = || self.request.path().contains(".php/") || is_guarded();
            (matches!(self.ours.status, 400.. | 0) && is_covered()).then_some("A guard also covers")
        };
        let announced = |words: &&str| report.contains(words);
        kinds.filter_map(|(words, fits)| fits.then_some(words)).find(announced).or_else(|| by_guard().filter(announced))
    }

    /// Whether nginx has kept the client out, and Turnpike gives it a file or an app. No note can make up for that.
    fn opens_refusal(&self) -> bool {
        let is_refused = match self.nginx.status {
            0 | 401 | 410 => true,
            403 => self.index != Index::Missing,
            405 => self.config_says_405,
            _ => false,
        };
        is_refused && self.nginx.app.is_empty() && (matches!(self.ours.status, 200..300) || !self.ours.app.is_empty())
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
            ("ACME challenges", nginx.status == 301 && !request.is_tls && is_challenge),
            ("add its slash", is_ours && nginx.adds_slash(request) && ours.location.contains(&decode(request.path()))),
            ("unknown hosts get 421", ours.status == 421 && request.host == "unknown.test"),
            ("is percent-encoded", decoded == *nginx),
        ]
    }

    fn in_files(&self) -> Vec<(&'static str, bool)> {
        let Self { request, nginx, ours, index, .. } = *self;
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
            ("leaves an empty path", matches!(statuses, (500, 200 | 404)) && nginx.app.is_empty()),
            ("a second time", ours.status == 404 && (self.rewrites > 1 || repeats_itself(path))),
            (
                "keeps its own index",
                self.rewrites > 1 && [nginx, ours].iter().all(|it| it.body.ends_with("/index.html")),
            ),
            ("and of its route too", request.names_file() && has_more_headers),
            (
                "for an unknown host",
                nginx.body.contains(&request.host) && request.host == "unknown.test" && statuses == (200, 200),
            ),
            ("Turnpike's status page", statuses == (200, 200) && nginx.body.starts_with("Active connections")),
            ("goes round in a circle", statuses == (500, 404)),
            (
                "refuses it if it is missing",
                matches!(statuses, (200..400, 0 | 403 | 404))
                    && !sent.ends_with(path)
                    && nginx.app.get("script").is_none_or(|script| !script.ends_with(path)),
            ),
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
            (
                "where the group is empty",
                ours.app.get("target").is_some_and(|own| own == "/")
                    && nginx.app.get("target") == Some(&request.target),
            ),
            (
                "though no `?`",
                (nginx.status >= 400 || nginx.app.values().any(|it| it.contains(".phpq=")))
                    && runs
                    && request.target.contains('?'),
            ),
            ("a rewrite leads away from", self.rewrites > 0 && path.ends_with('/') && !runs),
            ("tried without the query", statuses == (404, 200) && runs && request.target.contains('?')),
            ("without their final slash", nginx.adds_slash(request) && (ours.status == 404 || runs)),
            ("is tried before the names", path.ends_with('/') && nginx.is_index_of(path) && runs),
            (
                "names a file in an `internal`",
                ours.status == 502 && path.ends_with("/download") && !nginx.body.starts_with("file "),
            ),
            ("a leading dot", script.contains("/.")),
            ("named `upload`", script.contains("/upload")),
            ("an absolute name", matches!(statuses, (200, 404 | 405)) && ran && path.ends_with('/')),
            ("its own status is sent", matches!(statuses, (404 | 500, 200)) && request.names_file()),
            ("its own status is sent", statuses == (404, 200) && ran && runs),
            ("no such file", nginx.status == 404 && path.ends_with('/') && (asks_for_index || has_fixed_answer)),
            ("goes to the client", matches!(statuses, (401 | 403, 401) | (302, 302)) && is_from_service),
        ]
    }
}

/// Whether a path has two versions in it, or one directory's name twice.
fn repeats_itself(path: &str) -> bool {
    let dirs: Vec<_> = path.split('/').filter(|name| name.len() > 2).collect();
    path.split(['/', '.']).filter(|name| name.ends_with(char::is_numeric)).count() > 1
        || dirs.iter().enumerate().any(|(index, name)| dirs[..index].contains(name))
}
