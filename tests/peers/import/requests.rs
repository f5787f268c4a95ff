//! Makes requests from a config's locations and rewrites, and files for about half of them.

use std::{collections::BTreeSet, fmt, fs, path::Path};

use fastrand::Rng;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::localize::Config;
use crate::harness::basic;

const ENDINGS: [&str; 13] =
    ["", "/", "x", "/a.txt", "/a b.txt", "/a.php", "/d/", "/d", "/e/", "/a.css", "/a.php/b", "/login", "/moved"];
/// The most paths for one listener and host.
const MAX_PATHS: usize = 160;

#[derive(Clone)]
pub struct Request {
    pub port: u16,
    pub is_tls: bool,
    pub client: &'static str,
    pub host: String,
    pub method: String,
    pub target: String,
    pub headers: Vec<String>,
}

impl Request {
    pub fn origin(&self) -> String {
        let port = if matches!((self.is_tls, self.port), (false, 80) | (true, 443)) {
            String::new()
        } else {
            format!(":{}", self.port)
        };
        format!("http{}://{}{port}", if self.is_tls { "s" } else { "" }, self.host)
    }

    /// Whether the request has the app respond with X-Accel-Redirect.
    pub fn names_file(&self) -> bool {
        self.headers.iter().any(|header| header.starts_with("X-Send"))
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{} from {} {:?}", self.method, self.origin(), self.target, self.client, self.headers)
    }
}

/// Returns the requests for a config. A comment such as `# try: GET /a | Name: value` in `text` adds one.
pub fn make(config: &Config, text: &str, rng: &mut Rng) -> Vec<Request> {
    let (paths, mut requests) = (paths(config, rng), Vec::new());
    create_files(config, &paths, rng);
    let mut listeners: Vec<_> = config.all("listen").filter_map(listener).collect();
    listeners.extend((config.all("listen").count() == 0).then_some((80, false)));
    listeners.sort_by_key(|&(port, is_tls)| (port, !is_tls));
    listeners.dedup_by_key(|listener| listener.0);
    let names = config.all("server_name").flatten().filter(|name| name.contains('.') && !name.starts_with('~'));
    let hosts: BTreeSet<_> =
        names.map(|name| name.trim_start_matches('.').replace('*', "any").to_lowercase()).collect();
    let credentials = [basic("ann", "secret"), "Cookie: session=ok".into()];
    for (&(port, is_tls), host) in listeners
        .iter()
        .flat_map(|it| hosts.iter().map(String::as_str).chain(["unknown.test"]).map(move |host| (it, host)))
    {
        let mut add = |method: &str, target: String, client, headers: &[String]| {
            requests.push(Request {
                port,
                is_tls,
                client,
                host: host.into(),
                method: method.into(),
                target,
                headers: headers.into(),
            });
        };
        let share = if host == "unknown.test" && !hosts.is_empty() || hosts.len() > 3 { 8 } else { 1 };
        for path in paths.iter().step_by(share).map(|path| path.replace(' ', "%20")) {
            add("GET", path.clone(), "127.0.0.1", &[]);
            let method = ["GET", "GET", "GET", "POST", "OPTIONS", "DELETE"][rng.usize(..6)];
            let client = ["127.0.0.1", "127.0.0.2", "127.0.1.1"][rng.usize(..3)];
            add(method, format!("{path}?q=1&v=2"), client, &credentials[..2 * usize::from(rng.u8(..4) > 0)]);
        }
        for (index, prefix) in internal_prefixes(config).enumerate() {
            // Each path that may lead to an app asks it to send a file from there.
            for path in paths.iter().skip(index).step_by(share * 4).filter(|path| !path.contains(' ')) {
                add("GET", path.clone(), "127.0.0.1", &[format!("X-Send: {}/a.txt", prefix.trim_end_matches('/'))]);
            }
        }
        for line in text.lines().filter_map(|line| line.trim().strip_prefix("# try: ")) {
            let mut parts = line.split(" | ");
            let (method, target) = parts.next().unwrap().split_once(' ').unwrap();
            add(method, target.into(), "127.0.0.1", &parts.map(String::from).collect::<Vec<_>>());
        }
    }
    requests
}

/// Returns the prefix locations that are `internal` and serve a directory of their own.
fn internal_prefixes(config: &Config) -> impl Iterator<Item = &str> {
    config.lines.iter().enumerate().filter_map(|(index, line)| {
        let inside = config.lines[index + 1..].iter().take_while(|line| line.end == ';');
        let has = |names: &[&str]| inside.clone().any(|line| names.contains(&&*line.words[0]));
        let has_own_dir = inside
            .clone()
            .any(|line| ["alias", "root"].contains(&&*line.words[0]) && !line.words[1].starts_with("$upstream"));
        let is_prefix = line.is("location") && (line.words.len() == 2 || line.words[1] == "^~");
        (is_prefix && has(&["internal"]) && has_own_dir && !has(&["deny", "proxy_pass"]))
            .then(|| &**line.words.last().unwrap())
    })
}

fn listener(args: &[String]) -> Option<(u16, bool)> {
    let port = args[0].rsplit(':').next()?.parse().ok()?;
    Some((port, args.iter().any(|arg| arg == "ssl")))
}

fn paths(config: &Config, rng: &mut Rng) -> Vec<String> {
    let (mut literals, mut samples) = (BTreeSet::from([String::new()]), BTreeSet::new());
    let regex_of = |args: &'_ [String]| {
        args[0].starts_with('~').then(|| args.last().unwrap().trim_start_matches(['~', '*']).to_owned())
    };
    let regexes = config.all("location").filter_map(regex_of).chain(config.all("rewrite").map(|args| args[0].clone()));
    for syntax in regexes.filter_map(|regex| parse(&regex)) {
        samples.extend((0..5).map(|_| format!("/{}", sample(&syntax, None, rng).trim_start_matches('/'))));
    }
    // A rewrite's groups decide which location comes next, so they also get texts that other locations look for.
    let mut inner: Vec<_> = samples.iter().cloned().chain(ENDINGS.map(String::from)).collect();
    inner.extend(
        config
            .all("location")
            .filter(|args| regex_of(args).is_none())
            .map(|args| format!("{}a.txt", args.last().unwrap())),
    );
    for syntax in config
        .all("rewrite")
        .filter_map(|args| parse(&args[0]))
        .filter(|it| it.properties().explicit_captures_len() > 0)
    {
        for _ in 0..6 {
            let filling = inner[rng.usize(..inner.len())].trim_start_matches('/');
            samples.insert(format!("/{}", sample(&syntax, Some(filling), rng).trim_start_matches('/')));
        }
    }
    literals.extend(
        config
            .all("location")
            .filter(|args| regex_of(args).is_none())
            .map(|args| args.last().unwrap().trim_start_matches('=').into()),
    );
    literals.retain(|literal| !literal.starts_with('@'));
    let mut paths: BTreeSet<_> = samples.iter().cloned().chain(["/index.php".into(), "/index.html".into()]).collect();
    for literal in literals.iter().map(|literal| literal.trim_end_matches('/')) {
        paths.extend(ENDINGS.map(|ending| format!("{literal}{ending}")));
        paths.extend(
            samples.iter().filter(|_| rng.usize(..samples.len()) < 3).map(|sample| format!("{literal}{sample}")),
        );
    }
    let is_plain = |path: &String| {
        path.starts_with('/') && !path.contains("//") && !path.split('/').any(|name| matches!(name, "." | ".."))
    };
    let mut paths: Vec<_> =
        paths.into_iter().filter(|path| is_plain(path) && !path.contains(['#', '?', '%', '\\'])).collect();
    // From a variable, nginx puts a space into the request line as it is, which no app can read.
    if config.all("proxy_pass").any(|args| args[0].replace("$request_uri", "").contains('$')) {
        paths.retain(|path| !path.contains(' '));
    }
    rng.shuffle(&mut paths);
    paths.truncate(MAX_PATHS);
    paths
}

/// Parses a PCRE pattern without its look-arounds.
fn parse(regex: &str) -> Option<Hir> {
    let regex = ["(?!", "(?<!", "(?="].iter().fold(regex.to_owned(), |regex, start| regex.replace(start, "(?:|"));
    regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&regex).ok()
}

/// Returns a random text that a regex matches. Each `.*` or `.+` stands for `filling`, if there is one.
fn sample(syntax: &Hir, filling: Option<&str>, rng: &mut Rng) -> String {
    match syntax.kind() {
        HirKind::Literal(text) => String::from_utf8_lossy(&text.0).into(),
        HirKind::Class(class) => {
            let has = |byte: &u8| match class {
                Class::Bytes(class) => class.iter().any(|range| (range.start()..=range.end()).contains(byte)),
                Class::Unicode(class) => {
                    class.iter().any(|range| (range.start()..=range.end()).contains(&char::from(*byte)))
                }
            };
            let likely: Vec<_> = b"aabb1/".iter().copied().filter(has).collect();
            rng.choice(likely).or_else(|| (b'!'..=b'~').rfind(has)).map(char::from).into_iter().collect()
        }
        HirKind::Repetition(inner)
            if let Some(filling) = filling
                && parse(".").as_ref() == Some(&*inner.sub) =>
        {
            filling.into()
        }
        HirKind::Repetition(inner) => {
            let count = rng.u32(inner.min..=inner.max.unwrap_or(u32::MAX).min(inner.min + 3));
            (0..count).map(|_| sample(&inner.sub, filling, rng)).collect()
        }
        HirKind::Alternation(choices) => sample(&choices[rng.usize(..choices.len())], filling, rng),
        other => other.subs().iter().map(|part| sample(part, filling, rng)).collect(),
    }
}

/// Creates the files that the config names, and those for some of the paths, under every root. Each holds its own name.
fn create_files(config: &Config, paths: &[String], rng: &mut Rng) {
    let dirs = config
        .all("root")
        .chain(config.all("alias"))
        .map(|args| &args[0])
        .chain(config.all("set").map(|args| &args[1]));
    let dirs =
        dirs.filter(|dir| dir.contains("/files/")).map(|dir| dir.split('$').next().unwrap().trim_end_matches('/'));
    let words = ["try_files", "error_page", "rewrite"]
        .into_iter()
        .flat_map(|name| config.all(name).flat_map(|args| &args[1..]));
    let named = words.filter_map(|word| word.split(['?', '$']).next()).filter(|path| !path.ends_with('/'));
    let mut files: Vec<_> =
        named.filter(|path| path.starts_with('/') && path.contains('.')).map(String::from).collect();
    // Under an `alias`, an error page lies at the end of its path.
    let pages = config.all("error_page").flatten().filter(|page| page.starts_with('/') && page.ends_with(".html"));
    files.extend(pages.filter_map(|page| Some(page[page.rfind('/')?..].to_owned())));
    let exact = config.all("location").filter(|args| args[0] == "=" && args[1].contains('.'));
    let indexes = config.all("location").filter(|args| args[0] == "=" && args[1].ends_with('/'));
    files.extend(indexes.map(|args| format!("{}index.html", args[1])));
    files.extend(exact.map(|args| args[1].clone()));
    files.extend(["/index.php", "/a.txt", "/protected/a.txt"].map(String::from));
    files.extend(internal_prefixes(config).map(|prefix| format!("{}/a.txt", prefix.trim_end_matches('/'))));
    let indexes: Vec<_> = config
        .all("index")
        .flatten()
        .map(String::as_str)
        .filter(|name| !name.contains('/'))
        .chain(["index.html", "index.php"])
        .collect();
    for path in paths.iter().filter(|path| !path.contains(".php/")) {
        let index = if path.ends_with('/') { rng.choice(&indexes).unwrap() } else { "" };
        // An `alias` or a rewrite finds the file by the end of the path.
        let ends = path.match_indices('/').map(|(start, _)| format!("{}{index}", &path[start..]));
        files.extend(ends.filter(|file| rng.bool() && (file.contains('.') || rng.u8(..4) == 0)));
    }
    for dir in dirs.collect::<BTreeSet<_>>() {
        let is_file =
            Path::new(dir).extension().is_some_and(|ext| ["txt", "ico", "html"].iter().any(|own| ext == *own));
        for path in files.iter().map(|file| if is_file { dir.into() } else { format!("{dir}{file}") }) {
            // A name may already be taken by a file where a directory is needed, or the other way round.
            _ = fs::create_dir_all(Path::new(&path).parent().unwrap())
                .and_then(|()| fs::write(&path, format!("file {path}")));
        }
    }
}
