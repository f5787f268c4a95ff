//! Random configs of nested locations, rewrites, aliases and guards.

use fastrand::Rng;

const SEGMENTS: [&str; 3] = ["a", "b", "ab"];
const REGEXES: [&str; 9] =
    [r"\.txt$", r"\.(css|txt)$", "^/a", "^/b/", r"/d(/|$)", r"^/(a|b)/.*\.css$", "x$", r"^/ab?/\w+$", r"^/a/(?!b)"];

struct Generator {
    rng: Rng,
    /// Counts locations, so that each gives an answer of its own.
    count: usize,
}

pub fn config(seed: u64) -> String {
    let mut generator = Generator { rng: Rng::with_seed(seed), count: 0 };
    let own = [
        generator.sometimes(4, Generator::rewrite),
        generator.sometimes(5, Generator::guard),
        generator.sometimes(3, Generator::header),
    ];
    let locations = generator.locations("", 0);
    let named = "location @app { proxy_pass http://named:80; proxy_set_header X-Named 1; }";
    format!("server {{\nlisten 80;\nroot /www;\n{}\n{locations}{named}\n}}\n", own.join(" "))
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn sometimes(&mut self, one_in: u8, make: fn(&mut Self) -> String) -> String {
        if self.rng.u8(..one_in) == 0 { make(self) } else { String::new() }
    }

    /// Returns the locations inside a prefix location, or inside the server if `outer` is empty.
    fn locations(&mut self, outer: &str, depth: usize) -> String {
        let (mut text, mut taken) = (String::new(), Vec::new());
        for _ in 0..if depth == 0 { self.rng.usize(3..8) } else { self.rng.usize(1..4) } {
            let path = match self.rng.u8(..8) {
                0 if depth == 0 => "/".into(),
                1 => format!("{}/{}/{}", outer.trim_end_matches('/'), self.pick(&SEGMENTS), self.pick(&SEGMENTS)),
                _ => format!("{}/{}{}", outer.trim_end_matches('/'), self.pick(&SEGMENTS), self.pick(&["", "/"])),
            };
            let modifier = self.pick(&["", "", "", "^~", "=", "~", "~*"]);
            let is_regex = modifier.starts_with('~');
            let selector = if is_regex { self.pick(&REGEXES).to_owned() } else { path };
            if taken.contains(&(selector.clone(), modifier == "=")) {
                continue;
            }
            taken.push((selector.clone(), modifier == "="));
            let prefix = (!is_regex && modifier != "=").then_some(&*selector);
            let inner = match prefix {
                Some(prefix) if depth < 2 && self.rng.u8(..3) == 0 => self.locations(prefix, depth + 1),
                None if is_regex && self.rng.u8(..8) == 0 => {
                    format!("location ~ \"{}\" {{ {} }}", self.pick(&REGEXES), self.action(None))
                }
                _ => String::new(),
            };
            let extras = [
                self.sometimes(5, Self::rewrite),
                self.sometimes(5, Self::guard),
                self.sometimes(4, Self::header),
                self.sometimes(8, Self::condition),
            ];
            // An `alias` under which other locations lie, or whose path is rewritten, is an error in nginx.
            let action = self.action(prefix.filter(|_| inner.is_empty() && extras[0].is_empty()));
            text += &format!("location {modifier} \"{selector}\" {{ {} {action}\n{inner}}}\n", extras.join(" "));
        }
        text
    }

    fn action(&mut self, prefix: Option<&str>) -> String {
        self.count += 1;
        let (number, slash) = (self.count, if prefix.is_some_and(|prefix| prefix.ends_with('/')) { "/" } else { "" });
        match self.rng.u8(..12) {
            0 => format!("return 200 \"text {number}\";"),
            1 => format!("return 302 /to{number}{};", self.pick(&["", "$request_uri", "?$args"])),
            2 => format!("root /www{number};"),
            3 if prefix.is_some() => format!("alias /alias{number}{slash};"),
            4 | 5 if prefix.is_some() => {
                format!("proxy_pass http://app{number}:80{}{slash};", self.pick(&["/v", "/v/w"]))
            }
            6 => format!("try_files $uri {};", self.pick(&["@app", "=404", "$uri/ @app", "/a.txt", "$uri.txt =410"])),
            7 => self.pick(&["return 403;", "return 404;", "deny all;", "internal;"]).into(),
            8 => String::new(),
            _ => format!("proxy_pass http://app{number}:80;"),
        }
    }

    fn rewrite(&mut self) -> String {
        let (from, to) = (self.pick(&SEGMENTS), self.pick(&["a", "b", "ab", "a/b"]));
        let (pattern, replacement) = match self.rng.u8(..7) {
            4 => (format!(r"^/{from}/\w+/(.*)$"), format!("/{to}/$1")),
            5 => (r"^/(.+)\.\d+\.(css|txt)$".into(), "/$1.$2".into()),
            6 => (format!(r"^(/[^/]+)?(/{from}/.*)"), "$2".into()),
            0 => (format!("^/{from}/d$"), format!("/{to}/a.txt")),
            1 => (format!(r"^/{from}/(\w+)$"), format!("/{to}/x?name=$1")),
            _ => (format!("^/{from}/(.*)$"), format!("/{to}/$1")),
        };
        let query = if replacement.contains('?') { "" } else { self.pick(&["", "", "?", "?r=1"]) };
        format!(
            "rewrite {pattern} {replacement}{query} {};",
            self.pick(&["", "last", "last", "break", "redirect", "permanent"])
        )
    }

    fn guard(&mut self) -> String {
        let password = "auth_basic Staff; auth_basic_user_file htpasswd;";
        match self.rng.u8(..7) {
            0 => "allow 127.0.0.2; deny all;".into(),
            1 => "deny 127.0.0.2; allow 127.0.0.0/24; deny all;".into(),
            2 => "allow 127.0.0.2; deny 127.0.0.0/24;".into(),
            3 => password.into(),
            4 => format!("satisfy any; allow 127.0.0.2; deny all; {password}"),
            5 => "auth_basic off;".into(),
            _ => "allow all;".into(),
        }
    }

    fn header(&mut self) -> String {
        let directive = self.pick(&["add_header", "add_header", "proxy_set_header"]);
        let always = if directive == "add_header" { self.pick(&["", "always"]) } else { "" };
        format!("{directive} X-{} v{} {always};", self.pick(&["One", "Two"]), self.count)
    }

    fn condition(&mut self) -> String {
        let test = self.pick(&[
            "$request_method = POST",
            "$request_method !~ ^(GET|HEAD)$",
            "$arg_v",
            "$args ~ q=",
            "$uri ~ txt$",
            "$http_cookie = ''",
        ]);
        match self.rng.u8(..4) {
            0 => "limit_except GET { deny all; }".into(),
            1 => format!("if ({test}) {{ add_header X-If 1; }}"),
            _ => format!("if ({test}) {{ return {}; }}", self.pick(&["403", "204", "302 /if"])),
        }
    }
}
