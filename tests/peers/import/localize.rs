//! Rewrites an nginx config so that its files lie in a test's directory, and its upstreams are the test's apps.

use std::{fs, path::Path};

use ::import::{Lexer, Token};

use super::apps::Protocol;
use crate::harness::Setup;

/// What the rig sets itself, and what would make the answers depend on time or on another nginx release.
const DROPPED: &str = "user pid daemon worker_processes load_module error_log access_log resolver ssl_dhparam \
    ssl_trusted_certificate ssl_stapling ssl_ciphers ssl_protocols ssl http2 http3 zone aio limit_req proxy_cache_path \
    fastcgi_cache_path proxy_cache fastcgi_cache fastcgi_keep_conn client_body_temp_path proxy_temp_path \
    fastcgi_temp_path scgi_temp_path uwsgi_temp_path uwsgi_cache_path uwsgi_cache";

/// One directive, or the `}` of a block. `end` is `;`, `{` or `}`.
pub struct Line {
    pub words: Vec<String>,
    pub end: char,
}

pub struct Config {
    pub lines: Vec<Line>,
    /// The port of each upstream, and what it speaks.
    pub apps: Vec<(u16, Protocol)>,
    /// The addresses that `apps` stand for.
    originals: Vec<String>,
}

impl Config {
    pub fn new(text: &str, includes: &Path, setup: &Setup) -> Self {
        let mut lines = lines(text, includes);
        lines.retain(|line| !DROPPED.split_whitespace().any(|name| line.is(name)));
        let mut config = Self { lines: Vec::new(), apps: Vec::new(), originals: Vec::new() };
        let args =
            |name| lines.iter().filter(|line| line.is(name)).map(|line| line.words[1].clone()).collect::<Vec<_>>();
        let (upstreams, scripted, wsgi) = (args("upstream"), args("fastcgi_pass"), args("uwsgi_pass"));
        let mut protocol = Protocol::Http;
        for mut line in lines {
            let (name, words) = (line.words.first().cloned().unwrap_or_default(), &mut line.words);
            match &*name {
                "upstream" if scripted.contains(&words[1]) => protocol = Protocol::FastCgi,
                "upstream" if wsgi.contains(&words[1]) => protocol = Protocol::Uwsgi,
                "upstream" => protocol = Protocol::Http,
                "server" if line.end == ';' => {
                    words[1] = config.app(&words[1], protocol);
                    words.retain(|word| word != "resolve");
                }
                "fastcgi_pass" if !upstreams.contains(&words[1]) => words[1] = config.app(&words[1], Protocol::FastCgi),
                "uwsgi_pass" if !upstreams.contains(&words[1]) => words[1] = config.app(&words[1], Protocol::Uwsgi),
                "ssl_certificate" => words[1] = setup.fill("$DIR/site.crt"),
                "ssl_certificate_key" => words[1] = setup.fill("$DIR/site.key"),
                "auth_basic_user_file" => words[1] = setup.fill("$DIR/htpasswd"),
                "listen" => words.retain(|word| word != "http2" && word != "spdy"),
                "root" | "alias" if !words[1].starts_with('$') => words[1] = in_dir(setup, &words[1]),
                "set" if ["/var/", "/srv/", "/home/"].iter().any(|dir| words[2].starts_with(dir)) => {
                    words[2] = in_dir(setup, &words[2])
                }
                "fastcgi_param" if words[1] == "SCRIPT_FILENAME" && words[2].starts_with('/') => {
                    words[2] = in_dir(setup, &words[2])
                }
                "if" if words.len() == 3 && words[2].starts_with('/') => words[2] = in_dir(setup, &words[2]),
                // Besides `proxy_pass`, a variable or an entry of a `map` may hold an upstream.
                _ if name == "proxy_pass" || name == "set" || name == "default" || name.starts_with('~') => {
                    words.last_mut().into_iter().for_each(|url| *url = config.url(url, &upstreams));
                }
                _ => {}
            }
            config.lines.push(line);
        }
        config
    }

    /// Returns the words of each directive with this name, without the name.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [String]> {
        self.lines.iter().filter(move |line| line.is(name)).map(|line| &line.words[1..])
    }

    /// Returns a whole config for nginx.
    pub fn text(&self, setup: &Setup) -> String {
        let temp =
            ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map(|name| format!("{name}_temp_path $DIR/temp;\n"));
        let own = setup.fill(&format!("http {{\naccess_log off;\nrewrite_log on;\n{}", temp.concat()));
        // A part of a config counts on the usual main file for its types.
        let types = if self.all("include").count() == 0 { "include /etc/nginx/mime.types;\n" } else { "" };
        let mut depth = 0;
        let mut top = self.lines.iter().filter(|line| {
            depth += i32::from(line.end == '{') - i32::from(line.end == '}');
            depth == 0
        });
        let default = if self.all("http").count() == 0 && !top.any(|line| line.is("default_type")) {
            "default_type application/octet-stream;\n"
        } else {
            ""
        };
        let own = own + types + default;
        let quote = |word: &String| format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""));
        let text = |line: &Line| match line.is("http") {
            true => own.clone(),
            false => format!("{} {}\n", line.words.iter().map(quote).collect::<Vec<_>>().join(" "), line.end),
        };
        let text: String = self.lines.iter().map(text).collect();
        let events = if self.all("events").count() == 0 { "events {}\n" } else { "" };
        if self.all("http").count() > 0 { format!("{events}{text}") } else { format!("{events}{own}{text}}}\n") }
    }

    fn url(&mut self, url: &str, upstreams: &[String]) -> String {
        let (scheme, rest) = url.split_once("://").map_or(("", url), |(_, rest)| ("http://", rest));
        let end = match rest.strip_prefix("unix:") {
            Some(path) => path.find(':').map(|end| end + "unix::".len()),
            None => rest.find('/'),
        };
        let end = end.into_iter().chain(rest.find('$').filter(|&start| start > 0)).min().unwrap_or(rest.len());
        let (authority, path) = rest.split_at(end);
        let port = authority.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        if authority.starts_with('$') {
            self.add(authority, port, Protocol::Http);
        } else if (port.is_some() || !scheme.is_empty()) && !upstreams.iter().any(|name| name == authority) {
            return format!("{scheme}{}{path}", self.app(authority, Protocol::Http));
        }
        // The test's apps do not speak TLS.
        if authority.starts_with('$') { url.into() } else { format!("{scheme}{rest}") }
    }

    /// Returns the address of the app that stands for an upstream.
    fn app(&mut self, original: &str, protocol: Protocol) -> String {
        self.add(original, Some(20_000 + self.apps.len() as u16), protocol);
        format!("127.0.0.1:{}", self.apps[self.originals.iter().position(|known| known == original).unwrap()].0)
    }

    fn add(&mut self, original: &str, port: Option<u16>, protocol: Protocol) {
        if let Some(port) = port.filter(|_| self.originals.iter().all(|known| known != original)) {
            self.originals.push(original.into());
            self.apps.push((port, protocol));
        }
    }
}

impl Line {
    pub fn is(&self, name: &str) -> bool {
        self.words.first().is_some_and(|first| first == name)
    }
}

fn in_dir(setup: &Setup, path: &str) -> String {
    format!("{}/files/{}", setup.dir().display(), path.trim_start_matches('/'))
}

/// Lexes a config, and puts what it includes from `includes` or from nginx's own directory in place.
fn lines(text: &str, includes: &Path) -> Vec<Line> {
    let (mut all, mut words) = (Vec::new(), Vec::<String>::new());
    for (_, token) in Lexer::new(text) {
        let end = match token.unwrap() {
            Token::Word(word) => {
                words.push(word);
                continue;
            }
            Token::Comment(_) => continue,
            Token::End => ';',
            Token::Open => '{',
            Token::Close => '}',
        };
        match &std::mem::take(&mut words)[..] {
            // The table of types stays a file of its own, since the importer knows it by its name.
            [name, file] if name == "include" && file.ends_with("mime.types") => {
                all.push(Line { words: vec![name.clone(), "/etc/nginx/mime.types".into()], end });
            }
            [name, file] if name == "include" => {
                let text =
                    [includes, Path::new("/etc/nginx")].iter().find_map(|dir| fs::read_to_string(dir.join(file)).ok());
                all.extend(lines(&text.unwrap_or_else(|| panic!("{file} is missing")), includes));
            }
            words => all.push(Line { words: words.into(), end }),
        }
    }
    all
}
