//! Expands nginx's variables.

use std::{fs, iter, mem, path::Path, rc::Rc};

use super::{Request, Trace};
use crate::{
    nginx::Selector,
    pattern::Pattern,
    syntax::Directive,
    value::{Part, Value},
};

/// How deep variables may refer to other variables. It ends a `map` that refers to itself.
const MAX_DEPTH: usize = 48;
/// The most parts and bytes of a value. Each `set $a $a$a` doubles it.
const MAX_LENGTH: usize = 1 << 16;

/// A variable that the request has set.
pub(super) struct Binding<'a> {
    name: String,
    source: Source<'a>,
    older: Option<Rc<Self>>,
}

enum Source<'a> {
    Value(Value),
    /// A `set` inside an `if`. The trace forks on that `if` only where the variable is used, with the request as it was.
    Deferred {
        block: &'a Directive,
        text: &'a str,
        request: Box<Request<'a>>,
    },
}

impl<'a> Trace<'a, '_> {
    /// Returns the value of a string with variables.
    pub fn expand(&mut self, mut rest: &str) -> Value {
        let mut value = Value::default();
        while let Some((before, after)) = rest.split_once('$') {
            let is_name = |each: char| each.is_ascii_alphanumeric() || each == '_';
            let name;
            (name, rest) = match after.strip_prefix('{').and_then(|inside| inside.split_once('}')) {
                Some(braced) => braced,
                None if after.starts_with(|first: char| first.is_ascii_digit()) => after.split_at(1),
                None => after.split_at(after.find(|each| !is_name(each)).unwrap_or(after.len())),
            };
            value = value.join(before).join(if name.is_empty() { "$".into() } else { self.variable(name) });
            let length = |part: &Part| if let Part::Text(text) = part { text.len() } else { 16 };
            if value.parts().iter().map(length).sum::<usize>() > MAX_LENGTH {
                return Part::Unknown(name.into()).into();
            }
        }
        value.join(rest)
    }

    pub(super) fn bind(&mut self, name: &str, value: Value) {
        match name {
            "args" => self.request.args = value,
            _ => self.push_binding(name, Source::Value(value)),
        }
    }

    /// Notes that a variable gets the value of `text` if the condition of `block` holds.
    pub(super) fn bind_if(&mut self, block: &'a Directive, name: &str, text: &'a str) {
        self.push_binding(name, Source::Deferred { block, text, request: Box::new(self.request.clone()) });
    }

    /// Applies `fastcgi_split_path_info` and `fastcgi_index` to `$fastcgi_script_name` and `$fastcgi_path_info`.
    pub fn split_script_name(&mut self) {
        let (scope, groups) = (self.request.scope.clone(), self.request.groups.clone());
        let (mut name, mut path_info) = (self.request.uri.clone(), Value::default());
        if let Some(line) = scope.get("fastcgi_split_path_info") {
            let regex = self.server.regex(line.arg(0), false);
            match self.matches(&name.clone(), &regex, true).filter(|_| regex.is_exact) {
                Some(true) => (name, path_info) = (self.expand("$1"), self.expand("$2")),
                Some(false) => {}
                None => name = Part::Unknown("fastcgi_script_name".into()).into(),
            }
        }
        if let Some(line) = scope.get("fastcgi_index")
            && self.compare(&name, &Pattern::builtin("/$").into(), true) == Some(true)
        {
            name = name.join(line.arg(0));
        }
        self.request.groups = groups;
        self.bind("fastcgi_script_name", name);
        self.bind("fastcgi_path_info", path_info);
    }

    /// Returns the directory of `root`, or the value of `alias`.
    pub fn document_root(&mut self) -> Value {
        let level = self.request.scope.nearest(&["root", "alias"]);
        let directive = level.and_then(|level| level.own("alias").first().or(level.own("root").first()).copied());
        let text = directive.map_or("html", |directive| match directive.name == "root" {
            true => directive.arg(0).trim_end_matches('/'),
            false => directive.arg(0),
        });
        match self.expand(text) {
            relative if relative.leading_text().starts_with(|first| first != '/') => {
                Value::from(&*self.prefix_dir(relative.leading_text())).join(relative)
            }
            absolute => absolute,
        }
    }

    /// Returns `$request_filename`, or `None` if `alias` replaces a part of the URI that is not known.
    pub fn filename(&mut self) -> Option<Value> {
        self.filename_of(&self.request.uri.clone())
    }

    pub fn filename_of(&mut self, uri: &Value) -> Option<Value> {
        let root = self.document_root();
        let level = self.request.scope.nearest(&["root", "alias"]).filter(|level| !level.own("alias").is_empty());
        Some(match level.and_then(|level| level.location()).map(Selector::of) {
            None => root.join(uri.clone()),
            Some(Selector::Prefix { text, .. }) => root.join(uri.strip_prefix(text)?),
            Some(_) if self.request.is_under_alias => root.join(uri.clone()),
            Some(_) => root,
        })
    }

    /// Returns nginx's prefix with a final slash. It is compiled into nginx, so this goes by the usual layouts.
    pub fn prefix_dir(&self, relative: &str) -> String {
        let dir = self.server.dir;
        let packaged = Path::new("/usr/share/nginx");
        let is_packaged = dir == "/etc/nginx" || packaged.join(relative).exists();
        let prefix = match dir.parent() {
            Some(parent) if dir.ends_with("conf") => parent,
            _ if is_packaged && !dir.join(relative).exists() => packaged,
            _ => dir,
        };
        format!("{}/", prefix.display())
    }

    fn push_binding(&mut self, name: &str, source: Source<'a>) {
        let older = self.request.binding.take();
        self.request.binding = Some(Rc::new(Binding { name: name.to_ascii_lowercase(), source, older }));
    }

    fn variable(&mut self, name: &str) -> Value {
        self.depth += 1;
        let value =
            if self.depth > MAX_DEPTH { None } else { self.defined(name).unwrap_or_else(|| self.builtin(name)) };
        self.depth -= 1;
        value.unwrap_or_else(|| Part::Unknown(name.into()).into())
    }

    /// Returns `None` unless the config itself defines the variable, and then `Some(None)` if its value is unknown.
    fn defined(&mut self, name: &str) -> Option<Option<Value>> {
        if let Ok(number @ 1..) = name.parse::<usize>() {
            return Some(Some(self.request.groups.get(number - 1).cloned().unwrap_or_default()));
        }
        let bindings = iter::successors(self.request.binding.clone(), |binding| binding.older.clone());
        for binding in bindings.filter(|binding| binding.name.eq_ignore_ascii_case(name)) {
            let (block, text, request) = match &binding.source {
                Source::Value(value) => return Some(Some(value.clone())),
                Source::Deferred { block, text, request } => (block, text, request),
            };
            let present = mem::replace(&mut self.request, Request::clone(request));
            let outcome = self.holds(block).map(|holds| holds.then(|| self.expand(text)));
            self.request = Request { file_test: self.request.file_test.or(present.file_test), ..present };
            if outcome != Some(None) {
                return Some(outcome.flatten());
            }
        }
        let sets = |line: &&&Directive| line.arg(0).trim_start_matches('$') == name;
        let scopes = self.request.passed.iter().chain([&self.request.scope]);
        let asking = scopes.filter(|scope| scope.unless_off("auth_request").is_some());
        if let Some(line) = asking.flat_map(|scope| scope.all("auth_request_set")).find(sets) {
            let header = line.arg(1).strip_prefix("$upstream_http_").map(|name| Part::AuthHeader(header_name(name)));
            return Some(if self.request.is_admitted { header.map(Value::from) } else { Some(Value::default()) });
        }
        if let Some(table) = self.table(name) {
            // nginx looks a request up once, so a later rewrite does not change the value.
            let value = self.look_up(table);
            if let Some(value) = value.clone().filter(|_| table.children_named("volatile").count() == 0) {
                self.bind(name, value);
            }
            return Some(value);
        }
        self.server.is_set_somewhere(name).then(|| Some(Value::default()))
    }

    fn builtin(&mut self, name: &str) -> Option<Value> {
        let lower = name.to_ascii_lowercase();
        let part = match &*lower {
            "uri" | "document_uri" | "fastcgi_script_name" => return Some(self.request.uri.clone()),
            "args" | "query_string" => return Some(self.request.args.clone()),
            "request_uri" => return Some(Value::path().join(Part::Query("?"))),
            "document_root" | "realpath_root" => return Some(self.document_root()),
            "request_filename" => return self.filename(),
            "is_args" => match self.request.args.parts() {
                [] => Part::Text(String::new()),
                [Part::Text(_), ..] => Part::Text("?".into()),
                _ => Part::IsArgs,
            },
            "https" => Part::Text(if self.server.is_tls() { "on" } else { "" }.into()),
            "server_port" => Part::Text(self.server.port()?.to_string()),
            "server_name" => match self.server.names().next().unwrap_or_default() {
                name if name.contains(['*', '~']) => {
                    self.server
                        .notes
                        .add("Where the first `server_name` is a wildcard, $server_name is the request's host.");
                    Part::Placeholder("host")
                }
                name => Part::Text(name.trim_start_matches('.').to_ascii_lowercase()),
            },
            "scheme" => Part::Placeholder("scheme"),
            "host" | "ssl_server_name" => Part::Placeholder("host"),
            "request_method" => Part::Placeholder("method"),
            "remote_addr" | "binary_remote_addr" | "proxy_protocol_addr" | "proxy_add_x_forwarded_for" => {
                Part::Placeholder("client_ip")
            }
            "realip_remote_addr" if self.request.scope.get("set_real_ip_from").is_none() => {
                Part::Placeholder("client_ip")
            }
            "hostname" => {
                self.server.notes.add("$hostname is written out, as the name of the machine that ran the import.");
                Part::Text(fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().to_ascii_lowercase())
            }
            // The cache stores whole responses.
            "slice_range" => Part::Header("Range".into()),
            "remote_port" => Part::Placeholder("client_port"),
            "msec" => Part::Placeholder("unix_time"),
            // Turnpike accepts no early data.
            "ssl_early_data" => Part::Text(String::new()),
            "ssl_protocol" if self.server.is_tls() => return Some(Value::from("TLS").join(Part::Unknown(lower))),
            "ssl_protocol" | "ssl_cipher" if !self.server.is_tls() => Part::Text(String::new()),
            "request_id" => Part::Placeholder("request_id"),
            "remote_user" => Part::Placeholder("user"),
            _ if lower.starts_with("ssl_client_") && self.server.scope.unless_off("ssl_verify_client").is_none() => {
                Part::Text(if lower == "ssl_client_verify" && self.server.is_tls() { "NONE" } else { "" }.into())
            }
            "ssl_client_s_dn" => Part::Placeholder("client_subject"),
            // With `tls.client_ca`, only verified clients get as far as a route.
            "ssl_client_verify" if self.server.scope.get("ssl_verify_client")?.arg(0) == "on" => {
                Part::Text("SUCCESS".into())
            }
            "content_type" | "content_length" => Part::Header(header_name(&lower)),
            _ => match (lower.split_once('_')?, name.split_once('_')?.1) {
                (("http", header), _) => Part::Header(header_name(header)),
                (("cookie", _), cookie) => Part::Cookie(cookie.into()),
                (("arg", _), parameter) if self.request.args == Value::query() => Part::Parameter(parameter.into()),
                _ => return None,
            },
        };
        Some(part.into())
    }
}

/// Turns the end of a variable's name, such as `x_real_ip`, into a header's name.
pub fn header_name(variable: &str) -> String {
    let capitalize = |word: &str| word.get(..1).map_or(String::new(), |first| first.to_ascii_uppercase() + &word[1..]);
    variable.split('_').map(capitalize).collect::<Vec<_>>().join("-")
}
